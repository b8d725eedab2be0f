"""The snapshots of one workspace: a git directory of Perdure's own, in which each is a commit with no parent.

Its index and HEAD are those of the last snapshot, so that one `git status` says what has changed since. A commit's
message lists what the snapshot leaves out. Without that, a file that merely stopped being ignored would pass for a new
one, and an undo would delete it. Everything here blocks.
"""

import fcntl
import json
import os
import shutil
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

from ....protocol.store import repository
from ....protocol.store.git import GitFailed, git, make_git_dir
from . import ignored

MAX_FILE_BYTES = 8 * 2**20
MAX_FILES = 100_000  # that are new to one snapshot, and likewise that it leaves out
MAX_NEW_BYTES = 512 * 2**20
MAX_NESTING = 8  # of repositories in repositories
GIT = ".git/"
SCAN_S = 5.0
WORK_S = 300.0
KEPT_S = 30 * 86400
MAX_STORE_BYTES = 2 * 2**30

_CONFIG = """\
[core]
repositoryformatversion = 0
looseCompression = 1
protectNTFS = false
fsync = loose-object,index
fsyncMethod = batch
quotePath = false
[user]
name = Perdure
email = perdure@example.com
[gc]
auto = 0
"""
_BYTE_FOR_BYTE = "* -text -filter -ident -working-tree-encoding !eol !diff\n"
_SAME_TIME = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "@1 +0000")  # so equal files get equal ids
_EMPTY_BLOB = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"
_USUAL_MODES = (0o644, 0o755, 0o664, 0o775)


class TooLarge(Exception):
    """The message completes "the workspace ..."."""


class LeftOut(NamedTuple):
    reason: str
    stamp: str  # changes with what is there; "" if that was not looked at

    def differs_from(self, other: "LeftOut") -> bool:
        return self != other and bool(self.stamp and other.stamp)


@dataclass
class Manifest:
    left_out: dict[str, LeftOut] = field(default_factory=dict)  # a folder's path ends in a slash
    modes: dict[str, int] = field(default_factory=dict)  # where git's own two do not say enough

    def lacks(self, path: str) -> LeftOut | None:
        return next(filter(None, map(self.left_out.get, (path, f"{path}/", *folders_of(path)))), None)


class _Status(NamedTuple):
    changed: list[str]
    ignored: list[str]
    nested: list[str]  # repositories, which git has not looked into
    is_ahead: bool  # the index, of HEAD


def folders_of(path: str) -> Iterator[str]:
    """Those that it lies in, each with its slash."""
    return (path[: end + 1] for end, character in enumerate(path) if character == "/")


