"""Putting files into a tar while other processes change them."""

import io
import os
import stat
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from ....protocol.errors import PerdureError
from .archive import MAX_DEPTH, MAX_NAME_BYTES, ROOT, Summary, is_agents

MAX_WARNINGS = 20


class Packer:
    """An OSError that leaves here is about the archive. One about the home is a warning or a PerdureError."""

    def __init__(self, tar: tarfile.TarFile, root: Path) -> None:
        self.summary = Summary()
        self.members = 0
        self._tar = tar
        self._root = root
        self._folders: set[PurePosixPath] = set()

    def path(self, name: PurePosixPath) -> Path:
        return self._root / name.relative_to(ROOT)

    def names(self, folder: PurePosixPath) -> list[str]:
        with self.reading(folder):
            return sorted(os.listdir(self.path(folder)))
        return []

    def copy(self, name: PurePosixPath) -> None:
        """A file or a tree, if it is there."""
        self._copy(name, str(self.path(name)), None, ())

    def write(self, name: PurePosixPath, data: bytes, mtime: float) -> None:
        info = tarfile.TarInfo(str(name))
        info.size = len(data)
        info.mode = 0o600
        info.mtime = mtime
        self._add(info, io.BytesIO(data))

    def warn(self, name: PurePosixPath, text: str) -> None:
        if len(warnings := self.summary.warnings) <= MAX_WARNINGS:
            warnings.append(f"{self.path(name)} {text}." if len(warnings) < MAX_WARNINGS else "There were more such.")

    @contextmanager
    def reading(self, name: PurePosixPath) -> Iterator[None]:
        """What has vanished is skipped. So is what a model made unreadable, or it could stop every backup."""
        try:
            yield
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            if not is_agents(name):
                raise _unreadable(self.path(name), error) from error
            self.warn(name, f"was left out: {error.strerror}")

    def _copy(self, name: PurePosixPath, entry: str, folder: int | None, above: tuple[tuple[int, int], ...]) -> None:
        if len(name.parts) > MAX_DEPTH or len(os.fsencode(name)) > MAX_NAME_BYTES:
            self.warn(name, "was left out: it lies too deep")
            return
        found = self._open(name, entry, folder)
        if isinstance(found, str):
            link = tarfile.TarInfo(str(name))
            link.type = tarfile.SYMTYPE
            link.linkname = found
            self._add(link)
        elif found is not None:
            try:
                self._copy_open(name, found, above)
            finally:
                os.close(found)

    def _open(self, name: PurePosixPath, entry: str, folder: int | None) -> int | str | None:
        """A descriptor, a link's target, or None. The operator's links are followed, and a model's never."""
        follow = not is_agents(name)
        with self.reading(name):
            mode = os.stat(entry, dir_fd=folder, follow_symlinks=follow).st_mode
            if stat.S_ISLNK(mode):
                return os.readlink(entry, dir_fd=folder)
            if stat.S_ISREG(mode) or stat.S_ISDIR(mode):
                return os.open(entry, os.O_RDONLY | os.O_NONBLOCK | (0 if follow else os.O_NOFOLLOW), dir_fd=folder)
        return None

    def _copy_open(self, name: PurePosixPath, fd: int, above: tuple[tuple[int, int], ...]) -> None:
        found = os.fstat(fd)
        if stat.S_ISREG(found.st_mode):
            info = tarfile.TarInfo(str(name))
            info.size = found.st_size
            info.mode = found.st_mode & 0o777
            info.mtime = found.st_mtime
            self._add(info, source := _Padded(fd, self.path(name)))
            if source.shrank:
                self.warn(name, "shrank while it was read; its copy ends in zeros")
        elif stat.S_ISDIR(found.st_mode) and (identity := (found.st_dev, found.st_ino)) not in above:
            self._add_folder(name, found.st_mode & 0o777)
            entries: list[str] = []
            with self.reading(name):
                entries = sorted(os.listdir(fd))
            for entry in entries:
                if is_agents(name / entry) or not _is_draft(entry):
                    self._copy(name / entry, entry, fd, (*above, identity))

    def _add_folder(self, name: PurePosixPath, mode: int = 0o700) -> None:
        if name.parts and name not in self._folders:
            info = tarfile.TarInfo(str(name))
            info.type = tarfile.DIRTYPE
            info.mode = mode
            self._add(info)
            self._folders.add(name)

    def _add(self, info: tarfile.TarInfo, source: "io.BytesIO | _Padded | None" = None) -> None:
        self._add_folder(PurePosixPath(info.name).parent)
        self._tar.addfile(info, source)
        self.members += 1
        self.summary.files += info.isfile() and "/" in info.name


class _Padded:
    """Gives as many bytes as are asked for, since the size is already in the member's header."""

    def __init__(self, fd: int, path: Path) -> None:
        self.shrank = False
        self._fd = fd
        self._path = path

    def read(self, size: int = -1, /) -> bytes:
        try:
            data = os.read(self._fd, size)
        except OSError as error:
            raise _unreadable(self._path, error) from error
        self.shrank |= len(data) < size
        return data.ljust(size, b"\0")


def _is_draft(name: str) -> bool:
    """One that `write_whole` has not yet renamed."""
    return name.startswith(".") and ".new" in name


def _unreadable(path: Path, error: OSError) -> PerdureError:
    return PerdureError("storage", f"Could not read {path}: {error.strerror}.", "Make it readable, and back up again.")
