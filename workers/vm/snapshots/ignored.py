"""What a snapshot ignores besides that which the workspace's own `.gitignore` files name, and whether it changes."""

import os
import re
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

from ....protocol.store import repository
from ....protocol.store.git import GitFailed, git

# They can be made again, and are large. The last are drafts of Perdure's own.
ALWAYS = ("node_modules/", ".venv/", "__pycache__/", ".mypy_cache/", ".pytest_cache/", ".ruff_cache/", ".perdure-*")
MAX_WATCHED_FOLDERS = 20
MAX_WATCHED_ENTRIES = 500  # in each, the shallowest first
LIST_S = 5.0


def rules(workspace: Path, private: Path) -> str:
    rules = [*ALWAYS, *_inherited(workspace)]
    if private.is_relative_to(workspace):
        rules.append("/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", str(private.relative_to(workspace))))
    return "".join(f"{rule}\n" for rule in rules)


def tracked(workspace: Path) -> list[str]:
    """The files that the workspace's repository both ignores and tracks."""
    if (found := repository.find(workspace)) is None:
        return []
    prefix = f"{os.path.relpath(workspace, found.top)}/".removeprefix("./")
    paths = _tracked(found, file_stamp(found.git_dir / "index"))
    return [path.removeprefix(prefix) for path in paths if path.startswith(prefix)]


def stamps(workspace: Path, private: Path, paths: list[str]) -> dict[str, str]:
    """For each ignored file or folder, words that change when it does, or "" if it is not watched."""
    folders = [path for path in paths if path.endswith("/")]
    watched = [path for path in folders if _is_watched(workspace / path, private)][:MAX_WATCHED_FOLDERS]
    found = {path: "" if path.endswith("/") else file_stamp(workspace / path) for path in paths}
    return found | {path: _folder_stamp(workspace / path, private) for path in watched}


def file_stamp(path: str | Path) -> str:
    with suppress(OSError):
        found = os.lstat(path)
        return f"{found.st_size} {found.st_mtime_ns}"
    return "none"


def _folder_stamp(folder: Path, private: Path) -> str:
    checksum = 0
    room = MAX_WATCHED_ENTRIES
    queue = deque([folder])
    while queue and room:
        with suppress(OSError), os.scandir(queue.popleft()) as entries:
            for entry in islice(entries, room):
                room -= 1
                if not entry.is_dir(follow_symlinks=False):
                    checksum ^= zlib.crc32(os.fsencode(f"{entry.path} {file_stamp(entry.path)}"))
                elif _is_watched(inner := Path(entry.path), private):
                    queue.append(inner)
    return str(checksum)


def _is_watched(folder: Path, private: Path) -> bool:
    return f"{folder.name}/" not in ALWAYS and folder != private


@lru_cache(maxsize=32)
def _tracked(found: repository.Repository, index_stamp: str) -> list[str]:
    with suppress(GitFailed, TimeoutError):
        listing = "ls-files", "-z", "--cached", "--ignored", "--exclude-standard"
        return os.fsdecode(git(found.git_dir, *listing, timeout_s=LIST_S, work_tree=found.top)).split("\0")[:-1]
    return []


def _inherited(workspace: Path) -> Iterator[str]:
    """The repository's rules from above the workspace, as far as they can be said from within it."""
    if (found := repository.find(workspace)) is None:
        return
    above = [folder for folder in reversed(workspace.parents) if folder.is_relative_to(found.top)]
    files = [(found.top, found.common_dir / "info/exclude"), *((folder, folder / ".gitignore") for folder in above)]
    for base, file in files:
        prefix = f"{os.path.relpath(workspace, base)}/".removeprefix("./")
        for line in repository.read_small(file).splitlines():
            sign = "!" * line.startswith("!")
            rule = line.removeprefix("!").removeprefix("**/")
            if rule.strip("*/") and ("/" not in rule.rstrip("/") or line.removeprefix("!").startswith("**/")):
                yield line
            elif (rest := rule.removeprefix("/")).startswith(prefix) and rest.removeprefix(prefix).strip("*/"):
                yield f"{sign}/{rest.removeprefix(prefix)}"
