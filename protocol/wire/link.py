"""The caller's end of a connection, and the one remedy for a peer that died: ask again.

ZeroMQ redelivers nothing. So a Link remembers every open request and, when the connection breaks, sends them all
again on a new one, in order and with their newest cursors. The peer may or may not have acted on the first copy, and
the caller need not know: a request that changes state has a key, and a stream goes on from its cursor. That is all
there is to surviving a worker's death, at every hop. There is no socket or clock here: `blocking.Client` drives a Link
without an event loop, and `peer.Peer` on asyncio.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Protocol, TypeVar

from ..errors import PerdureError, Problem
from . import frames
from .frames import Abandon, Failure, Message, Working

MAX_OPEN = 20_000
# A strike is a death of the peer before it gave any sign of having survived the request.
SUSPECT_STRIKES = 2
MAX_STRIKES = 5

M = TypeVar("M", bound=Message)


class Channel(Protocol):
    """One connection. It queues until the peer is there, then reports to `Link.received` and `Link.lost`."""

    def send(self, frame: bytes) -> None: ...
    def close(self) -> None: ...


@dataclass(eq=False, slots=True)
class Pending:
    message: Message
    deliver: Callable[[Message, bool], None]  # takes each answer, and whether it is the last
    id: int = 0  # on the current connection; 0 while it is not on the wire
    answers: int = 0
    strikes: int = 0
    vouched: bool = False


class Link:
    def __init__(self, peer: str, dial: Callable[["Link"], Channel]) -> None:
        self.peer = peer
        self._dial = dial
        self._channel: Channel | None = None
        self._ids = count(1)
        self._sent: dict[int, Pending] = {}
        self._held: dict[Pending, None] = {}  # waiting, in order, behind a suspect
        self._on_trial: Pending | None = None

    def __len__(self) -> int:
        return len(self._sent) + len(self._held)

    def send(self, message: Message, deliver: Callable[[Message, bool], None]) -> Pending:
        if len(self) >= MAX_OPEN:
            problem = f"{MAX_OPEN} requests are already waiting for the {self.peer} worker."
            raise PerdureError("overloaded", problem, "See `perdure status`, and try again.")
        self.resume(pending := Pending(message, deliver))
        return pending

    def abandon(self, pending: Pending) -> None:
        """Stop the answers. `resume` would ask for the rest."""
        self._held.pop(pending, None)
        if self._sent.pop(pending.id, None) and self._channel:
            self._channel.send(frames.encode(pending.id, Abandon()))
        self._end_trial(pending)

    def resume(self, pending: Pending) -> None:
        self._held[pending] = None
        self._send_held()

    def received(self, data: bytes) -> None:
        try:
            frame = frames.decode(data)
        except PerdureError:
            return  # it names no request, so there is nobody to tell
        pending = self._sent.get(frame.id)
        if pending is None or frame.n < pending.answers:
            return
        pending.answers = frame.n + 1
        pending.vouched = True
        pending.strikes = 0
        try:
            answer = frame.message()
        except PerdureError as error:  # from a newer peer: an event can be passed over, a result cannot
            answer = Failure(error.problem) if frame.final else Working()
        if frame.final:
            del self._sent[frame.id]
        if not isinstance(answer, Working):
            pending.message = pending.message.after(answer)
            pending.deliver(answer, frame.final)
        self._end_trial(pending)
        if isinstance(answer, Failure) and answer.problem.type == "overloaded" and not len(self):
            self.close()  # the connection may be what is one too many

    def lost(self, *, reached: bool = True) -> None:
        """The connection broke; `reached` is whether the peer had ever taken it up."""
        self.close()
        sent = list(self._sent.values())
        self._sent = {}
        self._on_trial = None
        for pending in sent:
            pending.strikes += reached and not pending.vouched
        self._held = dict.fromkeys(pending for pending in sent if pending.strikes < MAX_STRIKES) | self._held
        for pending in sent:
            if pending.strikes >= MAX_STRIKES:
                problem = f"The {self.peer} worker died {MAX_STRIKES} times in a row on this request."
                pending.deliver(Failure(Problem("crash_loop", problem, f"See `perdure logs {self.peer}`.")), True)
        self._send_held()

    def give_up(self, problem: Problem) -> None:
        """Fail every open request, because there will be no peer to ask."""
        self.close()
        unanswered = [*self._sent.values(), *self._held]
        self._sent = {}
        self._held = {}
        self._on_trial = None
        for pending in unanswered:
            pending.deliver(Failure(problem), True)

    def close(self) -> None:
        channel = self._channel
        self._channel = None
        if channel:
            channel.close()

    def _end_trial(self, pending: Pending) -> None:
        if pending is self._on_trial:
            self._on_trial = None
            self._send_held()

    def _send_held(self) -> None:
        """Suspects go one at a time, so that a request that kills its peer takes no other down with it."""
        while self._held and self._on_trial is None:
            del self._held[pending := next(iter(self._held))]
            pending.id = next(self._ids)
            pending.answers = 0
            pending.vouched = False
            try:
                frame = frames.encode(pending.id, pending.message)
            except PerdureError as error:
                pending.deliver(Failure(error.problem), True)
                continue
            self._sent[pending.id] = pending
            if pending.strikes >= SUSPECT_STRIKES:
                self._on_trial = pending
            self._channel = self._channel or self._dial(self)
            self._channel.send(frame)


def expect(answer: Message, kind: type[M]) -> M:
    """A final answer as the type that was asked for; a Failure is raised."""
    if isinstance(answer, Failure):
        raise PerdureError.of(answer.problem)
    if not isinstance(answer, kind):
        raise PerdureError("bad_frame", f"Expected {kind.__name__} and got {type(answer).__name__}.")
    return answer


def timed_out(timeout_s: float) -> PerdureError:
    return PerdureError("timeout", f"No answer came in {timeout_s:g} s.", "What the request set going goes on.")
