"""A session that the loop has open: its state, and the one way to change it.

`append` changes the state at once, so a check and the record that it leads to are one step. Nothing may be done or
told on the strength of a record until `synced` has returned, and records that fall together share that sync.
"""

import asyncio
import logging
import re
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

import msgspec
from msgspec.structs import replace

from ....protocol.errors import PerdureError, Problem, storage_error
from ....protocol.messages.calls import Output
from ....protocol.messages.events import Lane
from ....protocol.messages.loop import Picture
from ....protocol.messages.vm import Owner
from ....protocol.session import condition
from ....protocol.session import records as r
from ....protocol.session.checkpoint import checkpoint_of
from ....protocol.session.fold import apply
from ....protocol.session.state import VERSION, OpenCall
from ....protocol.store import codec, failures
from ....protocol.store.reader import Log
from ....protocol.store.restore_note import last_restore
from ....protocol.store.untold import Mark
from ....protocol.store.writer import Writer, store_blob
from ....protocol.views import story
from ....protocol.views.wording import describe_wait
from ...commits import Commits, Item
from ...remarks import tell
from ..decide import news
from ..model.context import Prefix
from ..model.interface import Fitted
from ..world import World
from .events import event_of, replay
from .marker import Marker
from .spool import Spool, Stream

R = TypeVar("R", bound=r.AnyRecord)
T = TypeVar("T")
RECENT = 64  # events kept for followers; one that is further behind reads the log
MAX_REPORTED = 10  # damaged places in one log
_WORK = r.Queued | r.Withdrawn | r.Undo | r.Undone  # what begins or ends work outside a turn
_WORKSPACE = re.compile(rb'"workspace":("(?:[^"\\\n]|\\.)*")')  # for a damaged line, which no parser reads

logger = logging.getLogger(__name__)


class Observer(Protocol):
    def opened(self, session: "Session") -> None: ...
    def durable(self, session: "Session", record: r.AnyRecord) -> None: ...
    def broken(self, session: "Session", problem: Problem) -> None:
        """Its log could not be written. The session must be opened again."""


class Printing(NamedTuple):
    call: OpenCall
    output: Output


