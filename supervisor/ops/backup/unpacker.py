"""Unpacking an archive that may be damaged, cut short, or made to write outside its folder."""

import gzip
import os
import shutil
import tarfile
import zlib
from pathlib import Path, PurePosixPath
from typing import IO, BinaryIO, TypeVar, cast

import msgspec

from ....protocol.errors import PerdureError
from ....protocol.store.disk import LocalDisk
from .archive import FORMAT, HEAD, MAX_DEPTH, MAX_NAME_BYTES, ROOT, TAIL, Head, Tail, is_agents, within_home

MAX_READ_BYTES = 4 * 1024 * 1024  # of a header, the head or the tail
CHUNK_BYTES = 1024 * 1024

T = TypeVar("T")


def unpack(source: BinaryIO, folder: Path) -> Head:
    """Make `folder`/home, synced. An OSError is about the disk; whatever is wrong with the archive is refused."""
    unzipped = _Unzipped(source)
    try:
        with tarfile.open(fileobj=cast(IO[bytes], unzipped), mode="r:") as tar:
            head = _Unpacker(tar, folder).unpack()
    except (tarfile.TarError, ValueError, OverflowError, RecursionError) as error:
        raise _refusal(f"is damaged, or is no Perdure backup ({error})") from error
    if len(unzipped.read(CHUNK_BYTES)) == CHUNK_BYTES:  # reading to the end is what checks gzip's checksum
        raise _refusal("goes on after its end")
    return head


class _Unzipped:
    """tarfile reads as much as a header claims, and lets gzip's errors pass for the disk's."""

    def __init__(self, source: BinaryIO) -> None:
        self._file = gzip.GzipFile(fileobj=source, mode="rb")
        self.tell = self._file.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= MAX_READ_BYTES:
            raise _refusal("has a header of an impossible size")
        try:
            return self._file.read(size)
        except EOFError as error:
            raise _refusal("is cut short") from error
        except (OSError, zlib.error) as error:
            raise _refusal(f"is damaged, or is no Perdure backup ({error})") from error

    def seek(self, offset: int) -> None:
        """Only ever over padding."""
        self.read(offset - self.tell())


class _Unpacker:
    def __init__(self, tar: tarfile.TarFile, folder: Path) -> None:
        self._tar = tar
        self._folder = folder
        self._disk = LocalDisk()
        self._folders = {ROOT}

    def unpack(self) -> Head:
        first = self._tar.next()
        if first is None or first.name != HEAD:
            raise _refusal("was not written by `perdure backup`")
        head = self._document(first, Head)
        members = 1
        if head.format > FORMAT:
            message = f"The archive is in format {head.format}; this Perdure knows up to {FORMAT}."
            raise PerdureError("newer_format", message, "Upgrade Perdure. Nothing was restored.")
        (self._folder / ROOT).mkdir(mode=0o700)
        while (member := self._tar.next()) and member.name != TAIL:
            self._place(member)
            members += 1
        if member is None:
            raise _refusal("is cut short")
        self._finish(self._document(member, Tail), members)
        return head

    def _finish(self, tail: Tail, members: int) -> None:
        if extra := self._tar.next():
            raise _refusal(f"holds {extra.name[:200]!r} after its end")
        if tail.members != members:
            raise _refusal(f"holds {members} members and should hold {tail.members}")
        for name in self._folders:
            self._disk.sync_folder(self._folder / name)
        for name in self._folders.intersection(map(PurePosixPath, tail.withdrawn)):
            if len(parts := within_home(name)) == 2 and parts[0] == "sessions":
                self._disk.remove(self._folder / name)
                self._disk.sync_folder(self._folder / name.parent)

    def _place(self, member: tarfile.TarInfo) -> None:
        """Nothing is replaced, and each member goes into a folder that was made here: so never through a link."""
        name = PurePosixPath(member.name)
        shown = repr(member.name[:200])
        if name == ROOT and member.isdir():
            return
        if name.parent not in self._folders or name.name == ".." or within_home(name)[:1] == ("run",):
            raise _refusal(f"holds {shown}, which has no place in a home")
        if len(name.parts) > MAX_DEPTH or len(os.fsencode(name)) > MAX_NAME_BYTES:
            raise _refusal(f"holds {shown}, which lies too deep")
        path = self._folder / name
        mode = member.mode & (0o777 if is_agents(name) else 0o700)
        try:
            if member.isdir():
                path.mkdir(mode=mode | 0o700)
                self._folders.add(name)
            elif member.issym() and is_agents(name):
                path.symlink_to(member.linkname)
            elif member.isfile() and not member.issparse():
                self._write(member, path, mode if is_agents(name) else mode | 0o600)
            else:
                raise _refusal(f"holds {shown}, a link or special file where no backup has one")
        except FileExistsError as error:
            raise _refusal(f"holds {shown} twice") from error

    def _write(self, member: tarfile.TarInfo, path: Path, mode: int) -> None:
        if member.size > (free := shutil.disk_usage(self._folder).free):
            message = f"{member.name[:200]!r} takes {member.size:,} bytes, and the disk has {free:,} left."
            raise PerdureError("storage", message, "Free some space, and try again. Nothing was restored.")
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            shutil.copyfileobj(self._contents(member), file, CHUNK_BYTES)
            file.flush()
            os.utime(file.fileno(), (member.mtime, member.mtime))  # sessions are listed by it
            os.fsync(file.fileno())

    def _document(self, member: tarfile.TarInfo, kind: type[T]) -> T:
        return msgspec.json.decode(self._contents(member).read(MAX_READ_BYTES), type=kind)

    def _contents(self, member: tarfile.TarInfo) -> IO[bytes]:
        if not member.isfile() or (contents := self._tar.extractfile(member)) is None:
            raise _refusal(f"holds {member.name[:200]!r} as something other than a file")
        return contents


def _refusal(why: str) -> PerdureError:
    return PerdureError("bad_archive", f"The archive {why}.", "Nothing was restored. Use another backup.")
