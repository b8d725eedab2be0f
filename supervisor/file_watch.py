"""Tells the supervisor, by a line on a pipe, that config.toml or Perdure's own source has changed."""

import os
import threading
from collections.abc import Callable
from pathlib import Path

from ..protocol.paths import Home

CONFIG = b"config"
SOURCE = b"source"
BLIND = b"blind"
SOURCE_FOLDERS = ("protocol", "workers")  # what a restart of the workers loads again


def watch(home: Home, *, source: bool) -> int:
    """Returns the pipe's reading end."""
    changes, report = os.pipe()
    # The folder and not the file, since editors save by renaming; and the real file's, if config.toml is a link.
    files = {home.config, home.config.resolve()}
    _start({file.parent for file in files}, lambda path: Path(path) in files, CONFIG, report, recursive=False)
    if source:
        root = Path(__file__).resolve().parent.parent
        _start({root / name for name in SOURCE_FOLDERS}, lambda path: path.endswith(".py"), SOURCE, report)
    return changes


def _start(folders: set[Path], wanted: Callable[[str], bool], what: bytes, report: int, recursive: bool = True) -> None:
    def run() -> None:
        import watchfiles  # here, so that the stack's start does not wait for it

        os.write(report, CONFIG + b"\n")  # it may have changed during that import
        try:
            for _ in watchfiles.watch(
                *folders, watch_filter=lambda _, path: wanted(path), recursive=recursive, step=200, rust_timeout=0
            ):
                os.write(report, what + b"\n")
        except (OSError, RuntimeError):
            os.write(report, BLIND + b"\n")

    threading.Thread(target=run, name=f"watch {what.decode()}", daemon=True).start()