class Session:
    def __init__(self, world: World, id: str, observer: Observer) -> None:
        """Reads the log and takes it over. It blocks, so call it off the event loop."""
        self.id = id
        self.log = Log(world.home, id, world.disk)
        self.state, scans = self.log.since_checkpoint()
        entries = [entry for scan in scans for entry in scan.entries]
        newest = max((entry.seq for entry in entries[-RECENT:] if not isinstance(entry, r.Damage)), default=0)
        self.recent = deque(replay(id, self.state, entries, newest - RECENT), RECENT)
        self.recent_after = max(newest - RECENT, getattr(entries[0], "seq", 1) - 1) if entries else 0
        _report_damage(id, entries)
        self._start = self.state.start or _new_start(world, self.log)
        self.durable = self.state.seq
        self.problem: Problem | None = None  # why this object can no longer be used
        self.prefix = Prefix()
        self.fitted: dict[str, Fitted] = {}  # the images that the model is shown, by blob
        self.users = 0  # who keeps it open
        self.followers = 0  # how many of those are sent its events
        self.server_notices: list[str] = []  # what the user was last told about its MCP servers
        self.arriving: set[str] = set()  # the keys of requests that are on their way into the log
        self.secrets = world.secrets

        self._world = world
        self._observer = observer
        self._last_marked = 0  # the `seq` that must be durable before the marker may go
        self._changed = asyncio.Event()
        self.marker = Marker(world.disk, world.home, id, self.state)
        self._spool = Spool(world.disk, self.marker.path)
        turn = self.state.open_turn
        self.stream = self._spool.recover(turn.round.streaming) if turn and turn.round.streaming else None
        self.printing: Printing | None = None  # for followers, while a command runs
        self.was_interrupted = bool(turn and not turn.parked)  # by the death of a loop; false once that is logged
        self.restore = last_restore(self.log) if self.state.has_work else None
        self._needs_new_segment = _is_older(scans[-1])
        self._commits = Commits[r.AnyRecord](Writer(self.log, scans[-1]), self._publish, self._not_written)
        if not self.state.has_work:
            self.marker.remove()

    @property
    def start(self) -> r.Start:
        """With the workspace that the session has now."""
        return self.state.start or self._start

    @property
    def owner(self) -> Owner:
        """Whose machine and MCP servers its calls use."""
        parent = self.start.parent or r.Parent(self.id, self.start.uid)
        return Owner(parent.session, parent.uid, self.start.workspace, self.start.chat)

    def call_id(self, reply: int, index: int) -> str:
        return f"{self.start.uid}-{reply}-{index}"

    def append(self, record: R, *, in_turn: bool = True) -> R:
        """Number and date the record, and apply it. It is part of the open turn, if there is one."""
        self.check()
        if self._needs_new_segment:
            self._needs_new_segment = False
            self.roll()
        if isinstance(record, r.User):
            turn = self.state.turns + 1
        else:
            in_turn = in_turn and not isinstance(record, r.Queued | r.Withdrawn)
            turn = self.state.turns if in_turn and self.state.open_turn else 0
        syncs = self._mark(record) if turn or isinstance(record, _WORK) else []
        record = replace(record, seq=self.state.seq + 1, time=round(self._world.now(), 3), turn=turn)
        syncs += self._mark_as_untold(record)
        if isinstance(record, r.End) and condition.of_ending(record) in condition.WENT_WRONG and not self.start.parent:
            syncs.append(partial(failures.note, self._world.home, self._world.disk, self.id, record.time))
        record, line = codec.sealed(record, self._world.secrets)
        remark = story.of_session(self.id, self.state, record)
        apply(self.state, record)
        self._commits.add(Item(record, line, event_of(self.id, self.state, record), syncs, remark))
        return record

    def extend(self, records: Iterable[r.AnyRecord], *, in_turn: bool = True) -> None:
        for record in records:
            self.append(record, in_turn=in_turn)

    def roll(self) -> None:
        """Go on in a new segment, so that opening the session need not read the earlier ones."""
        self.append(checkpoint_of(self.state), in_turn=False)

    async def synced(self) -> None:
        """Wait until every record appended so far is durable."""
        wanted = self.state.seq
        while self.durable < wanted:
            self._commits.start()
            await self.changed()

    async def settled(self) -> None:
        """Wait until the whole state is durable, also what is appended meanwhile."""
        while self.durable < self.state.seq:
            await self.synced()

    async def changed(self) -> None:
        """Wait for more text or more durable records."""
        self.check()
        await self._changed.wait()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self.changed()

    def wake(self) -> None:
        self._changed.set()
        self._changed.clear()

    def check(self) -> None:
        if self.problem:
            raise PerdureError.of(self.problem)

    def say(self, lane: Lane, text: str) -> None:
        """Streamed text reaches the spool before any follower."""
        assert self.stream
        self.check()
        self._on_disk("keep the reply's text", self._spool.write, self.stream.request, lane, text)
        self.stream.add(lane, text)
        self.wake()

    def begin_stream(self, request: int) -> None:
        self.stream = Stream(request)

    def end_stream(self, *, keep: bool) -> None:
        stream = self.stream
        self.stream = None
        if keep and stream and (stream.size("text") or stream.size("thought")):
            self.append(r.Partial(request=stream.request, text=stream.read("text"), thought=stream.read("thought")))

    def keep_output(self, dispatch: int, output: Output) -> None:
        """In case the command's machine is lost together with this worker."""
        if not self.problem:
            with suppress(OSError):
                self._spool.write_output(dispatch, output)

    def kept_output(self, dispatch: int) -> Output:
        return self._spool.recover_output(dispatch)

    @asynccontextmanager
    async def admitting(self, key: str) -> AsyncIterator[bool]:
        """Whether `key` is new. A second request with it waits here until the first has had its effect or failed."""
        await self.until(lambda: key not in self.arriving)
        self.arriving.add(key)
        try:
            yield key not in self.state.keys and not self.state.queued(key)
        finally:
            self.arriving.remove(key)
            self.wake()

    async def store(self, data: bytes) -> str:
        """Make a blob durable, and return its name."""
        try:
            return await asyncio.to_thread(store_blob, self._world.disk, self.log.folder, data, self._world.token())
        except OSError as error:
            raise storage_error(f"store {len(data)} bytes in {self.log.folder}", error) from error

    async def store_pictures(self, pictures: list[Picture]) -> list[r.Image]:
        return [r.Image(await self.store(picture.data), picture.mime) for picture in pictures]

    @contextmanager
    def driven(self) -> Iterator[None]:
        """Only while a turn runs does the session hold descriptors."""
        self._commits.stay_open(True)
        try:
            yield
        finally:
            self._commits.stay_open(False)
            with suppress(OSError):
                self._spool.close()

    @property
    def is_settled(self) -> bool:
        return self._commits.is_settled

    @property
    def is_outdated(self) -> bool:
        idle = self.is_settled and not self.problem and not self.state.has_work
        return idle and not self._commits.writer.is_current()

    def unmark(self) -> None:
        """Remove the marker, unless there is work left or the record that ended it may yet be lost."""
        if self.marker.is_set and not self.problem and not self.state.has_work and self.durable >= self._last_marked:
            self.marker.remove()

    def close(self, problem: Problem) -> None:
        self.unmark()
        self._fail(problem)
        self._commits.close()

    async def abandon(self) -> None:
        """After a failure: cut the log back to what is known to be durable, and let go of it."""
        while self._commits.busy:
            await self._changed.wait()
        await asyncio.to_thread(self._commits.writer.abandon)

    def _mark(self, record: r.AnyRecord) -> list[Callable[[], None]]:
        """Returns the marker's sync, for work that no client would come back to after a power loss."""
        self._on_disk("mark the turn as open", self.marker.set)
        self._last_marked = self.state.seq + 1
        turn = self.state.open_turn
        user = turn.user if turn else record
        alone = isinstance(user, r.User) and user.unattended
        if alone or self.state.parked or isinstance(record, r.Queued | r.Park | r.Undo):
            return self.marker.syncs_needed()
        return []

    def _mark_as_untold(self, record: r.AnyRecord) -> list[Callable[[], None]]:
        """For each channel that is to hear of it. Work from a backup tells nothing, since it may have told it since."""
        world = self._world
        channels = news.channels_to_tell(self.state, record, world.settings(), self.restore[0] if self.restore else 0)
        mark = Mark("session", self.id, record.seq)
        return [self._on_disk("mark a message for its channel", world.marks.add, name, mark) for name in channels]

    def _publish(self, batch: list[Item[r.AnyRecord]], seconds: float) -> None:
        self._world.metrics.synced(seconds)
        for item in batch:
            self.durable = item.record.seq
            if item.event:
                if len(self.recent) == RECENT:
                    self.recent_after = self.recent[0].cursor.seq
                self.recent.append(item.event)
            tell(item.remark)
            self._observer.durable(self, item.record)
        self.wake()

    def _not_written(self, error: OSError) -> None:
        self._break(storage_error(f"write the log in {self.log.folder}", error).problem)
        self.wake()  # if it was broken already, `abandon` may be waiting for this write

    def _on_disk(self, what: str, action: Callable[..., T], *arguments: Any) -> T:
        try:
            return action(*arguments)
        except OSError as error:
            failure = storage_error(what, error)
            self._break(failure.problem)
            raise failure from error

    def _break(self, problem: Problem) -> None:
        if self.problem is None:
            self._fail(problem)
            self._observer.broken(self, problem)

    def _fail(self, problem: Problem) -> None:
        self.problem = self.problem or problem
        self._commits.stopped = True
        with suppress(OSError):
            self._spool.close()
        self.wake()


