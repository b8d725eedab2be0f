"""How the running stack was started, kept in `run/` so that a start after a crash is the same start.

Otherwise whichever client came first would change a running turn's model, or loosen its approval. A deliberate
stop removes the file, which is also how workers and connected clients tell one from a crash.
"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from ..paths import Home
from ..settings import config
from ..wire.control import Mode
from .disk import LocalDisk, write_whole


class Saved(msgspec.Struct, frozen=True):
    mode: Mode = "on_demand"
    variables: dict[str, str] | None = None  # the settings that came from the environment, secrets excepted
    secrets: list[str] = []  # the names of those
    stands_in: bool = False  # for a supervisor that crashed, and so gives way if whatever ran that one comes back

    def restore(self, environ: Mapping[str, str]) -> dict[str, str]:
        """`environ` with the saved settings in place of its own. Its secrets stay only where their URL does."""
        if self.variables is None:
            return dict(environ)
        own = config.variables(environ)
        restored = {name: value for name, value in environ.items() if name not in own} | self.variables
        for name in own.keys() & self.secrets:
            deciding = [name.replace("API_KEY", end) for end in ("BASE_URL", "PROVIDER")] if "API_KEY" in name else []
            if all(own.get(other, ("", False))[0] == self.variables.get(other, "") for other in deciding):
                restored[name] = environ[name]
        return restored


def _path(home: Home) -> Path:
    return home.run / "stack.json"


def save(home: Home, mode: Mode, environ: Mapping[str, str], *, stands_in: bool = False) -> None:
    found = config.variables(environ)
    plain = {name: value for name, (value, secret) in found.items() if not secret}
    secrets = {*(found.keys() - plain.keys()), *(earlier.secrets if (earlier := load(home)) else ())}
    try:
        write_whole(LocalDisk(), _path(home), msgspec.json.encode(Saved(mode, plain, sorted(secrets), stands_in)))
    except OSError:
        with suppress(OSError):  # a full disk often still takes an empty file
            _path(home).touch(0o600)


def load(home: Home) -> Saved | None:
    try:
        return msgspec.json.decode(_path(home).read_bytes(), type=Saved)
    except OSError:
        return None
    except ValueError:
        return Saved()


def to_replace(home: Home) -> Saved | None:
    """The start to repeat if the supervisor is lost: none after `perdure down`, or under a service manager."""
    saved = load(home)
    return saved if saved and saved.mode != "service" else None


def forget(home: Home) -> None:
    with suppress(OSError):
        _path(home).unlink()
