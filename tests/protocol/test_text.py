"""Bytes to text, for everything that people save or pipe."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perdure.protocol.text import decode_saved

TEXT = "Grüße, “café” – 5 €\nagain"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_each_documented_encoding_and_line_ending_gives_the_same_text(encoding, newline):
    assert decode_saved(TEXT.replace("\n", newline).encode(encoding)) == TEXT


@given(st.text().filter(lambda text: "\r" not in text), st.integers(0x80, 0xFF))
def test_a_stray_byte_costs_one_character_and_no_other(text, stray):
    read = decode_saved(f"> {text}".encode() + bytes([stray]) + f" {text}".encode())
    assert read[: 2 + len(text)] + read[3 + len(text) :] == f"> {text} {text}"


@given(st.sampled_from([b"", b"\xff\xfe", b"\xfe\xff", b"\xef\xbb\xbf"]), st.binary())
def test_any_bytes_give_text_that_can_be_stored(mark, data):
    assert b"\r" not in decode_saved(mark + data).encode()
