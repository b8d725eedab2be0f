"""The relay's timers and bounds, with a clock and a channel that the test holds."""

import json

import pytest

from perdure.cli.acp.multiplexer import KEEP_ALIVE_S, MAX_ASKS, MAX_TRACKS, Multiplexer
from perdure.protocol.client.stack import Terms
from perdure.protocol.errors import PerdureError
from perdure.protocol.messages.events import Cursor
from perdure.protocol.messages.relay import Choose, Lines, Place, Prompt, Watch
from perdure.protocol.wire import frames
from perdure.protocol.wire.link import Link


class Bench:
    """A switchboard, what it has sent to the transport, and what it has written to the client."""

    def __init__(self):
        self.now, self.sent, self.written = 0.0, [], bytearray()
        self.link = Link("transport", lambda link: self)
        self.multiplexer = Multiplexer(self.link, self.written.extend, lambda: self.now)

    def send(self, frame):
        self.sent.append(frames.decode(frame))

    def close(self):
        pass

    def ask(self, method, session):
        self.multiplexer.ask(b"1", method, json.dumps({"sessionId": session}).encode(), Terms())

    def answer(self, lines, *, final):
        self.link.received(frames.encode(self.sent[-1].id, lines, final=final))

    def wait(self, seconds):
        self.now += seconds
        self.multiplexer.tick()


def place(session, **fields):
    return Place(session, "uid", "/", Cursor(7), attached=True, **fields)


def test_only_a_silent_turn_of_the_clients_own_is_kept_alive():
    bench = Bench()
    for session, prompt in (("idle", None), ("waiting", Prompt(1, 7, b"1"))):
        bench.ask("session/prompt", session)
        bench.answer(Lines(place=place(session, prompt=prompt)), final=True)
    bench.wait(KEEP_ALIVE_S)
    assert not bench.written
    bench.wait(KEEP_ALIVE_S)
    update = {"sessionUpdate": "session_info_update"}
    assert json.loads(bench.written)["params"] == {"sessionId": "waiting", "update": update}


def test_a_prompt_that_has_begun_is_sent_again_as_a_watch_from_its_place():
    bench, begun = Bench(), place("a", prompt=Prompt(1, 7, b"1"))
    bench.ask("session/prompt", "a")
    bench.answer(Lines(place=begun, served=True), final=False)
    bench.link.lost()
    resent = bench.sent[-1].message()
    assert isinstance(resent, Watch) and resent.place == begun


def test_an_answer_counts_once_however_the_client_escapes_its_id():
    bench = Bench()
    bench.ask("session/load", "a")
    bench.answer(Lines(place=place("a", question="a:7+")), final=True)
    bench.sent.clear()
    for id in (b"7", b"null", b"", rb'"a:7\u002B"', b'"a:7+"'):
        bench.multiplexer.respond(id, id)
    assert [frame.message() for frame in bench.sent] == [Choose("a:7+", rb'"a:7\u002B"')]


def test_open_requests_are_bounded():
    bench = Bench()
    for _ in range(MAX_ASKS):
        bench.ask("session/load", "a")
    with pytest.raises(PerdureError, match="already open"):
        bench.ask("session/load", "b")


def test_the_session_idle_longest_makes_room_and_a_busy_one_never_does():
    bench = Bench()
    for number in range(MAX_TRACKS + 10):
        bench.ask("session/load", str(number))
        bench.answer(Lines(place=place(str(number), turn=int(number == 0))), final=True)
    bench.wait(1)
    bench.sent.clear()
    bench.link.lost()
    watched = {int(frame.message().place.session) for frame in bench.sent}
    assert watched == {0, *range(11, MAX_TRACKS + 10)}
