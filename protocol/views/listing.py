"""The stored sessions, newest first, a page at a time.

There is no index to keep true through a crash. The file system already knows when each log was last written, so
ordering costs two system calls for each session, and only the sessions on the page are read.
"""

import heapq
import os
import re
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from .. import locks
from ..errors import PerdureError, Problem, no_such_session
from ..paths import Home
from ..session import condition
from ..session.billing import DAY_S
from ..session.condition import SHORT_STOPS, WENT_WRONG, Condition
from ..session.records import Park
from ..session.state import State
from ..store import failures, markers
from ..store.codec import read_head
from ..store.reader import Log, session_ids
from .wording import awaited

PAGE_SESSIONS = 50
HEAD_BYTES = 8192  # read at a time; most `start` records are shorter
REMEMBERED = 1024  # sessions, for readers that look again and again
SETTLED_NS = 2 * 10**9  # a file's time moves in steps, so one that is younger may change and keep it
NO_STACK = "for the stack to start"
NO_END = "its log has no ending, and nothing is going on with it; see `perdure sessions verify`"

_CURSOR = re.compile(r"(-?[0-9]{1,20})\.([A-Za-z0-9_-]{1,64})")

Place = tuple[int, str]  # when a session was last written, in nanoseconds, and its id


class Listed(Struct, frozen=True):
    id: str
    updated: float
    turns: int = 0
    title: str = ""
    workspace: str = ""
    open: bool = False  # its last turn has not ended
    chat: str = ""
    parent: str = ""  # the session that delegated to it
    problem: Problem | None = None  # why no more than `id` and `updated` is known
    state: Condition = "unreadable"
    reason: str = ""  # what it waits for, or what went wrong
    waiting: Park | None = None
    queued: int = 0  # prompts
    routine: str = ""  # that began its last turn


class Page(Struct, frozen=True):
    sessions: list[Listed]
    cursor: str | None  # of the next page; None on the last


def page(
    home: Home,
    *,
    limit: int = PAGE_SESSIONS,
    cursor: str | None = None,
    workspace: str | None = None,
    children: bool = True,
    states: Collection[Condition] = (),
    max_read: int | None = None,
) -> Page:
    """A cursor is a place in the order, not a count, so sessions that come, go or change never cause a repeat.

    A page that has read `max_read` logs ends there, however few of them it wanted.
    """
    found: list[Listed] = []
    last = _place_of(cursor)
    for count, (place, listed) in enumerate(_walk(home, last, workspace, states)):
        is_wanted = (children or not listed.parent) and (not states or listed.state in states)
        if count == max_read or (is_wanted and len(found) >= limit):
            return Page(found, last and "{}.{}".format(*last))
        found += [listed] * is_wanted
        last = place
    return Page(found, None)


def listing(
    home: Home,
    *,
    cursor: str | None = None,
    workspace: str | None = None,
    before: float | None = None,
    states: Collection[Condition] = (),
) -> Iterator[Listed]:
    """Every session from `cursor` on, or every one that was last written `before` a time, read as it is needed."""
    after = _place_of(cursor) if before is None else (int(before * 1e9), "")
    return (listed for _, listed in _walk(home, after, workspace, states) if not states or listed.state in states)


def named(home: Home, sessions: Iterable[str]) -> Iterator[Listed]:
    """Those of these that exist, newest first."""
    return (listed for _, listed in _described(home, places(home, sessions)))


def recent_failures(home: Home, now: float) -> Iterator[Listed]:
    """The sessions whose last turn went wrong in the last few days, newest first. A helper's parent deals with its."""
    since = now - failures.RECENT_DAYS * DAY_S
    found = named(home, failures.sessions(home, now))
    return (listed for listed in found if listed.state in WENT_WRONG and listed.updated >= since)


def places(home: Home, sessions: Iterable[str] | None = None) -> list[Place]:
    """The places of these sessions or of all, newest first, without reading a log."""
    return sorted(_places(home, sessions), reverse=True)


def open_log(home: Home, session: str) -> Log:
    """For an id that a person typed."""
    try:
        return Log(home, session)
    except PerdureError as error:
        if error.problem.type == "no_such_session":
            raise not_found(home, session) from None
        raise


def owner_uid(home: Home, session: str) -> str:
    """Of the session whose machine and jobs this one has: its own, or its parent's."""
    if (start := open_log(home, session).state().start) is None:
        raise PerdureError("storage", f"The log of {session!r} has no start.", "Run `perdure sessions verify`.")
    return (start.parent or start).uid


def not_found(home: Home, session: str) -> PerdureError:
    """`no_such_session`, suggesting the id that was probably meant."""
    problem = no_such_session(session).problem
    meant = nearest(home, session)
    return PerdureError(problem.type, problem.message, f"Did you mean {meant!r}?" if meant else problem.hint)


def nearest(home: Home, typed: str) -> str | None:
    from difflib import get_close_matches

    known = {session.lower(): session for session in session_ids(home) if session != typed}
    typed = typed.lower()
    if len(begun := [name for name in known if name.removeprefix("ses_").startswith(typed.removeprefix("ses_"))]) == 1:
        return known[begun[0]]
    # Any two generated ids share most of their characters, so a long one has to be much closer.
    close = get_close_matches(typed, known, n=1, cutoff=0.6 if len(typed) < 16 else 0.85)
    return known[close[0]] if close else None