def key_of(workspace: Path) -> str:
    return blake2b(os.fsencode(workspace), digest_size=8).hexdigest()


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock: tuple[int, ...] = ()

    def take(self, workspace: Path, private: Path, uid: str) -> tuple[str, int]:
        """The commit, which is kept for the session `uid`, and what a file made just before it has as its time.

        `private` is left out, if it lies in the workspace.
        """
        with self._locked():
            os.utime(self.folder)
            began_ns = self.folder.stat().st_mtime_ns
            self._prepare(workspace, private)
            try:
                commit = self._commit(workspace, private)
            except GitFailed:  # a file has changed under git, or the index is damaged. It is only a cache
                self._start_afresh()
                commit = self._commit(workspace, private)
            self._pin(uid, commit)
            return commit, began_ns

    def manifest(self, commit: str) -> Manifest:
        fields = json.loads(self.git("cat-file", "commit", commit).partition(b"\n\n")[2])
        return Manifest({path: LeftOut(*why) for path, why in fields["left_out"].items()}, fields["modes"])

    def git(self, *arguments: str, input: bytes = b"", **variables: str) -> bytes:
        return git(self.folder, *arguments, timeout_s=WORK_S, input=input, variables=variables, holding=self._lock)

    def prune(self, uid: str = "") -> None:
        """Drop the snapshots of a deleted session, those that are old, and the older half if there are too many."""
        with self._locked():
            pins = sorted(self.folder.glob("refs/*/*"), key=lambda pin: pin.stat().st_mtime)
            going = {pin for pin in pins if pin.parent.name == uid or pin.stat().st_mtime < time.time() - KEPT_S}
            if sum(path.stat().st_size for path in self.folder.glob("objects/*/*")) > MAX_STORE_BYTES:
                going.update(pins[: len(pins) // 2])
            if len(going) == len(pins):
                shutil.rmtree(self.folder)
                return
            for pin in going:
                pin.unlink()
                with suppress(OSError):
                    pin.parent.rmdir()
            self.git("prune", "--expire=now")

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Git inherits the lock, so a git that has outlived its worker is waited for."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._lock = (lock,)
            yield
        finally:
            self._lock = ()
            os.close(lock)

    def _prepare(self, workspace: Path, private: Path) -> None:
        if not _read(self.folder / "HEAD"):
            self._start_afresh()
        (self.folder / "index.lock").unlink(missing_ok=True)
        wanted = {"attributes": _BYTE_FOR_BYTE, "exclude": ignored.rules(workspace, private)}
        for name, text in wanted.items():
            if _read(self.folder / "info" / name) != text:
                (self.folder / "info" / name).write_bytes(os.fsencode(text))

    def _start_afresh(self) -> None:
        for name in ("index", "index.lock", "last"):
            (self.folder / name).unlink(missing_ok=True)
        make_git_dir(self.folder, _CONFIG)

    def _commit(self, workspace: Path, private: Path) -> str:
        """`last` has the id and the message of HEAD, which spares a process."""
        head, _, last_message = _read(self.folder / "last").partition("\n")
        if head != _read(self.folder / "HEAD").strip():
            head = last_message = ""
        status = self._status(workspace)
        manifest = Manifest(modes=json.loads(last_message)["modes"] if last_message else {})
        stamps = ignored.stamps(workspace, private, status.ignored)
        manifest.left_out = {path: LeftOut("ignored", stamp) for path, stamp in stamps.items()}
        if found := repository.find(workspace):  # its log grows with each commit and checkout
            manifest.left_out[GIT] = LeftOut("git's own", ignored.file_stamp(found.git_dir / "logs/HEAD"))
        added, removed = _sort_out(workspace, status.changed, manifest)
        manifest.left_out |= {path: LeftOut("a repository that could not be read", "") for path in status.nested}
        if len(added) > MAX_FILES or len(manifest.left_out) > MAX_FILES:
            raise TooLarge(f"has more than {MAX_FILES:,} files")
        if removed:
            self._on(workspace, "update-index", "--force-remove", "-z", "--stdin", input=_listed(removed))
        if added:
            self._on(workspace, "update-index", "--add", "--remove", "--replace", "-z", "--stdin", input=_listed(added))
        message = json.dumps(asdict(manifest), sort_keys=True)
        if message == last_message and not (added or removed or status.is_ahead):
            return head
        tree = self.git("write-tree").decode().strip()
        commit = self.git("commit-tree", tree, input=message.encode(), **_SAME_TIME).decode().strip()
        _write(self.folder / "last", f"{commit}\n{message}")
        _write(self.folder / "HEAD", f"{commit}\n")
        return commit

    def _status(self, workspace: Path) -> _Status:
        """Git looks at an ignored file, and into a nested repository, once the index has a path there, real or not."""
        seeded: set[str] = set()
        for _ in range(MAX_NESTING):
            status = self._scan(workspace)
            wanted = [f"{folder}.perdure-seed" for folder in status.nested]
            if not (unseen := {*wanted, *_tracked_among(workspace, status.ignored)} - seeded):
                break
            seeded |= unseen
            seeds = _listed(f"100644 {_EMPTY_BLOB}\t{path}" for path in unseen)
            self._on(workspace, "update-index", "--replace", "-z", "--index-info", input=seeds)
        return status

    def _scan(self, workspace: Path) -> _Status:
        options = "--porcelain", "-z", "--untracked-files=all", "--ignored=matching", "--no-renames"
        try:
            lines = os.fsdecode(self._on(workspace, "status", *options, timeout_s=SCAN_S)).split("\0")[:-1]
        except TimeoutError:
            raise TooLarge(f"takes more than {SCAN_S:g} s to look through") from None
        changed = [line[3:] for line in lines if line[1] not in " !"]
        return _Status(
            changed=[path for path in changed if not path.endswith("/")],
            ignored=[line[3:] for line in lines if line[1] == "!"],
            nested=[path for path in changed if path.endswith("/")],
            is_ahead=any(line[0] not in " ?!" for line in lines),
        )

    def _on(self, workspace: Path, *arguments: str, input: bytes = b"", timeout_s: float = WORK_S) -> bytes:
        return git(self.folder, *arguments, timeout_s=timeout_s, input=input, work_tree=workspace, holding=self._lock)

    def _pin(self, uid: str, commit: str) -> None:
        pin = self.folder / "refs" / uid / commit
        if pin.exists():
            pin.touch()
        else:
            pin.parent.mkdir(exist_ok=True)
            _write(self.folder / "pin", f"{commit}\n", durable=True)  # git prunes nothing once a ref is illegible
            (self.folder / "pin").rename(pin)


def _tracked_among(workspace: Path, left_out: list[str]) -> list[str]:
    """The files there that the workspace's repository has all the same, as after `git add --force`."""
    places = set(left_out)
    tracked = ignored.tracked(workspace) if places else []
    inside = (path for path in tracked if not places.isdisjoint((path, *folders_of(path))))
    return [path for path in inside if os.path.lexists(workspace / path)]


def _sort_out(workspace: Path, changed: list[str], manifest: Manifest) -> tuple[list[str], list[str]]:
    """The paths to add to the index, and those to remove. What is left out is entered in the manifest."""
    added = []
    removed = []
    size = 0
    is_real: dict[str, bool] = {}  # of each folder: no link leads to it
    for path in changed:
        manifest.modes.pop(path, None)
        full = f"{workspace}/{path}"
        folder = os.path.dirname(full)
        if folder not in is_real:
            is_real[folder] = os.path.realpath(folder) == os.path.normpath(folder)
        found = _lstat(full) if is_real[folder] else None
        if found is None or stat.S_ISDIR(found.st_mode):
            removed.append(path)
        elif reason := _reason_to_leave_out(full, found):
            manifest.left_out[path] = LeftOut(reason, ignored.file_stamp(workspace / path))
            removed.append(path)
        else:
            added.append(path)
            size += found.st_size
            if stat.S_ISREG(found.st_mode) and found.st_mode & 0o777 not in _USUAL_MODES:
                manifest.modes[path] = found.st_mode & 0o777
        if size > MAX_NEW_BYTES:
            raise TooLarge(f"has more than {MAX_NEW_BYTES >> 20} MiB of new files")
    for folder in {folder for path in changed for folder in folders_of(path)}:
        manifest.modes.pop(folder, None)
        if (found := _lstat(f"{workspace}/{folder}")) and found.st_mode & 0o777 not in _USUAL_MODES:
            manifest.modes[folder] = found.st_mode & 0o777
    return added, removed


def _reason_to_leave_out(path: str, found: os.stat_result) -> str:
    if stat.S_ISLNK(found.st_mode):
        return ""
    if not stat.S_ISREG(found.st_mode) or not os.access(path, os.R_OK):
        return "unreadable"
    return f"over {MAX_FILE_BYTES >> 20} MiB" if found.st_size > MAX_FILE_BYTES else ""


def _lstat(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None


def _listed(paths: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{path}\0" for path in paths))


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except FileNotFoundError:
        return ""


def _write(path: Path, text: str, *, durable: bool = False) -> None:
    draft = path.with_name(f"{path.name}.new")
    with draft.open("w") as file:
        file.write(text)
        if durable:
            file.flush()
            os.fsync(file.fileno())
    draft.rename(path)
