"""Putting files back. Each goes back in one rename, and only from the very content that a turn left.

So a revert that was killed can simply be made again. An agent may have put links anywhere in the workspace, and none
is followed.
"""

import errno
import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .changes import History, Step, Version
from .store import MAX_FILE_BYTES

DRAFT = ".perdure-undo"
CHANGED_SINCE = "it has been changed since"
EDITED_MEANWHILE = "its earlier changes, since somebody else edited it in between"

_LINK = 0o120000
_SOMETHING_ELSE = Version(0, "")


def revert(workspace: Path, history: History, *, redo: bool) -> tuple[list[str], list[str], list[str]]:
    """The files that were put back, those that were removed, and those with changes that stay, each with the reason.

    Only a file's last step can be taken back, since somebody else's edit lies before it. In a redo that is the first.
    """
    steps = {path: some[0 if redo else -1] for path, some in history.steps.items()}
    restored: list[str] = []
    removed: list[str] = []
    kept = []
    # What was added goes first, since it may be where a file or a folder has to come back.
    for path, step in sorted(steps.items(), key=lambda item: item[1].old is not None):
        try:
            why = _revert_file(workspace, path, step, history)
        except OSError as error:
            why = "a file or a link is where its folder was" if error.errno == errno.ENOTDIR else str(error.strerror)
        if not why:
            (restored if step.old else removed).append(path)
            why = EDITED_MEANWHILE if len(history.steps[path]) > 1 and not redo else ""
        if why:
            kept.append(f"{path} ({why})")
    return sorted(restored), sorted(removed), sorted(kept)


def _revert_file(workspace: Path, path: str, step: Step, history: History) -> str:
    """Why it is not as before the step, or ""."""
    folder, name = os.path.split(path)
    current = None
    with suppress(FileNotFoundError, NotADirectoryError), _opened(workspace, folder) as parent:
        current = _current(parent, name)
    if current == _SOMETHING_ELSE and step.old is None:
        return "" if (workspace / path).is_dir() else CHANGED_SINCE
    if current not in step:
        return CHANGED_SINCE
    if current and step.old is None and _may_be_the_only_copy(workspace / path, current, history):
        return "it is older than the turn, and no snapshot has it from before"
    if current != step.old:
        content = history.content(step.old) if step.old else b""
        with _opened(workspace, folder, history.modes) as parent:
            if step.old:
                _draft(parent, name, step.old, content, history.modes.get(path))
            if _current(parent, name) != current:
                with suppress(FileNotFoundError):
                    os.unlink(DRAFT, dir_fd=parent)
                return CHANGED_SINCE
            if step.old:
                os.rename(DRAFT, name, src_dir_fd=parent, dst_dir_fd=parent)
            else:
                os.unlink(name, dir_fd=parent)
            os.fsync(parent)
    if step.old is None:
        _remove_if_empty(workspace, folder)
    return ""


def _may_be_the_only_copy(path: Path, current: Version, history: History) -> bool:
    """A file that only seems new: it was moved out of what snapshots leave out, or its folder could not be read."""
    found = path.lstat()
    time_ns = min(found.st_ctime_ns, found.st_mtime_ns) if history.has_lost_some else found.st_ctime_ns
    return time_ns < history.began_ns and current.blob not in history.old_blobs


def _current(parent: int, name: str) -> Version | None:
    try:
        found = os.lstat(name, dir_fd=parent)
    except FileNotFoundError:
        return None
    if stat.S_ISLNK(found.st_mode):
        return Version(_LINK, _blob_id(os.fsencode(os.readlink(name, dir_fd=parent))))
    if stat.S_ISDIR(found.st_mode):
        with _opened_at(parent, name) as folder:
            return _SOMETHING_ELSE if os.listdir(folder) else None
    if not stat.S_ISREG(found.st_mode) or found.st_size > MAX_FILE_BYTES:
        return _SOMETHING_ELSE
    with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent), "rb") as file:
        return Version(0o100755 if found.st_mode & stat.S_IXUSR else 0o100644, _blob_id(file.read(MAX_FILE_BYTES + 1)))


def _blob_id(data: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%s" % (len(data), data), usedforsecurity=False).hexdigest()


def _draft(parent: int, name: str, version: Version, content: bytes, mode: int | None) -> None:
    with suppress(FileNotFoundError):
        os.unlink(DRAFT, dir_fd=parent)
    with suppress(OSError):
        os.rmdir(name, dir_fd=parent)  # an empty folder counts as nothing
    if version.mode == _LINK:
        os.symlink(content, DRAFT, dir_fd=parent)
        return
    with open(os.open(DRAFT, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent), "wb") as file:
        usual = version.mode & 0o777
        with suppress(OSError):
            found = os.lstat(name, dir_fd=parent)
            if stat.S_ISREG(found.st_mode) and found.st_mode & stat.S_IXUSR == usual & stat.S_IXUSR:
                mode = mode or found.st_mode & 0o777
                os.fchown(file.fileno(), found.st_uid, found.st_gid)
        os.fchmod(file.fileno(), mode or usual)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _remove_if_empty(workspace: Path, folder: str) -> None:
    with suppress(OSError):
        while folder:
            folder, name = os.path.split(folder)
            with _opened(workspace, folder) as parent:
                os.rmdir(name, dir_fd=parent)


@contextmanager
def _opened(workspace: Path, folder: str, modes: dict[str, int] | None = None) -> Iterator[int]:
    """With `modes`, each folder that is missing on the way is made."""
    above, name = os.path.split(folder)
    if not name:
        with _opened_at(None, str(workspace)) as root:
            yield root
        return
    with _opened(workspace, above, modes) as parent:
        if modes is not None:
            with suppress(FileExistsError):
                os.mkdir(name, modes.get(f"{folder}/", 0o777) | stat.S_IRWXU, dir_fd=parent)
        with _opened_at(parent, name) as opened:
            yield opened


@contextmanager
def _opened_at(parent: int | None, name: str) -> Iterator[int]:
    opened = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        yield opened
    finally:
        os.close(opened)
