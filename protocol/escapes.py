"""Encoded JSON that is legal, and that some readers still trip over."""

import re

_LINE_BREAKS = [(character.encode(), b"\\u%04x" % ord(character)) for character in "\x85\u2028\u2029"]
# An escaped backslash, a pair of surrogates, or (in the group) a lone one.
_ESCAPE = re.compile(rb"\\(?:\\|ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(ud[89a-f][0-9a-f]{2}))", re.IGNORECASE)


def escape_line_breaks(json: bytes) -> bytes:
    """Some readers split lines wherever Unicode does."""
    if not json.isascii():
        for character, escape in _LINE_BREAKS:
            json = json.replace(character, escape)
    return json


def replace_lone_surrogates(json: bytes) -> bytes:
    """msgspec and pydantic refuse a whole text for one."""
    if b"\\ud" not in json and b"\\uD" not in json:
        return json
    return _ESCAPE.sub(lambda found: rb"\ufffd" if found[1] else found[0], json)
