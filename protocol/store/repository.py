"""The git repository that a folder lies in, found without running git.

An agent can write its workspace, and a `.git` there may name any folder of the host. So a repository that lies
elsewhere counts only if it names this working tree in return.
"""

import os
import re
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

MAX_READ_BYTES = 256 * 1024

_WORK_TREE = re.compile(r'^\s*worktree\s*=\s*"?(.+?)"?\s*$', re.MULTILINE)


class Repository(NamedTuple):
    """Every path has its links resolved."""

    top: Path  # of the working tree
    git_dir: Path  # with its HEAD and its index
    common_dir: Path  # with the objects, refs, hooks and config; another than `git_dir` only for a linked worktree


def find(folder: str | Path) -> Repository | None:
    """The nearest one. Above `folder`, another user's does not count, nor one around the user's whole home."""
    start = Path(os.path.realpath(folder))
    user = Path(os.path.realpath(os.path.expanduser("~")))
    with suppress(OSError, ValueError):
        for top in (start, *start.parents):
            if top != start and user.is_relative_to(top):
                break
            if os.path.lexists(entry := top / ".git"):
                if top != start and entry.lstat().st_uid != os.getuid():
                    break
                return _at(top)  # or an agent could gain the repository around its own by damaging that
    return None


def read_small(path: Path) -> str:
    """One of git's own short files, or "". It follows no link and waits for no pipe."""
    with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            return os.fsdecode(file.read(MAX_READ_BYTES))
    return ""


def _at(top: Path) -> Repository | None:
    entry = top / ".git"
    named = read_small(entry).removeprefix("gitdir:").strip()
    git_dir = Path(os.path.realpath(top / named if named else entry))
    if git_dir.parent.name == "worktrees" and _leads_to(git_dir, read_small(git_dir / "gitdir"), entry):
        common_dir = git_dir.parents[1]
    elif git_dir.is_relative_to(top) or _is_submodule(git_dir, top):
        common_dir = git_dir
    else:
        return None
    is_repository = (
        (git_dir / "HEAD").is_file() and (common_dir / "HEAD").is_file() and (common_dir / "objects").is_dir()
    )
    return Repository(top, git_dir, common_dir) if is_repository else None


def _is_submodule(git_dir: Path, top: Path) -> bool:
    found = _WORK_TREE.search(read_small(git_dir / "config") + read_small(git_dir / "config.worktree"))
    return bool(found and _leads_to(git_dir, found[1], top))


def _leads_to(base: Path, named: str, path: Path) -> bool:
    return bool(named) and Path(os.path.realpath(base / named.strip())) == path
