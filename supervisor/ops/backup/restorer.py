"""Filling a home from an archive. It is unpacked, checked and prepared out of sight, and only then moved in."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ....protocol import locks
from ....protocol.errors import PerdureError
from ....protocol.paths import Home
from ....protocol.store import last_start
from ....protocol.store.disk import LocalDisk
from .archive import ROOT
from .archiver import DERIVED, LEFT_OUT
from .relocate import Relocation
from .unpacker import unpack

_disk = LocalDisk()


class Restored(NamedTuple):
    taken: float
    sessions: int
    cancelled: list[str]  # the sessions that had an open turn, a profile's as "profile/session"
    paused: list[str]  # the routines, likewise
    channels: list[str]  # likewise


def restore(home: Home, source: BinaryIO) -> Restored:
    try:
        if locks.holder(home.lock("supervisor")) is not None:
            raise _busy(home)
        if home.root.exists():
            _check_empty(home)  # also before the lock, whose file would be a change to a folder that is refused
            with _locked(home):
                _check_empty(home)
                return _fill(home, source, home.root)
        return _fill_new(home, source)
    except OSError as error:
        message = f"Could not restore into {home.root}: {error.strerror or error}."
        raise PerdureError("storage", message, "Nothing was restored. See to the disk, and try again.") from error


def _fill_new(home: Home, source: BinaryIO) -> Restored:
    """The home appears by one rename, so not even a kill leaves a part of it."""
    root = Path(os.path.realpath(home.root))
    draft = Home(root.with_name(f".{root.name}.restoring"))
    draft.root.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _locked(draft):
        try:
            for name in set(_disk.names(draft.root)) - {"run"}:  # of a restore that was killed
                _disk.remove(draft.root / name)
            restored = _fill(draft, source, home.root)
            draft.root.rename(root)
        finally:
            _disk.remove(draft.root)
    _disk.sync_folder(root.parent)
    return restored


def _fill(home: Home, source: BinaryIO, will_be: Path) -> Restored:
    """In place, since a home that exists may be a mount point, or lie in a folder that its user cannot write."""
    scratch = home.run / "restoring"
    _disk.remove(scratch)
    _disk.make_folder(scratch)
    try:
        head = unpack(source, scratch)
        relocation = Relocation(head.time)
        relocation.prepare(Home(scratch / ROOT), Path(head.home), will_be)
        home.root.chmod(0o700)
        _move_in(scratch / ROOT, home.root, scratch)
    finally:
        _disk.remove(scratch)
    last_start.forget(home)
    return Restored(head.time, relocation.sessions, relocation.cancelled, relocation.paused, relocation.channels)


def _move_in(source: Path, target: Path, aside: Path) -> None:
    """A few renames, which no Ctrl-C interrupts and which are undone if one fails."""
    names = sorted(set(_disk.names(source)) - set(LEFT_OUT))
    moves = [(target / name, aside / f"old-{name}") for name in names if (target / name).exists()]
    moves += [(source / name, target / name) for name in names]
    done: list[tuple[Path, Path]] = []
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM, signal.SIGHUP))
    try:
        for old, new in moves:
            old.rename(new)
            done.append((old, new))
        _disk.sync_folder(target)
    except OSError:
        for old, new in reversed(done):
            with suppress(OSError):
                new.rename(old)
        raise
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@contextmanager
def _locked(home: Home) -> Iterator[None]:
    """With the supervisor's lock in hand, no stack can start."""
    home.run.mkdir(mode=0o700, exist_ok=True)
    if (lock := locks.take(home.lock("supervisor"))) is None:
        raise _busy(home)
    try:
        yield
    finally:
        os.close(lock)


def _check_empty(home: Home) -> None:
    """What a stack leaves when nobody has used it does not count."""
    for name in sorted(set(_disk.names(home.root)) - set(LEFT_OUT)):
        for path in (home.root / name, *(home.root / name).rglob("*")):
            derived = path.parent == home.memory and path.name.startswith(DERIVED)
            if path.is_symlink() or not (path.is_dir() or derived):
                message = f"{home.root} is not empty: it holds {path.relative_to(home.root)}."
                hint = "Run `perdure down` and move that folder away, or set PERDURE_HOME to a new one."
                raise PerdureError("home_not_empty", message, hint)


def _busy(home: Home) -> PerdureError:
    message = f"A stack, or another restore, is running in {home.root}."
    return PerdureError("stack_up", message, "Run `perdure down`, or restore into another PERDURE_HOME.")
