"""The user's git config for a sandbox: who commits and what is committed, and none of the rest, which can hold tokens.

Each included file is copied with its condition, so git in the sandbox gives any folder the identity that it has on
the host, even a repository that is made later.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path

from .....protocol.settings.environment import without_credentials
from .....protocol.store import repository
from . import host_git

MAX_FILES = 64  # which also ends a circle of includes

_IDENTITY = re.compile(r"(user|author|committer)\.(name|email)|user\.useconfigonly")
_HARMLESS = re.compile(
    r"core\.(autocrlf|checkroundtripencoding|commentchar|eol|quotepath|safecrlf|whitespace)|init\.defaultbranch"
    r"|i18n\.\w+|apply\.\w+|commit\.cleanup|diff\.(algorithm|renames)|merge\.(conflictstyle|ff|log|renormalize)"
    r"|pull\.(ff|rebase)|push\.default|rebase\.auto(squash|stash)|rerere\.\w+|filter\..+\.(clean|smudge|process|required)"
)
_INCLUDE = re.compile(r"include\.path|includeif\..+\.path", re.DOTALL)
_LISTS = {"core.excludesfile": "ignore", "core.attributesfile": "attributes"}  # and their names under XDG_CONFIG_HOME

_parse = lru_cache(maxsize=MAX_FILES)(host_git.settings)


def copies(variables: Mapping[str, str], workspace: Path, folder: Path) -> dict[str, str]:
    """Files by name, for a sandbox that has them in `folder`. The one called `gitconfig` leads to the others."""
    user = Path(variables.get("HOME", "/"))
    xdg = Path(variables.get("XDG_CONFIG_HOME") or user / ".config") / "git"
    system = [] if variables.get("GIT_CONFIG_NOSYSTEM") else [variables.get("GIT_CONFIG_SYSTEM", "/etc/gitconfig")]
    own = [variables["GIT_CONFIG_GLOBAL"]] if "GIT_CONFIG_GLOBAL" in variables else [xdg / "config", "~/.gitconfig"]
    entries = [(key, str(xdg / name)) for key, name in _LISTS.items()]
    entries += [("include.path", str(path)) for path in (*system, *own)]
    copier = _Copier(user, workspace, folder)
    lines = list(copier.lines(entries, workspace, trusted=True))
    lines.append(line("gc.auto", "0"))  # it fails on other worktrees' folders, and leaves a log that stops the host's
    if found := repository.find(workspace):  # git reads this config itself, but cannot reach what it includes
        includes = [entry for entry in _entries(found.common_dir / "config") if _INCLUDE.fullmatch(entry[0])]
        if included := "".join(copier.lines(includes, found.common_dir, trusted=False)):
            lines.append(line(f"includeif.gitdir:{found.git_dir}.path", copier.add(included)))
    return copier.files | {"gitconfig": "".join(lines)}


class _Copier:
    def __init__(self, user: Path, workspace: Path, folder: Path) -> None:
        self.files: dict[str, str] = {}
        self._user = user
        self._workspace = workspace
        self._folder = folder
        self._room = MAX_FILES

    def add(self, text: str) -> str:
        name = f"git-{len(self.files)}"
        self.files[name] = text
        return str(self._folder / name)

    def lines(self, entries: Iterable[tuple[str, str]], base: Path, *, trusted: bool) -> Iterator[str]:
        """A config that an agent may have written is not `trusted`: it could name any file as a list to copy."""
        for key, value in entries:
            path = self._user / value[2:] if value.startswith("~/") else base / value
            inside = any(Path(one).is_relative_to(self._workspace) for one in (path, os.path.realpath(path)))
            if _IDENTITY.fullmatch(key) or (trusted and _HARMLESS.fullmatch(key) and without_credentials(value)):
                yield line(key, value)
            elif key in _LISTS and trusted:
                if inside or not value.startswith(("/", "~/")):
                    yield line(key, value)
                else:
                    yield line(key, self.add(_read(path)))
            elif _INCLUDE.fullmatch(key) and self._room:
                self._room -= 1
                included = self.lines(_entries(path), path.parent, trusted=trusted and not inside)
                if text := "".join(included):
                    yield line(self._condition(key, base), self.add(text))

    def _condition(self, key: str, base: Path) -> str:
        """Git takes these two from places that the sandbox does not have."""
        for start, folder in (("~/", self._user), ("./", base)):
            for kind in ("includeif.gitdir:", "includeif.gitdir/i:"):
                if key.startswith(kind + start):
                    return f"{kind}{os.path.realpath(folder)}/{key.removeprefix(kind + start)}"
        return key


def _read(path: Path) -> str:
    return repository.read_small(Path(os.path.realpath(path)))


def _entries(path: Path) -> list[tuple[str, str]]:
    text = _read(path)
    return _parse(text) if text else []


def line(key: str, value: str) -> str:
    section, _, rest = key.partition(".")
    subsection, _, name = rest.rpartition(".")
    heading = f"{section} {_quoted(subsection)}" if subsection else section
    return f"[{heading}]\n{name} = {_quoted(value)}\n"


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
