"""What a sandbox sees of the host. Nothing is there unless it is listed here.

A read-only mount of the whole disk would not do: it shows every secret, and still lets a process connect to a socket.
"""

import glob
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from .....protocol import settings
from .....protocol.paths import Home
from .....protocol.store import repository, skills
from ..base import GUEST_CODE, own_python
from .remount import EMPTY, Rule

FILES = Path(EMPTY).parent  # those that are written for this sandbox
GUEST_PARENT = FILES.parent  # in /dev, the one writable place that no workspace can cover

# fmt: off
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store", "/snap")
# What programs under /usr need from elsewhere. None is a service's, since those hold passwords.
_SYSTEM_DATA = {
    "/etc": (
        "ImageMagick*", "OpenCL", "R", "X11", "alternatives", "ant.*", "ca-certificates", "ca-certificates.conf",
        "chromium", "chromium.d", "clang", "crypto-policies", "debian_version", "dotnet", "dpkg", "emacs", "firefox*",
        "fonts", "fpc*.cfg", "gdb", "ghostscript", "gprofng.rc", "groff", "groovy", "hosts", "inputrc", "java*",
        "julia", "jvm", "ld.so.*", "libreoffice", "locale.alias", "localtime", "lsb-release", "luarocks", "magic",
        "manpath.config", "matplotlibrc", "maven", "mime.types", "mono", "nsswitch.conf", "ocamlfind.conf*",
        "octave*", "os-release", "papersize", "perl", "php/*/cli", "php/*/mods-available", "php.d", "php.ini",
        "pki/ca-trust", "pki/java", "pki/tls/cert.pem", "pki/tls/certs", "postgresql-common/user_clusters",
        "protocols", "python3*", "racket", "sbcl*", "services", "sgml", "ssl/cert.pem", "ssl/certs",
        "ssl/openssl.cnf", "tcltk", "terminfo", "texlive", "texmf", "timezone", "vim", "xml",
    ),
    "/var/lib": (
        "aspell", "dictionaries-common", "gems", "ghc", "ghostscript", "libreoffice", "sgml-base", "texmf", "xml-core",
    ),
    "/var/cache": ("fontconfig",),
}
# fmt: on
_NETWORK_DATA = {"/etc": ("gai.conf", "host.conf", "resolv.conf")}


class Mount(NamedTuple):
    path: Path  # inside the sandbox
    options: tuple[str, ...]  # bubblewrap's, up to the path


class Contents(NamedTuple):
    writable: list[Path]  # with their links resolved
    readable: set[Path]
    copies: dict[Path, Path]  # for a path inside, the file of the host that stands in for it
    guards: dict[Path, Rule]


def shown_repository(workspace: Path, home: Home) -> repository.Repository | None:
    """None also for one that could only be shown together with Perdure's home or the whole of /tmp."""
    found = repository.find(workspace)
    return found if found and found.top not in (*_homes(home), Path("/tmp"), Path("/var"), Path("/var/tmp")) else None


def writable(workspace: str, home: Home) -> list[Path]:
    """The workspace, and then its repository's git directory if that lies elsewhere."""
    real = Path(os.path.realpath(workspace))
    found = shown_repository(real, home)
    return [real, found.common_dir] if found and not found.common_dir.is_relative_to(real) else [real]


def surroundings(workspace: str, home: Home) -> set[Path]:
    """The skills, and the whole working tree: git would take a file that it cannot see for deleted."""
    found = shown_repository(Path(workspace), home)
    folders = skills.readable_folders(home, workspace)
    folders = [path for path in folders if Path(os.path.realpath(path)) not in _homes(home)]
    return {*folders, *([found.top] if found else [])}


def showable(paths: Iterable[Path], variables: Mapping[str, str]) -> set[Path]:
    """Those that exist, less any that would bring the whole of the user's home or of /tmp with it."""
    private = [Path(os.path.realpath(folder)) for folder in _private(variables)]
    found = {path: os.path.realpath(path) for path in paths if os.path.exists(path)}
    return {path for path, real in found.items() if not any(folder.is_relative_to(real) for folder in private)}


