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
from contextlib import suppress
from itertools import islice
from pathlib import Path

from .....protocol import system
from .....protocol.store import repository
from . import host_git
from .guards import MAX_DEPTH, MAX_GUARDS
from .remount import Rule

SUFFIX = ".set-aside"
MAX_CALLS = 1000  # whose times are kept
MAX_RETURNS = 3  # of a `commondir`. Each leaves git a moment in which to read it
CLOCK_SLACK_S = 0.02  # files are dated by a coarser clock

_HARMLESS = re.compile(
    r"core\.(autocrlf|bare|eol|filemode|ignorecase|logallrefupdates|precomposeunicode|repositoryformatversion|symlinks)"
    r"|core\.sparsecheckout(cone)?|extensions\.(objectformat|refstorage|worktreeconfig)|user\.(name|email)"
    r"|remote\..+\.(url|fetch|tagopt)|branch\..+\.(remote|merge)|submodule\.(.+\.)?(url|active)"
)


class Traps:
    """Of one sandbox. `on_persisting` is to end it."""

    def __init__(self, writable: Sequence[Path], on_persisting: Callable[[], object]) -> None:
        self._writable = writable
        self._on_persisting = on_persisting
        self._top: Path | None = None
        self._guards: Mapping[Path, Rule] = {}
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
            with suppress(OSError):  # the user has no watch left, so it goes after the call
                if git_dirs := self._git_dirs():
                    self._watch = system.watch_new_names(git_dirs)
                    asyncio.get_running_loop().add_reader(self._watch, self._on_new_name, self._watch)
        self._clear_git_dirs()

    async def after_call(self, began: float) -> list[str]:
        """Notes for the model on all that was set aside since the last."""
        self._calls.append((began - CLOCK_SLACK_S, time.time()))
        self._clear_git_dirs()
        if top := self._top:
            self._untold += await asyncio.to_thread(
                lambda: [path for path in islice(self._of_tree(top, 0), MAX_GUARDS) if _set_aside(path)]
            )
        names = ", ".join(dict.fromkeys(map(str, self._untold[:5])))
        self._untold = []
        return [f"Renamed to *{SUFFIX}, since git on the user's computer would obey it: {names}."] * bool(names)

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

    def _of_tree(self, top: Path, depth: int) -> Iterator[Path]:
        """Its git directory is found as git would find it, whatever a link or a `.git` file has been turned to."""
        git_dir = _led_to(top, top / ".git", "gitdir:") or Path(os.path.realpath(top / ".git"))
        common_dir = _led_to(git_dir, git_dir / "commondir") or git_dir
        for config in (common_dir / "config", git_dir / "config.worktree"):
            if self._is_agents(config) and not _is_harmless(config, top):
                yield config
        if (hooks := common_dir / "hooks").is_symlink():
            yield from filter(self._is_agents, [hooks])
        elif hooks not in self._guards:
            yield from (hook for hook in hooks.glob("*") if "." not in hook.name and self._is_agents(hook))
        for name in host_git.submodules(git_dir, top) if depth < MAX_DEPTH else ():
            yield from self._of_tree(top / name, depth + 1)

    def _is_agents(self, path: Path) -> bool:
        """Whether it was written during a call. What the user writes between calls is left alone."""
        with suppress(OSError):
            if path not in self._guards and any(map(path.is_relative_to, self._writable)):
                changed = path.lstat().st_ctime
                return any(began <= changed <= ended for began, ended in list(self._calls))
        return False


def _led_to(base: Path, file: Path, prefix: str = "") -> Path | None:
    named = repository.read_small(Path(os.path.realpath(file))).removeprefix(prefix).strip()
    return Path(os.path.realpath(base / named.partition("\0")[0])) if named else None


def _is_harmless(config: Path, top: Path) -> bool:
    text = repository.read_small(config)
    with suppress(OSError):
        return len(os.fsencode(text)) == config.lstat().st_size and all(
            _HARMLESS.fullmatch(key) or (key == "core.worktree" and (config.parent / value).samefile(top))
            for key, value in host_git.settings(text)
        )
    return False


def _set_aside(path: Path) -> bool:
    """Under a name of its own, which nothing can have been put in the way of."""
    try:
        path.rename(path.with_name(f"{path.name}.{os.urandom(4).hex()}{SUFFIX}"))
    except OSError:
        return False
    return True
