"""The checks that need only the disk: who may read and write the home, its free space, and its logs."""

import os
import shlex
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ....protocol.errors import PerdureError
from ....protocol.paths import Home
from ....protocol.settings import Settings, config
from ....protocol.store import process_log
from ....protocol.store.reader import session_ids
from ....protocol.store.verify import verify
from .findings import Finding, Verdict

MIN_FREE_BYTES = 100 * 10**6
LOW_FREE_BYTES = 10**9
VERIFY_S = 10.0
MAX_NAMED = 5  # damaged sessions
RECENT_LINES = 5000
RECENT_S = 24 * 3600


def permissions(home: Home, settings: Settings | None) -> list[Finding]:
    folders = (home.root, home.sessions, home.memory, home.machines, home.logs, home.run)
    found = [*_unusable(_nearest(home.root)), *(fault for folder in folders[1:] for fault in _unusable(folder))]
    for folder in folders:
        found += _exposed(folder, 0o022, "failed", "can be changed by other users") or _exposed(folder, 0o055)
    for path in (home.config, home.routines):
        found += _exposed(path, 0o002, "failed", "can be changed by other users")
    if settings and _holds_secret(home):
        found += _exposed(home.config, 0o044, "failed", "holds a secret and can be read by other users")
    key_files = [model.api_key_file for model in (settings.model, *settings.models.values())] if settings else []
    key_files += [secret.file for secret in settings.secrets.values()] if settings else []
    key_files += [channel.token_file for channel in settings.channels.values()] if settings else []
    own = [home.root / "http.token", *home.routines.glob("*.secret"), *home.logins.glob("*.json")]
    for path in dict.fromkeys([*own, *map(Path, filter(None, key_files))]):
        found += _exposed(path, 0o044)
    well = "Only you can use the home and its keys." if os.path.exists(home.root) else "The home can be created."
    return found or [Finding("permissions", "ok", well)]


def disk(home: Home) -> Finding:
    """Free space alone would miss a quota, a read-only mount and a want of inodes, so a write is tried too."""
    folder = _nearest(home.root)
    remedy = "Free some space (see `perdure sessions prune --help`), or set PERDURE_HOME to a folder on another disk."
    try:
        free = shutil.disk_usage(folder).free
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(bytes(4096))
            os.fsync(file.fileno())
    except (PermissionError, NotADirectoryError):
        return Finding("disk", "skipped", f"{folder} must be a folder that you can write first.")
    except OSError as error:
        return Finding("disk", "failed", f"Could not write and sync a file in {folder}: {error.strerror}.", remedy)
    if free < LOW_FREE_BYTES:
        message = f"Only {free / 1e6:.0f} MB are free in {folder}. A turn stops when its log cannot be written."
        return Finding("disk", "failed" if free < MIN_FREE_BYTES else "warning", message, remedy)
    return Finding("disk", "ok", f"{free / 1e9:,.1f} GB free, and a write was synced.")


def logs(home: Home) -> Iterator[Finding]:
    try:
        yield _session_logs(home)
        yield from _recent_errors(home)
    except OSError as error:
        yield Finding("logs", "failed", f"Could not read {error.filename}: {error.strerror}.", "Make it readable.")


def _session_logs(home: Home) -> Finding:
    sessions = sorted(session_ids(home), key=lambda session: -_changed(home.session(session)))
    deadline = time.monotonic() + VERIFY_S
    checked = 0
    damaged = []
    while checked < len(sessions) and time.monotonic() < deadline:
        if _is_damaged(home, sessions[checked]):
            damaged.append(sessions[checked])
        checked += 1
    if damaged:
        named = ", ".join(damaged[:MAX_NAMED]) + (", ..." if len(damaged) > MAX_NAMED else "")
        remedy = "`perdure sessions verify` shows each fault, where it is and what to do about it."
        return Finding("logs", "failed", f"Damage in {len(damaged)} of {checked:,} session logs: {named}.", remedy)
    rest = f" `perdure sessions verify` reads all {len(sessions):,}." if checked < len(sessions) else ""
    return Finding("logs", "ok", f"Session logs read: {checked:,}, none damaged.{rest}")


def _is_damaged(home: Home, session: str) -> bool:
    try:
        return bool(verify(home, session))
    except PerdureError:  # deleted meanwhile, unless its folder has lost its segments
        return any(home.session(session).glob("*"))


def _recent_errors(home: Home) -> Iterator[Finding]:
    lines = process_log.read(home, last=RECENT_LINES)
    errors = list(filter(process_log.Filter(level="error", since=time.time() - RECENT_S), lines))
    if errors:
        words = errors[-1].text.strip().rpartition("\n")[2][:200]
        message = f"Errors in the last 24 hours: {len(errors)}. The latest, from {errors[-1].worker}: {words}"
        yield Finding("logs", "warning", message, f"See `perdure logs {errors[-1].worker}`.")


def _unusable(folder: Path) -> list[Finding]:
    if not os.path.lexists(folder) or (os.path.isdir(folder) and os.access(folder, os.R_OK | os.W_OK | os.X_OK)):
        return []
    remedy = "Make it a folder of your own, or set PERDURE_HOME to one."
    return [Finding("permissions", "failed", f"{folder} is not a folder that you can read and write.", remedy)]


def _exposed(path: Path, bits: int, status: Verdict = "warning", how: str = "is open to other users") -> list[Finding]:
    with suppress(OSError):
        if (mode := path.stat().st_mode) & bits:
            remedy = f"chmod {700 if stat.S_ISDIR(mode) else 600} {shlex.quote(str(path))}"
            return [Finding("permissions", status, f"{path} {how} (mode {stat.S_IMODE(mode):o}).", remedy)]
    return []


def _holds_secret(home: Home) -> bool:
    try:
        return bool(config.written_secrets(config.load(home, {})))
    except PerdureError:  # the file is valid only with the environment
        return bool(config.written_secrets(config.load(home, os.environ)))


def _nearest(folder: Path) -> Path:
    """The folder, or else the one that it would be created in."""
    return next(path for path in (folder, *folder.parents) if os.path.lexists(path))


def _changed(folder: Path) -> float:
    try:
        return max((path.stat().st_mtime for path in folder.glob("*.jsonl")), default=0)
    except OSError:
        return 0
