"""Keeps the user's workspace and a VM's copy of it in step. The guest is trusted with nothing.

The guest remembers both stamps of each path as they were when the two ends last agreed, so each end can tell what it
has changed since. A change lands by a rename, only on an entry that still has its agreed stamp, and is agreed after
that. A vm worker that is killed in between leaves its successor to find the same content, and agree.
"""

import asyncio
import errno
import logging
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from .....protocol.errors import PerdureError
from .....protocol.messages.vm import Owner
from .....protocol.text import one_line, well_formed
from ...connection import Connection
from ...guest import tree
from ...guest.tree import ABSENT, Clash, Piece, Tree
from . import guards

MAX_BYTES = 2 * 2**30  # of the workspace going in, and of one copy out
SPARE_BYTES = 256 * 2**20  # left free on the host's disk
MAX_PIECES = 3 * tree.MAX_ENTRIES
MAX_NOTES = 20
STEP_S = 600.0
OVERRULED = "overruled"  # a stamp that no entry has, so the user's version is the next to be sent

T = TypeVar("T")
_Short = Annotated[str, Meta(max_length=200)]
log = logging.getLogger(__name__)


class _Piece(Struct):
    path: str
    kind: Literal["gone", "folder", "link", "file", "skipped"]
    stamp: _Short
    why: _Short = "it could not be read"
    target: str = ""
    mode: Annotated[int, Meta(ge=0, le=0o777)] = 0o644
    mtime: Annotated[int, Meta(ge=0)] = 0
    offset: Annotated[int, Meta(ge=0, le=tree.MAX_FILE_BYTES)] = 0
    data: Annotated[str, Meta(max_length=2 * tree.BATCH_BYTES)] = ""
    more: bool = False


