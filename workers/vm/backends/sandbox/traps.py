"""New files through which git on the host would run a program of the agent's. They are set aside, never removed.

A mount guards only what exists. But git obeys a `commondir` that appears in its directory, and even `git status` goes
into each repository that the index names, and obeys the config and hooks there.
"""

import asyncio
import os
import re
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path

from .....protocol import system
from .....protocol.messages.calls import Invocation
from .....protocol.store import repository
from . import git_settings, host_git
from .guards import MAX_GUARDS, inode_of
from .remount import Rule

SUFFIX = ".set-aside"
MAX_NAMED = 5
MAX_CALLS = 1000  # whose times are kept
MAX_RETURNS = 3  # of a `commondir`. Each leaves git a moment in which to read it
CLOCK_SLACK_S = 0.02  # files are dated by a coarser clock

_HARMLESS = re.compile(
    r"core\.(autocrlf|bare|eol|filemode|ignorecase|logallrefupdates|precomposeunicode|repositoryformatversion|symlinks)"
    r"|core\.sparsecheckout(cone)?|extensions\.(objectformat|refstorage|worktreeconfig)|user\.(name|email)"
    r"|remote\..+\.(url|pushurl|fetch|push|tagopt)|branch\..+\.(remote|merge|rebase)|submodule\.(.+\.)?(url|active)"
    r"|pull\.(ff|rebase)|push\.(default|autosetupremote)|fetch\.prune|init\.defaultbranch|(color|advice)\..+"
)


class Traps:
    """Of one sandbox. `on_persisting` is to end it."""

    def __init__(self, writable: Sequence[Path], on_persisting: Callable[[], object]) -> None:
        self._writable = writable
        self._on_persisting = on_persisting
        self._top: Path | None = None
        self._guards: Mapping[Path, Rule] = {}
        self._read_only: dict[Path, int] = {}  # each such guard, with the inode of the folder that it is in
        self._began: dict[str, float] = {}  # by the id of each call that is running
        self._calls: deque[tuple[float, float]] = deque(maxlen=MAX_CALLS)  # when each began and ended
        self._untold: list[Path] = []
        self._returns = 0
        self._watch: int | None = None

    def follow(self, top: Path | None, guards: Mapping[Path, Rule]) -> None:
        """`top` is that of the working tree, if there is a repository. From now on a `commondir` goes as it comes."""
        self._top = top or self._top
        if guards != self._guards:
            self.close()
            self._guards = guards
            self._read_only = {path: inode_of(path.parent) for path, rule in guards.items() if rule == "read-only"}
            with suppress(OSError):  # the user has no watch left, so it goes after the call
                if git_dirs := self._git_dirs():
                    self._watch = system.watch_new_names(git_dirs)
                    asyncio.get_running_loop().add_reader(self._watch, self._on_new_name, self._watch)
        self._clear_git_dirs()

    def before_call(self, call: Invocation) -> None:
        self._began[call.id] = time.time()

    async def after_call(self, call: Invocation) -> list[str]:
        """Notes for the model on all that was set aside since the last."""
        began = self._began.pop(call.id, call.dispatched or time.time())  # an earlier vm worker may have started it
        self._calls.append((began - CLOCK_SLACK_S, time.time()))
        self._clear_git_dirs()
        if self._top:
            self._untold += await asyncio.to_thread(self._clear_trees, self._top)
        names = ", ".join(dict.fromkeys(map(str, self._untold[:MAX_NAMED])))
        self._untold = []
        if not names:
            return []
        return [f"Renamed to *{SUFFIX}, since git on the user's computer would obey it: {names}. Tell the user."]

    def close(self) -> None:
        if self._watch is not None:
            asyncio.get_running_loop().remove_reader(self._watch)
            os.close(self._watch)
            self._watch = None
        self._clear_git_dirs()

    def _git_dirs(self) -> list[Path]:
        return [
            path.parent for path in self._guards if path.name == "hooks" and path.with_name("config") in self._guards
        ]

    def _on_new_name(self, watch: int) -> None:
        os.read(watch, 64 * 1024)
        self._clear_git_dirs()

    def _clear_git_dirs(self) -> None:
        """Git makes a `commondir` only for a linked worktree, so one beside a config is never the user's."""
        for path in (folder / "commondir" for folder in self._git_dirs()):
            if _set_aside(path):
                self._untold.append(path)
                self._returns += 1
                if self._returns == MAX_RETURNS:
                    self._on_persisting()

    def _clear_trees(self, top: Path) -> list[Path]:
        """Each git directory is found as git would find it, whatever a link or a `.git` file has been turned to."""
        cleared: list[Path] = []
        seen: set[Path] = set()
        trees = [top]
        for tree in islice(trees, MAX_GUARDS):
            git_dir = _led_to(tree, tree / ".git", "gitdir:") or Path(os.path.realpath(tree / ".git"))
            if git_dir not in seen:
                seen.add(git_dir)
                with suppress(OSError):  # nor can git read it
                    cleared += self._clear_repository(git_dir, tree)
                    trees += [tree / name for name in host_git.submodules(git_dir, tree)]
        return cleared

    def _clear_repository(self, git_dir: Path, tree: Path) -> Iterator[Path]:
        common_dir = _led_to(git_dir, git_dir / "commondir") or git_dir
        for config in filter(self._is_agents, (common_dir / "config", git_dir / "config.worktree")):
            if (rest := _harmless_rest(config, tree)) is not None and _set_aside(config, rest):
                yield config
        hooks = common_dir / "hooks"
        found = [hooks] if os.path.islink(hooks) else [hook for hook in hooks.glob("*") if "." not in hook.name]
        yield from (hook for hook in found if self._is_agents(hook) and _set_aside(hook))

    def _is_agents(self, path: Path) -> bool:
        """Whether a call could write it, and it was written during one. The rest is the user's."""
        # A guard goes with its folder when that is moved away.
        is_guarded = any(self._read_only.get(one) == inode_of(one.parent) for one in (path, *path.parents))
        if is_guarded or not any(map(path.is_relative_to, self._writable)) or not os.path.lexists(path):
            return False
        changed = path.lstat().st_ctime
        return any(began <= changed <= ended for began, ended in list(self._calls))


