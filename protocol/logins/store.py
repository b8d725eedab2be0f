"""Logins on disk: for each server's URL, one file that only its owner can read.

Anyone may read at any time, since a file is replaced whole. Whoever writes holds the lock.
"""

import asyncio
import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from ..errors import PerdureError
from ..paths import Home
from ..store.disk import File, LocalDisk, write_whole

LOCK_WAIT_S = 40.0  # longer than a refresh can take
LOCK_POLL_S = 0.02

_disk = LocalDisk()


class Login(msgspec.Struct, frozen=True):
    stamp: str  # new with each login, and kept by a refresh
    tokens: dict[str, Any]  # the `mcp` package's `Tokens`, which name their expiry, their client and their issuer
    secrets: tuple[str, ...] = ()  # newest first, with some earlier ones, which a long call may still quote
    wanted_scopes: tuple[str, ...] = ()  # what the server has found lacking, for the next login to ask for


def stamp(home: Home, url: str) -> str:
    """Empty if there is no login that can be read."""
    with suppress(PerdureError):
        if login := load(home, url):
            return login.stamp
    return ""


def secrets(home: Home, url: str) -> list[str]:
    with suppress(PerdureError):
        if login := load(home, url):
            return list(login.secrets)
    return []


def all_secrets(home: Home) -> set[str]:
    """Of every login, also one to a server that the settings do not name."""
    found: set[str] = set()
    for path in home.logins.glob("*.json"):
        with suppress(PerdureError):
            if login := _read(path):
                found.update(login.secrets)
    return found


def load(home: Home, url: str) -> Login | None:
    """A damaged file counts as no login, since a new login is the remedy for both."""
    return _read(path_of(home, url))


def save(home: Home, url: str, login: Login) -> None:
    path = path_of(home, url)
    try:
        _disk.make_folder(home.logins)
        _disk.sync_folder(home.root)
        write_whole(_disk, path, msgspec.json.encode(login))
    except OSError as error:
        raise _failed("write", path, error) from error


def remove(home: Home, url: str) -> None:
    path = path_of(home, url)
    try:
        _disk.remove(path)
        _disk.sync_folder(home.logins)
    except OSError as error:
        raise _failed("remove", path, error) from error


async def lock(home: Home, url: str, *, wait_s: float = LOCK_WAIT_S) -> File:
    """Held until it is closed, against this process too: the lock of `protocol.locks` would let a second task in."""
    path = home.lock(f"login-{path_of(home, url).stem}")
    for _ in range(1 + int(wait_s / LOCK_POLL_S)):
        try:
            _disk.make_folder(home.run)
            return _disk.open(path)
        except BlockingIOError:
            await asyncio.sleep(LOCK_POLL_S)
        except OSError as error:
            raise _failed("lock", path, error) from error
    raise PerdureError("busy", f"Another process has been renewing this login for {wait_s:g} s.", "Try again.")


def path_of(home: Home, url: str) -> Path:
    """A hash, since a URL can be long and can hold a key."""
    return home.logins / f"{hashlib.sha256(url.encode()).hexdigest()[:32]}.json"


def _read(path: Path) -> Login | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Login)
    except (FileNotFoundError, ValueError, RecursionError):
        return None
    except OSError as error:
        raise _failed("read", path, error) from error


def _failed(verb: str, path: Path, error: OSError) -> PerdureError:
    message = f"Could not {verb} {path}: {error.strerror or error}."
    return PerdureError("storage", message, "Check its permissions, and that the disk has room.")
