"""A real stack in a temporary home, which leaves no process and no file however its user ends."""

import os
import shutil
import signal
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from ...protocol.paths import Home
from ...protocol.settings.schema import variable
from .stack import ManagedStack

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
IDLE_S = 5  # so that it leaves by itself if its user is killed


@contextmanager
def throwaway_stack(purpose: str, tables: Mapping[str, Mapping[str, Any]]) -> Iterator[ManagedStack]:
    """`tables` holds all of its settings, by table and key. The folder above its home is thrown away too."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    root = Path(tempfile.mkdtemp(prefix=f"perdure-{purpose}-"))
    stack = ManagedStack(Home(root / "home"), _environment({"supervisor": {"idle_s": IDLE_S}, **tables}))
    try:
        with _uninterrupted():  # a supervisor that has not yet taken its lock could not be found and stopped
            stack.connect()
        yield stack
    finally:
        with _uninterrupted():
            stack.down()
            shutil.rmtree(root)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C until the block ends. A signal mask would do it too, but children inherit that."""
    caught: list[int] = []
    handlers = [signal.signal(number, lambda number, frame: caught.append(number)) for number in STOP_SIGNALS]
    try:
        yield
    finally:
        for number, handler in zip(STOP_SIGNALS, handlers, strict=True):
            signal.signal(number, handler)
    if caught:
        raise KeyboardInterrupt


def _environment(tables: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """Variables and not a config.toml, so that no key goes to disk."""
    environ = {name: value for name, value in os.environ.items() if not name.startswith("PERDURE_")}
    for table, values in tables.items():
        for key, value in values.items():
            if value not in (None, "", ()):
                text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
                environ[variable(f"{table}.{key}")] = text
    return environ
