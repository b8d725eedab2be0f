"""What a sandbox may not change or read of a repository.

Git on the host runs what hooks and config name, and finds them through a few files that point elsewhere. Each such
path is a mount of its own. A mount cannot be renamed or removed, so the folders on the way to one are mounts too.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from .....protocol.store import repository
from . import host_git
from .remount import Rule

MAX_GUARDS = 1000  # bubblewrap takes 9,000 arguments
MAX_DEPTH = 8  # of submodules, and of the folders in their names
MAX_HIDDEN = 200

Guards = Iterator[tuple[Path, Rule]]

_SUBMODULE = re.compile(r'^\s*path\s*=\s*"?(.+?)"?\s*$', re.MULTILINE)
_SECRET = re.compile(
    r"^\.env|secret|credential|\.(env|key|netrc|npmrc|p12|pem|pfx|pypirc|tfstate|tfvars)$|^id_(rsa|ecdsa|ed25519)$",
    re.IGNORECASE,
)


def plan(writable: Sequence[Path], found: repository.Repository | None) -> dict[Path, Rule]:
    """`writable` is the workspace and then any git directory outside it, with their links resolved."""
    workspace = writable[0]
    git_dirs = {*writable, *([found.common_dir] if found else [])} - {workspace}
    planner = _Planner(workspace, writable)
    top = found.top if found else workspace
    guards = chain(*map(planner.of_git_dir, git_dirs), planner.of_tree(top))
    rules = {path: rule for path, rule in islice(guards, MAX_GUARDS) if planner.can_write(path)}
    if found and top != workspace:
        rules |= dict(islice(_secrets(found, workspace), MAX_HIDDEN))
    return dict(sorted(rules.items()))


def inode_of(path: Path) -> int:
    """Which tells a folder from another that has taken its name. 0 if there is none."""
    with suppress(OSError):
        return path.stat().st_ino
    return 0


class _Planner:
    def __init__(self, workspace: Path, writable: Sequence[Path]) -> None:
        self._workspace = workspace
        self._writable = writable
        self._seen: set[Path] = set()

    def can_write(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self._writable)) and _is_plain(path)

    def of_tree(self, top: Path, depth: int = 0) -> Guards:
        if os.path.isdir(entry := top / ".git"):
            yield from self.of_git_dir(entry)
        else:
            yield entry, "read-only"
        if depth < MAX_DEPTH and top not in self._seen and _is_plain(top):
            self._seen.add(top)
            named = _SUBMODULE.findall(repository.read_small(top / ".gitmodules"))
            found = repository.find(top)
            for path in (*named, *(host_git.submodules(found.git_dir, top) if found and found.top == top else ())):
                yield from self.of_tree(top / path, depth + 1)

    def of_git_dir(self, folder: Path, depth: int = 0) -> Guards:
        if folder in self._seen or not self.can_write(folder):
            return
        self._seen.add(folder)
        with suppress(OSError):
            (folder / "hooks").mkdir(exist_ok=True)
        if not (_is_plain(folder / "hooks") and _is_plain(folder / "config")):  # a link could be swapped for another
            yield folder, "read-only"
            return
        yield folder / "hooks", "read-only"
        yield folder / "config", "read-only"
        split = "worktreeconfig" in repository.read_small(folder / "config").lower()
        yield from self._of_checkout(folder, split, depth)
        yield folder / "worktrees", "fixed"
        for admin in _folders(folder / "worktrees"):
            tree = Path(os.path.normpath(admin / repository.read_small(admin / "gitdir").strip())).parent
            if self._workspace.is_relative_to(tree) or tree.is_relative_to(self._workspace):
                yield from self._of_checkout(admin, split, depth)
                yield tree / ".git", "read-only"
            elif os.path.lexists(tree / ".git"):  # or else it may be the agent's own, in the sandbox's /tmp
                yield admin, "read-only"
                yield tree, "hidden"  # a bare repository may hold its working trees

    def _of_checkout(self, folder: Path, split: bool, depth: int) -> Guards:
        """What each working tree has to itself. With `split` config, git would obey a config.worktree that appears."""
        if split and not os.path.lexists(folder / "config.worktree"):
            with suppress(OSError):
                (folder / "config.worktree").open("x").close()
        yield folder, "fixed"
        for name in ("config.worktree", "commondir", "gitdir"):
            yield folder / name, "read-only"
        yield from self._of_modules(folder / "modules", depth + 1)

    def _of_modules(self, folder: Path, depth: int) -> Guards:
        if os.path.lexists(folder / "config") and not os.path.isdir(folder / "config"):
            yield from self.of_git_dir(folder, depth)
        elif depth < MAX_DEPTH:
            yield folder, "fixed"
            for inner in _folders(folder):
                yield from self._of_modules(inner, depth + 1)


def _secrets(found: repository.Repository, workspace: Path) -> Guards:
    """What looks like a secret in the rest of the working tree. Only if git ignores it, or git would see a change."""
    for name in host_git.ignored(found):
        path = found.top / name
        beside = not (path.is_relative_to(workspace) or workspace.is_relative_to(path))
        if beside and _SECRET.search(path.name) and _is_plain(path) and not os.path.exists(path / "pyvenv.cfg"):
            yield path, "hidden"


def _is_plain(path: Path) -> bool:
    """Whether it exists, and no link leads to it."""
    return os.path.exists(path) and os.path.realpath(path) == str(path)


def _folders(parent: Path) -> list[Path]:
    with suppress(OSError):
        return sorted(path for path in islice(parent.iterdir(), MAX_GUARDS) if _is_plain(path) and path.is_dir())
    return []