def _led_to(base: Path, file: Path, prefix: str = "") -> Path | None:
    named = repository.read_small(Path(os.path.realpath(file))).removeprefix(prefix).strip()
    return Path(os.path.realpath(base / named.partition("\0")[0])) if named else None


def _harmless_rest(config: Path, tree: Path) -> str | None:
    """None if there is nothing else in it."""
    text = repository.read_small(config)
    settings = host_git.settings(text)
    kept = [
        (key, value)
        for key, value in settings
        if _HARMLESS.fullmatch(key)
        or (key == "core.worktree" and os.path.realpath(config.parent / value) == os.path.realpath(tree))
    ]
    is_whole = len(os.fsencode(text)) == config.lstat().st_size  # and so neither a link nor too long to read
    return None if is_whole and kept == settings else "".join(git_settings.line(*setting) for setting in kept)


def _set_aside(path: Path, replacement: str = "") -> bool:
    """Within the very folder that was looked at, though the agent may put a link in its place at any moment."""
    if not os.path.lexists(path):
        return False
    with suppress(OSError), ExitStack() as cleanup:
        folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
        cleanup.callback(os.close, folder)
        if os.readlink(f"/proc/self/fd/{folder}") == str(path.parent):
            os.rename(path.name, f"{path.name}.{os.urandom(4).hex()}{SUFFIX}", src_dir_fd=folder, dst_dir_fd=folder)
            if replacement:
                with open(os.open(path.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=folder), "wb") as file:
                    file.write(os.fsencode(replacement))
            return True
    return False
