"""The loop's part in snapshots: it logs them, finds a turn's in the log, and sees an undo through.

An undo is work like a turn. Its record is synced before a file is touched and leaves the session's marker set, so
whichever loop finds it unfinished asks the vm worker again.
"""

import asyncio

from msgspec.structs import asdict, replace

from ...protocol.errors import PerdureError
from ...protocol.messages import snapshots as m
from ...protocol.session import records as r
from ...protocol.settings.redact import mask
from .decide.snapshots import Changed
from .sessions.session import Session, refuse_if_busy
from .world import World

CANCELLED_S = 20.0  # that a cancel waits for the last snapshot
COMPARE_S = 10.0  # that a report waits to hear which files were changed


async def take_snapshot(world: World, session: Session, *, closes: bool) -> None:
    """Taking one changes nothing, so it needs no sync before it. A turn goes on without one."""
    turn = session.state.open_turn
    since = turn.snapshot.id if closes and turn and turn.snapshot else ""
    try:
        async with asyncio.timeout(CANCELLED_S if turn and turn.cancelled else None):
            taken = await world.vm.call(m.TakeSnapshot(session.owner, since), m.Taken)
        record = r.Snapshot(closes=closes, **asdict(taken))
    except TimeoutError:
        record = r.Snapshot(closes=closes, problem="The vm worker did not answer in time.")
    except PerdureError as error:
        record = r.Snapshot(closes=closes, problem=f"{error.problem.message} {error.problem.hint}".strip())
    session.append(record)


async def diff(world: World, session: Session, turn: int | None) -> m.Changes:
    """A turn that is running is shown as far as it has come."""
    changed = await _read(session, turn)
    if changed.is_open(last := session.state.turns):
        changed.close(last, (await world.vm.call(m.TakeSnapshot(session.owner), m.Taken)).id)
    turns = [turn] if turn else changed.standing
    notices = [f"Turn {one} is not shown whole. {changed.gaps[one]}" for one in turns if one in changed.gaps]
    notices += [f"Turn {turn} has been undone."] * (turn in changed.undone)
    notices += ["No snapshots are taken, since tools.snapshots is off."] * (not world.settings().tools.snapshots)
    if not (spans := [span for one in turns for span in changed.spans.get(one, [])]):
        return m.Changes(notices=notices)
    found = await world.vm.call(m.CompareSnapshots(session.owner, spans), m.Changes)
    return replace(found, patch=mask(found.patch, session.secrets), notices=notices + found.notices)


async def files_of(world: World, session: Session, turn: list[r.AnyRecord]) -> list[str] | None:
    """The paths that a turn with these records changed. None if they are not known."""
    changed = Changed(turn)
    may_have = any(isinstance(record, r.Dispatch) and record.backend for record in turn)
    if changed.gaps or (may_have and not world.settings().tools.snapshots):
        return None
    if not (spans := turn and changed.spans.get(turn[0].turn)):
        return []
    try:
        async with asyncio.timeout(COMPARE_S):
            files = (await world.vm.call(m.CompareSnapshots(session.owner, spans), m.Changes)).files
    except (TimeoutError, PerdureError):
        return None
    return [file.path for file in files]


async def begin_undo(session: Session, request: m.UndoTurn) -> None:
    while True:
        refuse_if_busy(session)
        seq = session.state.seq
        changed = await _read(session, request.turn)
        if seq == session.state.seq:
            undo = changed.redo(request.turn) if request.redo else changed.undo(request.turn)
            session.append(replace(undo, key=request.key))
            return


async def finish_undo(world: World, session: Session) -> None:
    undo = session.state.undo
    assert undo
    await session.synced()
    try:
        reverted = await world.vm.call(m.RevertSpans(session.owner, undo.spans, undo.redo), m.Reverted)
    except PerdureError as error:
        session.append(r.Undone(undoes=undo.undoes, redo=undo.redo, problem=error.problem))
    else:
        session.append(r.Undone(undoes=undo.undoes, redo=undo.redo, **asdict(reverted)))
    await session.synced()


async def report_of_undo(session: Session, key: str) -> m.UndoReport:
    """Once the undo that has this key is over."""
    began = session.state.keys[key]
    await session.until(lambda: not session.state.undo or session.state.undo.seq != began)
    await session.synced()

    def find() -> r.Undone | None:
        later = (entry for entry in session.log.entries() if isinstance(entry, r.Undone) and entry.seq > began)
        return next(later, None)

    if (undone := await asyncio.to_thread(find)) is None:
        raise PerdureError("invalid_request", "That key was used for something other than an undo.", "Send a new one.")
    if undone.problem:
        raise PerdureError.of(undone.problem)
    return m.UndoReport(undone)


async def _read(session: Session, turn: int | None) -> Changed:
    if parent := session.start.parent:
        message = f"Session {session.id!r} worked for {parent.session!r}, and its changes count as that session's."
        raise PerdureError("invalid_request", message, f"Name {parent.session} in its place.")
    if turn is not None and not 1 <= turn <= session.state.turns:
        message = f"Session {session.id!r} has no turn {turn}."
        raise PerdureError("invalid_request", message, f"It has had {session.state.turns}.")
    await session.synced()
    return await asyncio.to_thread(lambda: Changed(session.log.entries()))
