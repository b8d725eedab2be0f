"""What a sandbox sees of the host. Nothing is there unless it is listed here.

A read-only mount of the whole disk would not do: it shows every secret, and still lets a process connect to a socket.
"""

import glob
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .....protocol import settings
from ..base import GUEST_CODE, own_python
from .toolchains import toolchains

GUEST_PARENT = Path("/dev/.perdure")  # in /dev, the one writable place that no workspace can cover

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store", "/var/cache/fontconfig")
# fmt: off
_ETC = (
    "X11", "alternatives", "ca-certificates", "ca-certificates.conf", "crypto-policies", "debian_version", "fonts",
    "hosts", "java*", "ld.so.*", "locale.alias", "localtime", "magic", "manpath.config", "mime.types", "nsswitch.conf",
    "os-release", "perl", "pki/ca-trust", "pki/tls/cert.pem", "pki/tls/certs", "protocols", "python3*",
    "services", "ssl/cert.pem", "ssl/certs", "ssl/openssl.cnf", "terminfo", "timezone",
)
# fmt: on
_ETC_NETWORK = ("gai.conf", "host.conf", "resolv.conf")


class Mount(NamedTuple):
    path: Path  # inside the sandbox
    options: tuple[str, ...]  # bubblewrap's, up to the path


def plan(
    workspace: Path, home: Path, machine: settings.Machine, environment: Mapping[str, str], scratch: tuple[str, ...]
) -> list[Mount]:
    """Outer folders first, so that the most particular rule for a path is the one that holds."""
    real = workspace.resolve()
    user = Path(environment.get("HOME", "/"))
    mounts = [Mount(Path("/proc"), ("--proc",)), Mount(Path("/dev"), ("--dev",))]
    private = {Path("/tmp"), Path("/var/tmp"), Path("/dev/shm"), user} - {Path("/"), Path()}
    mounts += [Mount(path, scratch) for path in sorted(private) if not path.is_relative_to(real)]
    mounts += [mount for mount in _system(machine.network) if not mount.path.is_relative_to(real)]
    mounts += [_read_only(GUEST_CODE, GUEST_PARENT / GUEST_CODE.name)]
    wanted = {Path(sys.base_prefix), Path(own_python()), *toolchains(environment, workspace, machine.network)}
    wanted = {path for path in wanted if not any(folder.is_relative_to(path) for folder in private)}
    mounts += _readable(wanted | set(map(Path, machine.read_paths)), [real, *map(Path, _SYSTEM)])
    for view in dict.fromkeys([real, workspace]):
        if view == real or not any(_shows(mount, view) for mount in mounts):
            mounts += [Mount(view, ("--bind", str(real))), *_git(real, view)]
    mounts += _masks(home.resolve(), mounts)
    sealed = [] if real == Path("/") else [Mount(Path("/"), ("--remount-ro",))]  # or a stray write would seem to work
    return sorted(mounts, key=lambda mount: len(mount.path.parts)) + sealed


def pins(workspace: Path) -> dict[str, int]:
    """A mount holds on to a file, not to its name, and git on the host replaces `.git/config` at each change.

    That frees its inode for the next replacement, so the guarded paths go by the time of their last change.
    """
    git = workspace / ".git"
    found = {str(git): 0}
    for path in (workspace, git, git / "config", git / "hooks"):
        with suppress(OSError):
            found[str(path)] = path.lstat().st_ctime_ns if path.parent == git else path.stat().st_ino
    return found


def _system(network: bool) -> Iterator[Mount]:
    for path in map(Path, _SYSTEM):
        if path.is_symlink():
            yield Mount(path, ("--symlink", os.readlink(path)))
        elif path.exists():
            yield _read_only(path)
    for pattern in _ETC + (_ETC_NETWORK if network else ()):
        yield from (_read_only(Path(path)) for path in sorted(glob.glob(f"/etc/{pattern}")))


def _readable(wanted: set[Path], shown: list[Path]) -> Iterator[Mount]:
    for path in sorted(wanted | {Path(os.path.realpath(path)) for path in wanted}):
        if os.path.exists(path) and not any(path.is_relative_to(folder) for folder in shown):
            shown.append(path)
            yield _read_only(path)


def _git(workspace: Path, view: Path) -> Iterator[Mount]:
    """Git on the host runs what the hooks and the config name. `.git` is a mount too, so that it cannot be swapped."""
    git = workspace / ".git"
    if git.is_symlink() or not git.exists():
        return
    with suppress(OSError):
        (git / "hooks").mkdir(exist_ok=True)
    guarded = [git / "hooks", git / "config"]
    if all(path.exists() and not path.is_symlink() for path in guarded):
        yield Mount(view / ".git", ("--bind", str(git)))
        yield from (_read_only(path, view / ".git" / path.name) for path in guarded)
    else:
        yield _read_only(git, view / ".git")


def _masks(home: Path, mounts: list[Mount]) -> list[Mount]:
    """Perdure's home holds every log and every worker's socket, so it is covered wherever it would show."""
    sources = [(mount.path, Path(os.path.realpath(mount.options[1]))) for mount in mounts if "bind" in mount.options[0]]
    homes = [home, home.parents[1]] if home.parent.name == "profiles" else [home]  # a profile lies in another home
    return [
        Mount(path / hidden.relative_to(source), ("--tmpfs",))
        for path, source in sources
        for hidden in homes
        if source in hidden.parents
    ]


def _shows(mount: Mount, path: Path) -> bool:
    return "--tmpfs" not in mount.options and path.is_relative_to(mount.path)


def _read_only(source: Path, path: Path | None = None) -> Mount:
    return Mount(path or source, ("--ro-bind-try", str(source)))
