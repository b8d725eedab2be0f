"""All that the relay remembers: the client's dialect, its place in each session, and the requests still open.

For each session one request at a time is on the wire: the client's own, in order, and a Watch between them. Each
starts from the place where the last one stopped, so no frame is written twice or out of turn. There is no pipe or
socket here.
"""

import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from ...protocol.client.stack import Terms
from ...protocol.errors import PerdureError, Problem
from ...protocol.messages.relay import Ask, Choose, Dialect, Lines, Located, Place, Watch
from ...protocol.paths import new_key
from ...protocol.wire import handshake, jsonrpc
from ...protocol.wire.frames import Failure, Message
from ...protocol.wire.link import Link, Pending

MAX_ASKS = 4096  # requests that wait for an answer; a prompt counts only until its turn begins
MAX_TRACKS = 8192  # past this, the session that has been idle longest is no longer watched
REST_S = 0.02  # an idle session is watched only after this, which spares a run of prompts the trouble
KEEP_ALIVE_S = 15.0


@dataclass(eq=False, slots=True)
class Track:
    """The client's business with one session. A request that names none has a track of its own."""

    session: str
    place: Place | None = None
    asks: deque[Ask | Choose] = field(default_factory=deque)
    heard: bool = False  # whether anything was written since the last keep-alive was due

    @property
    def busy(self) -> bool:
        return bool(self.asks or (self.place and (self.place.turn or self.place.prompt)))


class Multiplexer:
    def __init__(self, link: Link, write: Callable[[bytes], None], clock: Callable[[], float] = time.monotonic) -> None:
        self.unanswered = 0
        self.dialect = Dialect()
        self.environment: dict[str, str] = {}  # for the commands of this client's turns
        self._link = link
        self._write = write
        self._clock = clock
        self._tracks: dict[str, Track] = {}  # the one used longest ago first
        self._active: dict[Track, Pending] = {}  # for a track's first ask, or else its Watch
        self._resting: dict[Track, float] = {}  # each with the time from which to watch it, earliest first
        self._questions: set[str] = set()  # the ids of the permission requests that the client has yet to answer
        self._keep_alive_at = clock() + KEEP_ALIVE_S

    def ask(self, id: bytes, method: str, params: bytes, terms: Terms) -> None:
        if self.unanswered >= MAX_ASKS:
            raise PerdureError("overloaded", f"{MAX_ASKS} requests are already open.", "Wait for their answers.")
        if method == "initialize":
            self.dialect = handshake.negotiate(params)
        session = jsonrpc.session_of(params)
        track = self._track(session) if session else Track("")
        environment = self.environment if method == "session/prompt" else {}
        ask = Ask(new_key(), id, method, params, terms.approval, terms.backend, environment, dialect=self.dialect)
        self._enqueue(track, replace(ask, deny=list(terms.deny), ask=list(terms.ask)))

    def respond(self, id: bytes, result: bytes) -> None:
        """A response to anything but an open permission request is ignored."""
        with suppress(PerdureError):
            if self._settle(question := jsonrpc.read_params(id, str)):  # read, since a client may escape it otherwise
                self._enqueue(Track(""), Choose(question, result))

    def give_up(self, problem: Problem) -> None:
        """Fail all that is open, because there is no stack to ask."""
        while self._active:
            self._failed(next(iter(self._active)), problem)

    def tick(self) -> float:
        """Do what is due, and return the seconds until more is."""
        now = self._clock()
        if now >= self._keep_alive_at:
            self._keep_alive_at = now + KEEP_ALIVE_S
            self._keep_alive()
        while self._resting:
            track, due = next(iter(self._resting.items()))
            if due > now:
                return due - now
            del self._resting[track]
            self._watch(track)
        return self._keep_alive_at - now

    def _track(self, session: str) -> Track:
        track = self._tracks.pop(session, None) or Track(session)
        if len(self._tracks) >= MAX_TRACKS and (idle := next((s for s in self._tracks.values() if not s.busy), None)):
            self._pause(self._tracks.pop(idle.session))
        self._tracks[session] = track
        return track

    def _enqueue(self, track: Track, message: Ask | Choose) -> None:
        track.asks.append(message)
        self.unanswered += 1
        if len(track.asks) == 1:
            self._next(track)

    def _next(self, track: Track) -> None:
        self._pause(track)
        if track.asks:
            ask = track.asks[0]
            self._send(track, replace(ask, place=track.place) if isinstance(ask, Ask) else ask)
        elif not (track.place and track.place.attached):
            self._tracks.pop(track.session, None)
        elif track.busy:
            self._watch(track)
        else:
            self._resting[track] = self._clock() + REST_S

    def _pause(self, track: Track) -> None:
        self._resting.pop(track, None)
        if pending := self._active.pop(track, None):
            self._link.abandon(pending)

    def _watch(self, track: Track) -> None:
        self._send(track, Watch(dialect=self.dialect, place=track.place))

    def _send(self, track: Track, message: Message) -> None:
        self._active[track] = Pending(message, partial(self._received, track))
        self._link.resume(self._active[track])

    def _received(self, track: Track, answer: Message, final: bool) -> None:
        match answer:
            case Failure(problem):
                self._failed(track, problem)
            case Located(place):
                track.place = place
                self._next(track)
            case Lines(data, place, served):
                track.heard = True
                if place and not place.replay_to:  # a replay that fails half-way leaves the place as it was
                    self._move(track, place)
                self._write(data)
                if final or served:
                    self._served(track, goes_on=not final)
            case _:
                if final:
                    self._served(track, goes_on=False)

    def _served(self, track: Track, *, goes_on: bool) -> None:
        if track.asks:
            track.asks.popleft()
            self.unanswered -= 1
        if goes_on and not track.asks:
            self._active[track].message = Watch(dialect=self.dialect, place=track.place)
        else:
            self._next(track)

    def _move(self, track: Track, place: Place) -> None:
        if place.session != track.session:  # a new session
            (made := self._track(place.session)).place = place
            self._next(made)
            return
        before = track.place.question if track.place else ""
        track.place = place
        if before != place.question:
            if self._settle(before):
                self._write(jsonrpc.notification("$/cancel_request", {"requestId": before}))
            if place.question:
                self._questions.add(place.question)

    def _settle(self, question: str) -> bool:
        """Whether it was still open."""
        was_open = question in self._questions
        self._questions.discard(question)
        return was_open

    def _failed(self, track: Track, problem: Problem) -> None:
        if track.asks:
            self._write(jsonrpc.error(ask.id, problem) if isinstance(ask := track.asks[0], Ask) else b"")
            self._served(track, goes_on=False)
        elif place := track.place:  # a Watch is not tried again until the client next asks for something
            self._write(jsonrpc.failed_turn(self.dialect, place, problem))
            self._move(track, replace(place, prompt=None, question=""))
            self._pause(track)
            del self._tracks[track.session]

    def _keep_alive(self) -> None:
        """Some harnesses give up on an agent that is silent for long, and no update says less than this one."""
        for track in self._tracks.values():
            if track.place and track.place.prompt and not track.heard:
                self._write(jsonrpc.update(track.session, "session_info_update"))
            track.heard = False
