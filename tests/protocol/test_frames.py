import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perdure.protocol.errors import PerdureError
from perdure.protocol.messages import loop as m
from perdure.protocol.messages import memory, vm  # noqa: F401 (so that their messages are known)
from perdure.protocol.messages.events import Cursor, Shown
from perdure.protocol.wire import frames

values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text() | st.binary(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=8), inner, max_size=4),
    max_leaves=8,
)
TURN = m.Turn("a", "key", "héllo", [m.Picture("image/png", b"\0")], cursor=Cursor(3, Shown(4, 5)))


def read(data):
    try:
        return frames.decode(data).message()
    except PerdureError as error:
        return error.problem.type


def frame(message, version=1):
    return msgpack.packb({"v": version, "id": 1, "final": True, "msg": message})


def test_a_frame_is_a_plain_msgpack_map():
    plain = msgpack.unpackb(frames.encode(7, m.Describe("a")))
    assert plain == {"v": 1, "id": 7, "final": True, "n": 0, "msg": {"type": "Describe", "session": "a"}}
    assert read(frames.encode(7, TURN)) == TURN


def test_a_field_from_a_newer_peer_is_ignored_and_one_that_an_older_peer_omits_has_its_default():
    assert read(frame({"type": "Turn", "session": "a", "key": "k", "content": "x", "newer": [1]})) == m.Turn(
        "a", "k", "x"
    )


def test_an_unknown_message_or_version_is_a_typed_error():
    assert read(frame({"type": "Teleport"})) == "unknown_message"
    assert read(frame({"type": "Ok"}, version=2)) == "unsupported_version"


@pytest.mark.parametrize(
    ("content", "kind"),
    [("x" * frames.MAX_FRAME_BYTES, "too_large"), ("\ud800", "invalid_request")],
    ids=["huge", "odd"],
)
def test_what_cannot_be_sent_is_refused_by_the_sender(content, kind):
    with pytest.raises(PerdureError) as refusal:
        frames.encode(1, m.Turn("a", "k", content))
    assert refusal.value.problem.type == kind


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_any_buffer_arrives_as_bytes(kind):
    sent = m.Turn("a", "key", "look", [m.Picture("image/png", kind(b"abc"))])
    assert frames.decode(frames.encode(1, sent)).message().pictures[0].data == b"abc"


def test_deep_nesting_is_a_typed_error():
    assert read(frame(None)[:-1] + b"\x91" * 100_000 + b"\xc0") == "bad_frame"


@given(st.data())
def test_any_bytes_give_a_message_or_a_typed_error(data):
    whole = frames.encode(1, TURN)
    start = data.draw(st.integers(0, len(whole)))
    mangled = whole[:start] + data.draw(st.binary(max_size=40)) + whole[data.draw(st.integers(start, len(whole))) :]
    result = read(mangled)
    assert isinstance(result, frames.Message) or result in ("bad_frame", "unknown_message", "unsupported_version")


@given(st.sampled_from(sorted(frames.Message.known)), st.data())
def test_any_values_in_a_known_message_give_that_message_or_a_typed_error(name, data):
    kind = frames.Message.known[name]
    result = read(frame({field: data.draw(values) for field in kind.__struct_fields__} | {"type": name}))
    assert isinstance(result, kind) or result == "bad_frame"
