"""What a VM may change in the workspace. `guest.tree` sees to it that no link is followed."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path, PurePosixPath

from ...guest.tree import Piece, is_unshared

MAX_PATH_BYTES = 4096

# Git on the host runs what these name, or is sent by them to a config elsewhere.
_GIT_COMMANDS = {"hooks", "config", "config.worktree", "commondir", "gitdir"}
_GIT_DATA = {"objects", "refs", "logs"}  # where such a name is only a branch's
_GIT = "git on the host would run what it names"
_IGNORED = dict.fromkeys([*range(0x200C, 0x2010), *range(0x202A, 0x202F), *range(0x206A, 0x2070), 0xFEFF])


def is_plain(path: str) -> bool:
    """Whether `path` goes straight down from the workspace."""
    return _is_storable(path) and not {"", ".", ".."} & set(path.split("/"))


def is_shared(path: str, hidden: Collection[str]) -> bool:
    return not any(map(is_unshared, path.split("/"))) and not _is_hidden(_names(path), hidden)


def git_commands(workspace: str) -> list[str]:
    """Where the workspace's hooks and config really are, since `.git` may be a link or a file that names a folder."""
    root = Path(os.path.realpath(workspace))
    git = root / ".git"
    with suppress(OSError, ValueError):
        if git.is_file():
            with git.open("rb") as file:
                git = Path(
                    os.path.realpath(root / os.fsdecode(file.readline(MAX_PATH_BYTES).removeprefix(b"gitdir:").strip()))
                )
    places = (Path(os.path.realpath(git / name)) for name in _GIT_COMMANDS)
    return [str(place.relative_to(root)) for place in places if place.is_relative_to(root)]


def reason_to_refuse(piece: Piece, workspace: str, hidden: Collection[str], commands: Collection[str]) -> str:
    """Why a piece with a plain path stays in the VM; "" if it may come out. `commands` is from `git_commands`."""
    if piece["kind"] == "skipped":
        return str(piece["why"])
    names = _names(piece["path"])
    if not is_shared(piece["path"], hidden):
        return "that folder is not shared"
    if len(os.fsencode(f"{workspace}/{piece['path']}/")) >= MAX_PATH_BYTES:
        return "its path is too long"
    if _is_hidden(names, commands):
        return _GIT
    if ".git" in names:
        inside = names[names.index(".git") + 1 :]
        if piece["kind"] == "link" or (not inside and piece["kind"] != "folder"):
            return _GIT
        if not inside and (os.path.islink(place := f"{workspace}/{piece['path']}") or os.path.isfile(place)):
            return "it would replace what ties this folder to its repository"
        if _GIT_COMMANDS.intersection(inside) and (inside[0] not in _GIT_DATA or ".git" in inside):
            return _GIT
    if piece["kind"] == "link" and not _stays_inside(piece["path"], piece["target"], workspace, hidden):
        return "it is a link that leads out of the workspace, or into .git"
    return ""


def _stays_inside(path: str, target: str, workspace: str, hidden: Collection[str]) -> bool:
    """A `..` after a name is refused, since that name may be, or become, a link."""
    if not _is_storable(target):
        return False
    place = path.split("/")[:-1]
    rest = PurePosixPath(target)
    if rest.is_absolute():
        if not rest.is_relative_to(workspace):
            return False
        place = []
        rest = rest.relative_to(workspace)
    steps = list(rest.parts)
    while place and steps[:1] == [".."]:
        del place[-1], steps[0]
    names = _names("/".join(place + steps))
    return ".." not in names and ".git" not in names and not _is_hidden(names, hidden)


def _names(path: str) -> list[str]:
    """As the most lenient file system reads them: FAT and NTFS drop trailing dots, and HFS+ some characters."""
    names = path.casefold().translate(_IGNORED).split("/")
    return [".git" if name == "git~1" else name.rstrip(". ") or name for name in names]


def _is_hidden(names: list[str], hidden: Collection[str]) -> bool:
    return any(names[: len(folder)] == folder for folder in map(_names, hidden))


def _is_storable(path: str) -> bool:
    try:
        encoded = os.fsencode(path)
    except UnicodeError:
        return False
    # Bytes that are spelt as surrogates, though they are valid text, would slip past the comparisons above.
    return 0 < len(encoded) <= MAX_PATH_BYTES and b"\0" not in encoded and os.fsdecode(encoded) == path
