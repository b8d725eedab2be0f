"""The questions that git is asked on the host for a sandbox."""

import os
import stat
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from .....protocol.store.git import GitFailed, git
from .....protocol.store.repository import Repository

GIT_S = 10.0
MAX_INDEX_BYTES = 32 * 1024 * 1024  # that are searched without git

_GITLINK = (0o160000).to_bytes(4)


def settings(config: str) -> list[tuple[str, str]]:
    """The keys and values in the text of a config file, with no include followed."""
    said = _ask(Path("/"), "config", "--null", "--list", "--no-includes", "--file", "-", text=config)
    parts = (entry.partition("\n") for entry in said)
    return [(key, value if has_value else "true") for key, has_value, value in parts]


def ignored(found: Repository) -> list[str]:
    """By the user's own rules too. A folder that is ignored as a whole stands for all that is in it."""
    listing = "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
    return _ask(found.git_dir, *listing, work_tree=found.top, variables={"HOME": os.path.expanduser("~")})


def submodules(git_dir: Path, top: Path) -> list[str]:
    """The paths that the index has as repositories, whether or not .gitmodules names them."""
    try:
        index = (git_dir / "index").stat()
    except OSError:
        return []
    return _submodules(git_dir, top, (index.st_ino, index.st_ctime_ns)) if stat.S_ISREG(index.st_mode) else []


@lru_cache(maxsize=256)
def _submodules(git_dir: Path, top: Path, version: tuple[int, int]) -> list[str]:
    """Most indexes do not hold that mode's four bytes anywhere, and then git need not be started."""
    with suppress(OSError), open(os.open(git_dir / "index", os.O_RDONLY | os.O_NONBLOCK), "rb") as index:
        data = index.read(MAX_INDEX_BYTES) or b""
        if len(data) < MAX_INDEX_BYTES and _GITLINK not in data and not any(git_dir.glob("sharedindex.*")):
            return []
    entries = _ask(git_dir, "ls-files", "-z", "--stage", work_tree=top)
    return [entry.partition("\t")[2] for entry in entries if entry.startswith("160000 ")]


def _ask(
    git_dir: Path, *arguments: str, text: str = "", work_tree: Path | None = None, variables: Mapping[str, str] = {}
) -> list[str]:
    with suppress(GitFailed, TimeoutError):
        given = os.fsencode(text)
        said = git(git_dir, *arguments, timeout_s=GIT_S, input=given, work_tree=work_tree, variables=variables)
        return os.fsdecode(said).split("\0")[:-1]
    return []
