"""The folders that the programs on PATH and the workspace's virtualenv need, and no more of the user's home.

A link in the workspace may have been made by the agent, so a link alone never opens a folder: what it leads to must
also be recognisable as the installation of a toolchain.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from .....protocol.settings.environment import CERTIFICATES, TOOLCHAIN_FOLDERS

MAX_LINKS = 2000  # looked at in one folder of PATH
MAX_HOPS = 8
OPT = Path("/opt")

# A folder with a `bin` and one of these is an installation, not somebody's project.
# fmt: off
_SIGNS = (
    "pyvenv.cfg", "conda-meta", "lib/python3*/os.py", "lib/pypy3*/os.py", "lib/node_modules/npm", "include/node",
    "lib/rustlib", "pkg/tool", "lib/ruby", "lib/jrt-fs.jar", "libexec/gcc", "lib/clang", "lib/*.jar", "Cellar",
    "lib/node_modules", "lib/perl5", "lib/erlang", "lib/elixir", "lib/R", "lib/julia", "lib/ocaml", "lib/ghc*",
    "lib/swift", "lib/php", "bin/cache/dart-sdk", "share/cmake*", "specifications/*.gemspec", "nvvm",
)
# fmt: on
_MANAGED = ("bin", "libexec", "plugins", "pyenv.d", "rbenv.d", "installs", "versions", "version")  # beside `shims`


def toolchains(environment: Mapping[str, str], workspace: Path, network: bool) -> Iterator[Path]:
    user = Path(environment.get("HOME", "/"))
    folders = [Path(os.path.normpath(entry)) for entry in environment["PATH"].split(":") if entry.startswith("/")]
    for folder in dict.fromkeys(folders):
        with suppress(OSError, RuntimeError):
            if not is_agents_own(folder, workspace):
                yield from _on_path(folder, user)
    for name in (*TOOLCHAIN_FOLDERS, *CERTIFICATES, "PIP_CONSTRAINT", "PIP_FIND_LINKS"):
        if (path := Path(environment.get(name, ""))).is_absolute() and not is_agents_own(path, workspace):
            yield path
    for name in (".venv", "venv", environment.get("VIRTUAL_ENV", ".venv")):
        with suppress(OSError):
            yield from _behind(workspace / name / "bin" / "python", user, recognised=True)
    cargo = Path(environment.get("CARGO_HOME") or user / ".cargo")
    if cargo / "bin" in folders:
        yield Path(environment.get("RUSTUP_HOME") or user / ".rustup")
    if not network:  # with one, these need a cache that they can write
        yield cargo / "registry"
        yield user / ".m2/repository"
        yield Path(environment.get("GOPATH", "").partition(":")[0] or user / "go") / "pkg/mod"


def is_agents_own(path: Path, workspace: Path) -> bool:
    """Whether the agent could have made it a link to anywhere."""
    real = os.path.realpath(workspace)
    return any(Path(os.path.realpath(part)).is_relative_to(real) for part in (path, *path.parents))


def _on_path(folder: Path, user: Path) -> Iterator[Path]:
    yield folder
    if folder.name == "shims":  # pyenv, rbenv, asdf and their kin
        yield from (folder.parent / name for name in _MANAGED if folder.parent != user)
    else:
        yield from _installation_of(folder, user)
    with os.scandir(folder) as entries:
        links = [entry.path for entry in islice(filter(os.DirEntry.is_symlink, entries), MAX_LINKS)]
    for link in links:
        if "/" in os.readlink(link) and not (program := os.path.realpath(link)).startswith("/usr/"):
            yield from _behind(Path(link), user)
            if os.path.isfile(program) and os.access(program, os.X_OK):
                yield Path(program)


def _behind(link: Path, user: Path, *, recognised: bool = False, interpreter: bool = True) -> Iterator[Path]:
    """The installations that a link passes through, as pipx, uv and virtualenvs make them.

    If only a `recognised` one will do, lying in /opt is not enough.
    """
    for _ in range(MAX_HOPS):
        if not link.is_symlink():
            return
        link = Path(os.path.normpath(link.parent / os.readlink(link)))
        for prefix in _installation_of(link.parent, user):
            if not recognised or _is_installation(prefix, user):
                yield prefix
            if interpreter:
                yield from _behind(prefix / "bin" / "python", user, recognised=True, interpreter=False)


def _installation_of(folder: Path, user: Path) -> Iterator[Path]:
    """The one that a folder of programs belongs to, if any."""
    if folder.name in ("bin", "sbin") and _is_installation(folder.parent, user):
        yield folder.parent
    elif folder.is_relative_to(OPT) and folder != OPT:
        package = OPT / folder.relative_to(OPT).parts[0]
        if not any(os.path.lexists(package / name) for name in (".git", ".env")):  # projects are deployed there too
            yield package


def _is_installation(prefix: Path, user: Path) -> bool:
    if user.is_relative_to(os.path.realpath(prefix)) or prefix == user / ".local":
        return False
    return any(next(prefix.glob(sign), None) for sign in _SIGNS)