def _walk(
    home: Home, after: Place | None, workspace: str | None, states: Collection[Condition]
) -> Iterator[tuple[Place, Listed]]:
    """`states` only narrows down where it looks."""
    have_work = bool(states) and {"running", "waiting"}.issuperset(states)
    candidates = _places(home, markers.sessions(home) if have_work else None)
    ahead = _newest_first([place for place in candidates if place < after] if after else candidates)
    found = _described(home, (place for place in ahead if not (workspace and _is_elsewhere(home, place[1], workspace))))
    return ((place, listed) for place, listed in found if not workspace or listed.workspace == workspace)


def _places(home: Home, sessions: Iterable[str] | None) -> list[Place]:
    try:
        folder = os.open(home.sessions, os.O_RDONLY | os.O_DIRECTORY)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        message = f"Could not read {home.sessions}: {error.strerror}."
        raise PerdureError("storage", message, "Check who owns it, or set PERDURE_HOME.") from error
    try:
        ids = session_ids(home) if sessions is None else sessions
        return [(_written_ns(home, folder, session), session) for session in ids]
    finally:
        os.close(folder)


def _newest_first(found: list[Place]) -> Iterator[Place]:
    """Most readers stop after a page, and are spared the sorting."""
    yield from heapq.nlargest(2 * PAGE_SESSIONS, found)
    yield from sorted(found, reverse=True)[2 * PAGE_SESSIONS :]


def _described(home: Home, found: Iterable[Place]) -> Iterator[tuple[Place, Listed]]:
    """It leaves out a folder that holds no log, as when the session was deleted a moment ago."""
    for place in found:
        written_ns, session = place
        try:
            listed = (_remembered if 0 < written_ns < time.time_ns() - SETTLED_NS else _describe)(home, place)
        except PerdureError as error:
            if error.problem.type == "no_such_session":
                continue
            listed = Listed(session, written_ns / 1e9, problem=error.problem, reason=error.problem.message)
        yield place, _if_driven(home, place, listed) if listed.state == "running" else listed


def _if_driven(home: Home, place: Place, listed: Listed) -> Listed:
    """A turn that is open in its log runs only if there is a stack, and that has a marker to find it by."""
    marks = home.open_turns / listed.id, markers.parked_path(home, listed.id)
    if not any(map(os.path.exists, marks)) and _places(home, [listed.id]) == [place]:
        return replace(listed, state="unfinished", reason=NO_END)
    return listed if _has_stack(home) else replace(listed, state="waiting", reason=NO_STACK)


def _has_stack(home: Home) -> bool:
    with suppress(OSError):
        return locks.holder(home.lock("supervisor")) is not None
    return False


def _place_of(cursor: str | None) -> Place | None:
    if not cursor:
        return None
    if not (found := _CURSOR.fullmatch(cursor)):
        raise PerdureError("invalid_request", f"{cursor[:80]!r} is not a cursor.", "Start again from the first page.")
    return int(found[1]), found[2]


def _written_ns(home: Home, folder: int, session: str) -> int:
    """Most sessions have one segment, and asking for a second is much cheaper than listing their folder."""
    try:
        if not os.access(f"{session}/1.jsonl", os.F_OK, dir_fd=folder):
            return os.stat(f"{session}/0.jsonl", dir_fd=folder).st_mtime_ns
    except OSError:
        pass
    with suppress(OSError, PerdureError):
        log = Log(home, session)
        return log.path(log.segments[-1]).stat().st_mtime_ns
    return 0


def _is_elsewhere(home: Home, session: str, workspace: str) -> bool:
    """Rules a session out by the head of its log. In doubt it does not, and the fold decides.

    A move begins a new segment, so the head holds for as long as there is only one.
    """
    with suppress(OSError), open(f"{home.sessions}/{session}/0.jsonl", "rb", HEAD_BYTES) as file:
        is_elsewhere = read_head(file.readline()).workspace not in (None, workspace)
        return is_elsewhere and not os.access(f"{home.sessions}/{session}/1.jsonl", os.F_OK)
    return False


def _describe(home: Home, place: Place) -> Listed:
    written_ns, session = place
    try:
        state = Log(home, session).state(any_version=True)
    except OSError as error:
        raise PerdureError("storage", f"Could not read {home.session(session)}: {error.strerror}.") from error
    start = state.start
    origin = state.turn.user.origin if state.turn else None
    return Listed(
        session,
        written_ns / 1e9,
        state.turns,
        state.title,
        workspace=start.workspace if start else "",
        open=state.open_turn is not None,
        chat=start.chat if start else "",
        parent=start.parent.session if start and start.parent else "",
        state=condition.of_session(state),
        reason=_reason(state),
        waiting=state.parked,
        queued=len(state.inbox),
        routine=origin.routine if origin else "",
    )


_remembered = lru_cache(REMEMBERED)(_describe)


def _reason(state: State) -> str:
    if condition.of_session(state) == "waiting":
        return f"for {awaited(state.parked)}" if state.parked else "for a place"
    if condition.of_session(state) in WENT_WRONG and state.turn and (end := state.turn.end):
        return end.problem.message if end.problem else SHORT_STOPS.get(end.stop_reason, "")
    return ""