def plan(
    workspace: Path,
    home: Home,
    machine: settings.Machine,
    variables: Mapping[str, str],
    contents: Contents,
    scratch: tuple[str, ...],
) -> list[Mount]:
    """Outer folders first, so that the most particular rule for a path is the one that holds."""
    real = contents.writable[0]
    homes = _homes(home)
    mounts = [Mount(Path("/proc"), ("--proc",)), Mount(Path("/dev"), ("--dev",))]
    private = [
        path for path in _private(variables) if not (path.is_relative_to(real) or path.is_relative_to(workspace))
    ]
    mounts += [Mount(path, scratch) for path in private]
    mounts += [mount for mount in _system(machine.network) if not mount.path.is_relative_to(real)]
    mounts += [_read_only(GUEST_CODE, GUEST_PARENT / GUEST_CODE.name)]
    mounts += [Mount(path, ("--bind", str(path))) for path in contents.writable]
    wanted = showable({Path(sys.base_prefix), Path(own_python()), *contents.readable}, variables)
    wanted |= set(map(Path, machine.read_paths))
    for path in sorted(wanted | {Path(os.path.realpath(path)) for path in wanted}):
        is_alias = workspace != real and path.is_relative_to(workspace)
        if os.path.exists(path) and not _shown(path, mounts, homes) and not is_alias:
            mounts.append(_read_only(path))
    if not _shown(workspace, mounts, homes):
        mounts.append(Mount(workspace, ("--symlink", str(real))))
    masks = _masks(homes, mounts)
    for path, source in contents.copies.items():
        if path == FILES or not _shown(path, mounts, homes):
            mounts.append(_read_only(source, path))
        elif os.path.exists(path):  # in a folder of the host, bubblewrap can neither make a file nor mount on a link
            mounts.append(_read_only(source, path.resolve()))
    for path, rule in contents.guards.items():
        if rule != "hidden":
            mounts.append(Mount(path, ("--bind-try" if rule == "fixed" else "--ro-bind-try", str(path))))
        elif path.is_dir():
            masks.append(path)
        else:
            mounts.append(_read_only(contents.copies[FILES] / Path(EMPTY).name, path))
    mounts += [Mount(path, ("--tmpfs",)) for path in masks]
    sealed = masks if real == Path("/") else [*masks, Path("/")]  # or a stray write would seem to work
    return sorted(mounts, key=lambda mount: len(mount.path.parts)) + [Mount(path, ("--remount-ro",)) for path in sealed]


def _private(variables: Mapping[str, str]) -> set[Path]:
    return {Path("/tmp"), Path("/var/tmp"), Path("/dev/shm"), Path(variables.get("HOME", "/"))} - {Path("/"), Path()}


def _system(network: bool) -> Iterator[Mount]:
    for path in map(Path, _SYSTEM):
        if path.is_symlink() and os.path.realpath(path).startswith("/usr/"):
            yield Mount(path, ("--symlink", os.readlink(path)))
        elif path.exists():
            yield _read_only(path)
    for folder, patterns in (*_SYSTEM_DATA.items(), *(_NETWORK_DATA.items() if network else ())):
        yield from (_read_only(Path(path)) for pattern in patterns for path in sorted(glob.glob(f"{folder}/{pattern}")))


def _shown(path: Path, mounts: list[Mount], homes: list[Path]) -> bool:
    """Whether a folder of the host brings it along, with no mask in between."""
    masked = [home for home in homes if home in path.parents]
    places = {path, *path.parents}
    around = [mount for mount in mounts if mount.path in places and "--tmpfs" not in mount.options]
    return any(not any(mount.path in home.parents for home in masked) for mount in around)


def _homes(home: Home) -> list[Path]:
    """A profile lies in another home."""
    root = home.root.resolve()
    return [root, root.parents[1]] if root.parent.name == "profiles" else [root]


def _masks(homes: list[Path], mounts: list[Mount]) -> list[Path]:
    """Perdure's home holds every log and every worker's socket, so it is covered wherever it would show."""
    sources = [(mount.path, Path(os.path.realpath(mount.options[1]))) for mount in mounts if "bind" in mount.options[0]]
    return [path / home.relative_to(source) for path, source in sources for home in homes if source in home.parents]


def _read_only(source: Path, path: Path | None = None) -> Mount:
    return Mount(path or source, ("--ro-bind-try", str(source)))
