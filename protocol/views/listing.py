"""The stored sessions, newest first, a page at a time.

There is no index to keep true through a crash. The file system already knows when each log was last written, so
ordering costs two system calls for each session, and only the sessions on the page are read.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from msgspec import Struct

from ..errors import PerdureError, Problem, no_such_session
from ..paths import Home
from ..store.codec import read_head
from ..store.reader import Log, session_ids

PAGE_SESSIONS = 50
HEAD_BYTES = 8192  # read at a time; most `start` records are shorter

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
) -> Page:
    """A cursor is a place in the order, not a count, so sessions that come, go or change never cause a repeat."""
    found = list(islice(_walk(home, _place_of(cursor), workspace, children), limit + 1))
    following = "{}.{}".format(*found[limit - 1][0]) if len(found) > limit > 0 else None
    return Page([listed for _, listed in found[:limit]], following)


def listing(
    home: Home, *, cursor: str | None = None, workspace: str | None = None, before: float | None = None
) -> Iterator[Listed]:
    """Every session from `cursor` on, or every one that was last written `before` a time, read as it is needed."""
    after = _place_of(cursor) if before is None else (int(before * 1e9), "")
    return (listed for _, listed in _walk(home, after, workspace, children=True))


def places(home: Home) -> list[Place]:
    """Every session's place, newest first, without reading a log."""
    try:
        folder = os.open(home.sessions, os.O_RDONLY | os.O_DIRECTORY)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        message = f"Could not read {home.sessions}: {error.strerror}."
        raise PerdureError("storage", message, "Check who owns it, or set PERDURE_HOME.") from error
    try:
        return sorted(((_written_ns(home, folder, session), session) for session in session_ids(home)), reverse=True)
    finally:
        os.close(folder)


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


def _walk(home: Home, after: Place | None, workspace: str | None, children: bool) -> Iterator[tuple[Place, Listed]]:
    for place in places(home):
        if (after and place >= after) or (workspace and _is_elsewhere(home, place[1], workspace)):
            continue
        listed = _describe(home, place)
        if listed and (children or not listed.parent) and (not workspace or listed.workspace == workspace):
            yield place, listed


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


def _describe(home: Home, place: Place) -> Listed | None:
    """None for a folder that holds no log, as when the session was deleted a moment ago."""
    updated = place[0] / 1e9
    session = place[1]
    try:
        state = Log(home, session).state(any_version=True)
    except PerdureError as error:
        return None if error.problem.type == "no_such_session" else Listed(session, updated, problem=error.problem)
    except OSError as error:
        problem = Problem("storage", f"Could not read {home.session(session)}: {error.strerror}.")
        return Listed(session, updated, problem=problem)
    start = state.start
    return Listed(
        session,
        updated,
        state.turns,
        state.title,
        workspace=start.workspace if start else "",
        open=state.open_turn is not None,
        chat=start.chat if start else "",
        parent=start.parent.session if start and start.parent else "",
    )
