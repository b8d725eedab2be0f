import pytest

from perdure.protocol.errors import PerdureError
from perdure.protocol.messages import loop as m
from perdure.protocol.messages.events import Cursor, Said
from perdure.protocol.wire import frames
from perdure.protocol.wire.frames import Abandon, Failure, Ok, Working
from perdure.protocol.wire.link import MAX_OPEN, MAX_STRIKES, Link


class Wire:
    """A link whose current connection is a list."""

    def __init__(self):
        self.link, self.answers, self.sent = Link("loop", self.dial), [], []

    def dial(self, link):
        self.sent = []
        return self

    def send(self, data):
        frame = frames.decode(data)
        self.sent.append((frame.id, frame.message()))

    def close(self):
        pass

    def ask(self, message):
        return self.link.send(message, lambda answer, final: self.answers.append((message, answer)))

    def answer(self, place, message, **options):
        self.link.received(frames.encode(self.sent[place][0], message, **options))

    @property
    def requests(self):
        return [message for _, message in self.sent]


def test_open_requests_are_sent_again_in_order_with_their_newest_cursors():
    wire = Wire()
    for request in (m.Turn("a", "k", "x"), m.Describe("a"), m.CancelTurn("a", 1)):
        wire.ask(request)
    wire.answer(0, Said(Cursor(5), 1, "hi"), final=False)
    wire.answer(1, Ok())
    wire.link.lost()
    assert wire.requests == [m.Turn("a", "k", "x", cursor=Cursor(5)), m.CancelTurn("a", 1)]


def test_an_answer_that_comes_twice_or_from_an_earlier_connection_is_delivered_once():
    wire = Wire()
    wire.ask(m.Follow("a"))
    stale = frames.encode(wire.sent[0][0], Said(Cursor(9), 1, "late"), final=False, n=1)
    for _ in range(2):
        wire.answer(0, Said(Cursor(5), 1, "hi"), final=False)
    wire.link.lost()
    wire.link.received(stale)
    assert [answer.text for _, answer in wire.answers] == ["hi"]


def test_an_abandoned_request_is_not_sent_again():
    wire = Wire()
    wire.link.abandon(wire.ask(m.Follow("a")))
    assert wire.requests[-1] == Abandon()
    wire.link.lost()
    assert len(wire.link) == 0


def test_a_request_that_keeps_killing_its_peer_fails_and_takes_no_other_with_it():
    wire, poison, innocent = Wire(), m.Describe("poison"), m.Describe("innocent")
    wire.ask(poison)
    wire.ask(innocent)
    for _ in range(MAX_STRIKES):
        assert poison in wire.requests
        wire.link.lost()
    assert wire.requests == [innocent]
    wire.answer(0, Ok())
    assert [(request, type(answer)) for request, answer in wire.answers] == [(poison, Failure), (innocent, Ok)]


def test_a_request_that_its_peer_survived_or_never_saw_is_not_blamed():
    wire = Wire()
    wire.ask(m.Describe("a"))
    for _ in range(3 * MAX_STRIKES):
        wire.answer(0, Working(), final=False)
        wire.link.lost()
    for _ in range(3 * MAX_STRIKES):
        wire.link.lost(reached=False)
    assert (wire.answers, len(wire.link)) == ([], 1)


def test_open_requests_are_bounded():
    wire = Wire()
    for _ in range(MAX_OPEN):
        wire.ask(Ok())
    with pytest.raises(PerdureError, match="already waiting"):
        wire.ask(Ok())
