"""Where an archive goes: a name that holds a whole backup or none."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from ....protocol.errors import PerdureError
from ....protocol.paths import Home
from ....protocol.store.disk import LocalDisk


def dated_path(folder: Path, label: str) -> Path:
    """Names of one label sort by age."""
    return folder / f"{label}-{datetime.now(UTC).strftime('%Y%m%dT%H%M%S.%f')[:-3]}Z.tar.gz"


def drop_older(newest: Path, label: str, keep: int) -> list[Path]:
    """Remove all but `keep` of the archives that `dated_path` named so. `newest` stays, whatever the clock said."""
    dated = re.compile(re.escape(label) + r"-\d{8}T\d{6}\.\d{3}Z\.tar\.gz")
    others = [path for path in newest.parent.iterdir() if dated.fullmatch(path.name) and path != newest]
    oldest = sorted(others, reverse=True)[keep - 1 :]
    for path in oldest:
        path.unlink(missing_ok=True)
    return oldest


@contextmanager
def whole_file(path: Path, home: Home, *, replace: bool) -> Iterator[BinaryIO]:
    """A 0600 file that gets its name once it is complete and synced."""
    path = Path(os.path.realpath(path))
    if path.is_relative_to(os.path.realpath(home.root)):
        raise PerdureError("invalid_request", f"{path} is inside the home.", "Name a place outside it.")
    if path.exists() and not path.is_file():
        raise PerdureError("invalid_request", f"{path} is not a regular file.", "To write to a pipe, name `-`.")
    if path.exists() and not replace:
        raise PerdureError("invalid_request", f"{path} already exists.", "Choose another name, or add --force.")
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    fd, draft = tempfile.mkstemp(prefix=".perdure-backup-", suffix=".partial", dir=path.parent)
    try:
        with open(fd, "wb") as file:
            yield file
            file.flush()
            os.fsync(fd)
        os.rename(draft, path)
        LocalDisk().sync_folder(path.parent)
    finally:
        with suppress(OSError):
            os.unlink(draft)