def refuse_if_busy(session: Session) -> None:
    if session.state.has_work:
        busy = f"is in the middle of turn {session.state.turns}" if session.state.open_turn else "has queued prompts"
        message = f"Session {session.id!r} {'is undoing a turn' if session.state.undo else busy}."
        if session.state.parked:
            message += f" {describe_wait(session.state.parked, session.state.updated)}"
        hint = f"Wait for it, or use `perdure attach {session.id}`, `steer`, `cancel` or `run --queue`."
        raise PerdureError("session_busy", message, hint)


def _is_older(segment: codec.Scan[r.AnyRecord]) -> bool:
    """A segment of an earlier format or state is never added to, so that it stays as its own release wrote it."""
    first = segment.entries[0] if segment.entries else None
    if isinstance(first, r.Checkpoint) and first.version != VERSION:
        return True
    return isinstance(first, r.Start | r.Checkpoint) and first.format < r.FORMAT


def _report_damage(session: str, entries: list[r.Entry]) -> None:
    for damage in [entry for entry in entries if isinstance(entry, r.Damage)][:MAX_REPORTED]:
        logger.warning("damage at offset %d: %s", damage.offset, damage.reason, extra={"session": session})


def _new_start(world: World, log: Log) -> r.Start:
    """In place of a damaged `start` record: a fresh baseline, if the workspace can still be made out."""
    with suppress(PerdureError, ValueError, OSError):
        if found := _WORKSPACE.search(world.disk.read(log.path(0)).partition(b"\n")[0]):
            return world.start_record(msgspec.json.decode(found[1], type=str))
    message = f"The first record of {log.path(0)} is damaged, and the session's workspace cannot be made out."
    hint = "`perdure sessions export` and `perdure import` carry its messages into a new session."
    raise PerdureError("damaged_start", message, hint)