class Mirror:
    def __init__(self, owner: Owner, guest: Connection, private: Iterable[Path]) -> None:
        """`private` are folders that are not shared even if they lie in the workspace."""
        root = Path(os.path.realpath(owner.workspace))
        folders = [Path(os.path.realpath(folder)) for folder in private]
        self._hidden = {str(folder.relative_to(root)) for folder in folders if root in folder.parents}
        self._owner = owner
        self._guest = guest
        self._tree = Tree(owner.workspace, owner.uid, self._hidden)
        self._agreed: dict[str, str] | None = None  # the host's stamps, once the guest has recalled them
        self._drafting = ""  # the path whose file is half written
        self._notes: dict[str, str] = {}
        self._lock = asyncio.Lock()

    async def copy_in(self) -> None:
        """Raises if the workspace cannot be copied as a whole."""
        async with self._lock:
            try:
                agreed = await self._recall()
                if tree.changed(await asyncio.to_thread(self._scan), agreed):
                    await self._pull()  # first, so that a file which both have changed is the user's for the call
                    await self._push()
            except OSError as error:
                raise _uncopyable(self._owner.workspace, error) from error

    async def copy_out(self) -> list[str]:
        """What the model or the user should be told of this copy, and of those since the last."""
        async with self._lock:
            await self._pull()
            notes = list(self._notes.values())
            self._notes = {}
        return notes if len(notes) <= MAX_NOTES else [*notes[:MAX_NOTES], "More files were not copied."]

    async def _recall(self) -> dict[str, str]:
        if self._agreed is None:
            agreed: dict[str, str] = {}
            for _ in range(tree.MAX_ENTRIES // 1000):
                page = await self._ask(dict[str, _Short], "recall", workspace=self._tree.root, offset=len(agreed))
                if not all(map(guards.is_plain, page)) or len(agreed) > MAX_PIECES:
                    raise self._guest.abandon("sent nonsense")
                if not page:
                    break
                agreed |= page
            # A path that it names is looked at and sent to it, so it may name only what a scan could have found.
            self._agreed = {path: stamp for path, stamp in agreed.items() if guards.is_shared(path, self._hidden)}
        return self._agreed

    def _scan(self) -> dict[str, str]:
        found = self._tree.scan()
        if sum(size for size in map(tree.size_of, found.values()) if size <= tree.MAX_FILE_BYTES) > MAX_BYTES:
            raise OSError(errno.E2BIG, f"it holds more than {MAX_BYTES // 2**30} GiB")
        return found

    async def _push(self) -> None:
        agreed = await self._recall()
        batches = self._tree.batches(tree.changed(await asyncio.to_thread(self._scan), agreed))
        while batch := await asyncio.to_thread(next, batches, None):
            failed = await self._ask(dict[str, _Short], "take", pieces=batch)
            for piece in batch:
                path = piece["path"]
                if why := failed.get(path) or piece.get("why"):
                    self._note(path, f"was not copied into the VM: {why}")
                if path not in failed and not piece.get("more"):
                    _set(agreed, path, piece["stamp"])

    async def _pull(self) -> None:
        pieces = size = 0
        refused: set[str] = set()
        try:
            agreed = await self._recall()
            while batch := await self._ask(list[_Piece], "give", first=not pieces):
                pieces += len(batch)
                size += sum(len(piece.data) * 3 // 4 for piece in batch)
                if pieces > MAX_PIECES or size > MAX_BYTES or len(agreed) > MAX_PIECES:
                    raise OSError(errno.E2BIG, f"they are over {MAX_BYTES // 2**30} GiB or {MAX_PIECES:,} files")
                if not all(guards.is_plain(piece.path) for piece in batch):
                    raise self._guest.abandon("sent nonsense")
                stamps = await asyncio.to_thread(self._write_batch, batch, agreed, refused)
                await self._ask(type(None), "agree", stamps=stamps)
        except OSError as error:
            self._notes[""] = f"The VM's changes were not all copied to the workspace: {_reason(error)}."
        self._leave_draft()

    def _write_batch(
        self, batch: list[_Piece], agreed: dict[str, str], refused: set[str]
    ) -> dict[str, tuple[str, str]]:
        if any(piece.data for piece in batch) and shutil.disk_usage(self._tree.root).free < SPARE_BYTES:
            raise OSError(errno.ENOSPC, "the disk is nearly full")
        stamps = {}
        commands = guards.git_commands(self._tree.root)
        for piece in batch:
            if piece.path != self._drafting:
                self._leave_draft()
            try:
                stamp = (
                    None
                    if piece.path in refused
                    else self._write_piece(msgspec.structs.asdict(piece), agreed, commands)
                )
            except (OSError, ValueError, OverflowError) as error:  # not agreed, so it is tried again after each call
                refused.add(piece.path)
                self._note(piece.path, f"is only in the VM for now: {_reason(error)}")
            else:
                if stamp is not None:
                    _set(agreed, piece.path, stamp)
                    stamps[piece.path] = stamp, piece.stamp
        return stamps

    def _write_piece(self, piece: Piece, agreed: dict[str, str], commands: list[str]) -> str | None:
        """The host's stamp to agree on; None while a file is not whole."""
        path, expected = piece["path"], agreed.get(piece["path"], ABSENT)
        if why := guards.reason_to_refuse(piece, self._tree.root, self._hidden, commands):
            self._note(path, f"was changed only in the VM: {why}")
            return None if piece["more"] else expected
        self._drafting = path if piece["kind"] == "file" else ""
        try:
            stamp = self._tree.land(piece, expected, keep_both=True)
        except Clash as clash:
            aside = f", and the VM's is beside it as {clash.aside}" if clash.aside else ""
            self._note(path, f"was changed by the user meanwhile. The user's version was kept{aside}")
            stamp = OVERRULED
        self._drafting = self._drafting if stamp is None else ""
        return stamp

    def _leave_draft(self) -> None:
        if self._drafting:
            self._tree.drop_draft(self._drafting)
        self._drafting = ""

    def _note(self, path: str, what: str) -> None:
        """A folder's note stands for what is in it."""
        if len(self._notes) <= MAX_NOTES and not {path, os.path.dirname(path) or path} & self._notes.keys():
            self._notes[path] = one_line(well_formed(f"{path[:300]} {what}."))
            log.info("%s", self._notes[path], extra={"session": self._owner.session})

    async def _ask(self, kind: type[T], op: str, **fields: Any) -> T:
        """A string in place of the answer is the guest's account of a failure."""
        value = await self._guest.ask(op, STEP_S, **fields)
        if isinstance(value, str):
            raise OSError(errno.EIO, f"in the VM, {one_line(well_formed(value[:200]))}")
        try:
            return msgspec.convert(value, kind)
        except ValueError as error:
            raise self._guest.abandon("sent nonsense") from error


def _set(agreed: dict[str, str], path: str, stamp: str) -> None:
    agreed[path] = stamp
    if stamp == ABSENT:
        del agreed[path]


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


def _uncopyable(workspace: str, error: OSError) -> PerdureError:
    if not os.path.isdir(workspace):
        problem = f"The workspace {workspace} no longer exists."
        return PerdureError("no_workspace", problem, "Create the folder again, or start a new session.")
    problem = f"The workspace {workspace} cannot be copied into a VM: {_reason(error)}."
    return PerdureError("machine_failed", problem, 'Use a smaller folder, or set machine.backend = "sandbox".')
