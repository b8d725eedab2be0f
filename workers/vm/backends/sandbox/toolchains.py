"""The folders that the programs on PATH and the workspace's virtualenv need, and no more of the user's home.

A link in the workspace may have been made by the agent, so a link alone never opens a folder: what it leads to must
also be recognisable as the installation of a toolchain.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

MAX_LINKS = 2000  # looked at in one folder of PATH
MAX_HOPS = 8

# A folder with a `bin` and one of these is an installation, not somebody's project.
# fmt: off
_SIGNS = (
    "pyvenv.cfg", "conda-meta", "lib/python3*/os.py", "lib/pypy3*/os.py", "lib/node_modules/npm", "include/node",
    "lib/rustlib", "pkg/tool", "lib/ruby", "lib/jrt-fs.jar", "libexec/gcc", "lib/clang",
)
# fmt: on
_MANAGED = ("bin", "libexec", "plugins", "pyenv.d", "rbenv.d", "installs", "versions", "version")  # beside `shims`


def toolchains(environment: Mapping[str, str], workspace: Path, network: bool) -> Iterator[Path]:
    user = Path(environment.get("HOME", "/"))
    folders = [Path(os.path.normpath(entry)) for entry in environment["PATH"].split(":") if entry.startswith("/")]
    for folder in dict.fromkeys(folders):
        with suppress(OSError, RuntimeError):
            agents_own = folder.is_relative_to(workspace) or folder.is_relative_to(workspace.resolve())
            if not agents_own and not folder.resolve().is_relative_to("/usr"):
                yield from _on_path(folder, user)
    for name in (".venv", "venv"):
        with suppress(OSError):
            yield from _behind(workspace / name / "bin" / "python", user)
    cargo = Path(environment.get("CARGO_HOME") or user / ".cargo")
    if cargo / "bin" in folders:
        yield Path(environment.get("RUSTUP_HOME") or user / ".rustup")
        if not network:  # with one, cargo needs a registry that it can write
            yield cargo / "registry"


def _on_path(folder: Path, user: Path) -> Iterator[Path]:
    yield folder
    if folder.name == "shims":  # pyenv, rbenv, asdf and their kin
        yield from (folder.parent / name for name in _MANAGED if folder.parent != user)
    elif _is_installation(folder.parent, user):
        yield folder.parent
    for program in islice(folder.iterdir(), MAX_LINKS):
        yield from _behind(program, user)


def _behind(link: Path, user: Path, *, interpreter: bool = True) -> Iterator[Path]:
    """The installations that a link passes through, as pipx, uv and virtualenvs make them."""
    for _ in range(MAX_HOPS):
        if not link.is_symlink():
            return
        link = Path(os.path.normpath(link.parent / os.readlink(link)))
        if link.parent.name == "bin" and _is_installation(prefix := link.parent.parent, user):
            yield prefix
            if interpreter:
                yield from _behind(prefix / "bin" / "python", user, interpreter=False)


def _is_installation(prefix: Path, user: Path) -> bool:
    if user.is_relative_to(os.path.realpath(prefix)) or prefix == user / ".local":
        return False
    return any(next(prefix.glob(sign), None) for sign in _SIGNS)
