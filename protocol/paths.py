"""Where things are in a home, and the names that may become paths."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from .errors import PerdureError, unwritable_home

WORKERS = ("loop", "memory", "vm", "transport")

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,63}")
_SOCKET_PATH_BYTES = 100  # the kernel's limit is 107
_folder_fds: dict[Path, int] = {}


def is_name(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def check_name(name: str, what: str = "session id") -> str:
    if not is_name(name):
        raise PerdureError(
            "invalid_request",
            f"{name[:80]!r} is not a valid {what}.",
            "Use 1 to 64 letters, digits, '_' or '-', not starting with '-'.",
        )
    return name


def new_key() -> str:
    """A key for a request that changes state. Its first sender makes it; every resend carries the same one."""
    return os.urandom(12).hex()


def new_session_id() -> str:
    return f"ses_{os.urandom(8).hex()}"


def socket_address(path: Path) -> str:
    """A name for `path` that fits a Unix socket address, however deep the folder. Valid in this process only."""
    if len(os.fsencode(path)) <= _SOCKET_PATH_BYTES:
        return str(path)
    if path.parent not in _folder_fds:
        _folder_fds[path.parent] = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
    return f"/proc/self/fd/{_folder_fds[path.parent]}/{path.name}"


class Home:
    """One stack's folder. Nothing here touches the disk but `find` and `create`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.config = root / "config.toml"
        self.sessions = root / "sessions"
        self.open_turns = self.sessions / ".open"
        self.staging = self.sessions / ".staging"
        self.spent = self.sessions / ".spent"
        self.untold = self.sessions / ".untold"
        self.failures = self.sessions / ".failed"
        self.memory = root / "memory"
        self.machines = root / "machines"
        self.jobs = self.machines / "jobs"
        self.running_jobs = self.jobs / ".running"
        self.routines = root / "routines"
        self.routine_logs = self.routines / ".runs"
        self.routines_due = self.routines / ".due"  # there while any routine needs a stack
        self.channels = root / "channels"
        self.channel_logs = self.channels / ".logs"
        self.logins = root / "logins"
        self.logs = root / "logs"
        self.run = root / "run"

    @classmethod
    def find(cls, environ: Mapping[str, str], profile: str | None = None, *, must_exist: bool = True) -> "Home":
        root = Path(os.path.abspath(os.path.expanduser(environ.get("PERDURE_HOME") or "~/.perdure")))
        if profile is None:
            return cls(root)
        home = cls(root / "profiles" / check_name(profile, "profile name"))
        if must_exist and not home.root.is_dir():
            hint = f"Create it with `perdure --profile {profile} init`."
            raise PerdureError("no_such_profile", f"There is no profile {profile!r} in {root}.", hint)
        return home

    def create(self) -> None:
        try:
            for folder in (self.root, self.sessions, self.memory, self.machines, self.logs, self.run):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise unwritable_home(error.filename, error) from error

    @property
    def profile(self) -> str:
        """Its name, if it is one."""
        return self.root.name if self.root.parent.name == "profiles" else ""

    def session(self, session: str) -> Path:
        return self.sessions / check_name(session)

    def socket(self, role: str) -> Path:
        return self.run / f"{role}.sock"

    def lock(self, role: str) -> Path:
        return self.run / f"{role}.lock"


def current_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise PerdureError("invalid_request", "The current folder no longer exists.", "Change to another.") from None
