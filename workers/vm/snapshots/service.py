"""The vm worker's requests about snapshots. The work on one workspace is done in order, in a thread."""

import asyncio
import logging
import os
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from heapq import nsmallest
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

from ....protocol.errors import PerdureError
from ....protocol.messages import snapshots as m
from ....protocol.messages.vm import Owner
from ....protocol.paths import check_name
from ....protocol.session.records import Span
from ....protocol.store.git import GitFailed
from ....protocol.text import one_line, well_formed
from ...runtime import Worker
from ..interface import missing_workspace
from .changes import History, Step
from .revert import revert
from .store import Store, TooLarge, folders_of, key_of

MAX_PATCH_BYTES = 8 * 2**20
MAX_FILES = 10_000  # that a comparison lists
MAX_LOGGED = 500  # files that a snapshot's record names
MAX_NAMED = 50  # files in each list of an undo, and uncovered ones
MAX_NAME_CHARACTERS = 400
TOO_LARGE_S = 600.0  # before such a workspace is looked through again
FIRST_PRUNING_S = 60.0
PRUNING_S = 6 * 3600.0
THREADS = 3  # of the pool that the worker's other work needs too

T = TypeVar("T")
log = logging.getLogger(__name__)


class Snapshots:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._stores = worker.home.machines / "snapshots"
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._threads = asyncio.Semaphore(THREADS)
        self._too_large: dict[Path, tuple[float, str]] = {}

    async def take(self, request: m.TakeSnapshot) -> m.Taken:
        def work(workspace: Path, uid: str) -> m.Taken:
            taken = self._take(workspace, uid)
            if request.since not in ("", taken.id):
                with suppress(PerdureError, TimeoutError):  # the snapshot is of use without the names
                    return _with_files(taken, History(self._stores, [Span(request.since, taken.id)]))
            return taken

        return await self._in_workspace(request.owner, work)

    async def compare(self, request: m.CompareSnapshots) -> m.Changes:
        return await self._in_workspace(request.owner, lambda *_: _compare(History(self._stores, request.spans)))

    async def revert(self, request: m.RevertSpans) -> m.Reverted:
        def work(workspace: Path, uid: str) -> m.Reverted:
            if not workspace.is_dir():
                raise missing_workspace(request.owner)
            history = History(self._stores, request.spans)
            first = ""
            with suppress(PerdureError):  # what is about to be replaced is in the turn's own snapshots already
                first = self._take(workspace, uid).id
            restored, removed, kept = revert(workspace, history, redo=request.redo)
            uncovered = [] if request.redo else history.uncovered
            return m.Reverted(_named(restored), _named(removed), _named(kept), _named(uncovered), first)

        return await self._in_workspace(request.owner, work)

    async def forget(self, owner: Owner) -> None:
        for pins in await asyncio.to_thread(list, self._stores.glob(f"*/refs/{check_name(owner.uid, 'uid')}")):
            await self._prune(pins.parents[1], owner.uid)

    async def keep_pruning(self) -> None:
        await asyncio.sleep(FIRST_PRUNING_S)
        while True:
            for folder in await asyncio.to_thread(list, self._stores.glob("*")):
                await self._prune(folder)
            await asyncio.sleep(PRUNING_S)

    def _take(self, workspace: Path, uid: str) -> m.Taken:
        until, why = self._too_large.get(workspace, (0.0, ""))
        if time.monotonic() >= until:
            self._too_large.pop(workspace, None)
            try:
                home = Path(os.path.realpath(self._worker.home.root))
                commit, file_time_ns = Store(self._stores / key_of(workspace)).take(workspace, home, uid)
                return m.Taken(f"{key_of(workspace)}/{commit}", file_time_ns)
            except TooLarge as large:
                why = str(large)
                self._too_large[workspace] = time.monotonic() + TOO_LARGE_S, why
            except (GitFailed, OSError) as error:
                raise _failure(error) from error
        hint = "Work in a smaller folder, list what is large in .gitignore, or set tools.snapshots = false."
        raise PerdureError("no_snapshot", f"The workspace {why}.", hint)

    async def _prune(self, folder: Path, uid: str = "") -> None:
        try:
            await self._in_order(folder.name, lambda: Store(folder).prune(uid))
        except PerdureError as error:
            log.warning("Old snapshots could not be removed: %s", error)

    async def _in_workspace(self, owner: Owner, work: Callable[[Path, str], T]) -> T:
        workspace = Path(os.path.realpath(owner.workspace))
        return await self._in_order(key_of(workspace), lambda: work(workspace, check_name(owner.uid, "uid")))

    async def _in_order(self, key: str, work: Callable[[], T]) -> T:
        """A thread cannot be stopped, so it keeps its place even if the caller leaves."""

        async def attempt() -> T | PerdureError:
            async with self._locks.setdefault(key, asyncio.Lock()), self._threads:
                try:
                    return await asyncio.to_thread(work)
                except (GitFailed, OSError) as error:
                    return _failure(error)
                except PerdureError as error:
                    return error

        result = await asyncio.shield(self._worker.spawn(attempt()))
        if isinstance(result, PerdureError):
            raise result
        return result


def _compare(history: History) -> m.Changes:
    patch = b"".join(history.patches())
    notices = []
    if len(patch) > MAX_PATCH_BYTES:
        patch = patch[: patch.rfind(b"\n", 0, MAX_PATCH_BYTES) + 1]
        notices.append(f"The diff is cut after {MAX_PATCH_BYTES >> 20} MiB.")
    if len(history.steps) > MAX_FILES:
        notices.append(f"Only the first {MAX_FILES:,} of {len(history.steps):,} files are listed.")
    files = [_changed_file(path, steps) for path, steps in list(history.steps.items())[:MAX_FILES]]
    return m.Changes(patch.decode(errors="replace"), files, _named(history.uncovered), notices)


def _with_files(taken: m.Taken, history: History) -> m.Taken:
    """Files of the folders with the fewest changes come first, so that a build's output does not hide an edit."""
    counts = Counter(folder for path in history.steps for folder in folders_of(path))
    short = (path for path in history.steps if len(path) <= MAX_NAME_CHARACTERS)
    paths = nsmallest(MAX_LOGGED, short, lambda path: [counts[folder] for folder in folders_of(path)])
    files = [_changed_file(path, history.steps[path]) for path in sorted(paths)]
    return m.Taken(taken.id, taken.file_time_ns, files, len(history.steps) - len(files))


def _changed_file(path: str, steps: list[Step]) -> m.ChangedFile:
    if steps[-1].new is None:
        return m.ChangedFile(well_formed(path), "deleted")
    return m.ChangedFile(well_formed(path), "changed" if steps[0].old else "added")


def _named(names: list[str]) -> list[str]:
    more = [f"and {len(names) - MAX_NAMED:,} more"] * (len(names) > MAX_NAMED)
    return [one_line(well_formed(name[-MAX_NAME_CHARACTERS:])) for name in names[:MAX_NAMED]] + more


def _failure(error: GitFailed | OSError) -> PerdureError:
    why = "git took too long" if isinstance(error, TimeoutError) else getattr(error, "strerror", None) or str(error)
    return PerdureError("no_snapshot", well_formed(f"Snapshots do not work here: {why}."))
