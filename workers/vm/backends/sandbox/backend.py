"""Boots sandboxes."""

import asyncio
import os
import re
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from .....protocol.errors import PerdureError
from .....protocol.messages.calls import Invocation, Outcome
from .....protocol.paths import Home
from ... import hints
from ...connection import Connection
from ...guest.shell import SHELL
from .. import environment
from ..base import GUEST_CODE, MachineDriver, Program, Spec, guest_argv, own_python
from . import mounts

PROBE_S = 20.0
REPROBE_S = 30.0  # so that installing bubblewrap needs no restart
STAND_IN = 1000  # the id that root has inside
CODE = GUEST_CODE.parents[2]

_ISOLATION = ("--unshare-all", "--unshare-user", "--cap-drop", "ALL")
_INSTALL = "Install it with `sudo apt install bubblewrap` (or dnf, pacman)"
_OR_HOST = 'or set machine.backend = "host" to run with no sandbox.'


class Sandbox(MachineDriver):
    def __init__(self, home: Home) -> None:
        super().__init__(home)
        self._program, self._usage = "", ""  # of a bubblewrap that has worked
        self._refusal: tuple[float, PerdureError] | None = None
        self._probing = asyncio.Lock()

    async def check(self) -> None:
        async with self._probing:
            if self._refusal and time.monotonic() < self._refusal[0]:
                raise PerdureError.of(self._refusal[1].problem)
            try:
                if not self._program:
                    self._program, self._usage = await asyncio.to_thread(_probe)
            except PerdureError as error:
                self._refusal = time.monotonic() + REPROBE_S, error
                raise
            except (OSError, subprocess.TimeoutExpired) as error:
                raise PerdureError(
                    "machine_failed", f"bubblewrap could not be tried: {error}.", "Try again."
                ) from error

    async def boot(self, spec: Spec, snapshot: str = "") -> None:
        # With no `--die-with-parent`, the sandbox outlives this worker.
        argv, variables = await asyncio.to_thread(self._bubblewrap, spec)
        with self.listen(spec) as listener:
            guest = guest_argv(own_python(), mounts.GUEST_PARENT, "socket", str(listener.fileno()))
            self.start(spec, Program([*argv, "--new-session", "--", *guest], variables), listener.fileno())

    def shell(self, spec: Spec) -> Program:
        """A second sandbox built to the same plan: it shares the workspace, not /tmp or the processes."""
        argv, variables = self._bubblewrap(spec)
        inside = ["--chdir", os.path.realpath(spec.owner.workspace), "--die-with-parent", "--new-session"]
        return Program(
            [*argv, *inside, "--", *guest_argv(own_python(), mounts.GUEST_PARENT, "shell", SHELL)], variables
        )

    def ask(self, spec: Spec, call: Invocation) -> str:
        workspace = Path(os.path.realpath(spec.owner.workspace))
        precious = {
            "your home folder": Path.home(),
            "Perdure's home": self.home.root,
            "Perdure's code": CODE,
        }
        for name, path in precious.items():
            if Path(os.path.realpath(path)).is_relative_to(workspace):
                return f"The workspace contains {name}, so the sandbox does not protect it."
        return ""

    def pins(self, workspace: str) -> dict[str, int]:
        return mounts.pins(Path(workspace))

    def limits(self, spec: Spec) -> dict[str, int]:
        # RLIMIT_AS would count the address space that Node, Go and Java reserve and never use.
        limits = {"RLIMIT_DATA": spec.settings.memory_mb * 2**20, "RLIMIT_CORE": 0}
        kernel = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
        if kernel >= (5, 14):  # before that, all of the user's processes on the host would count
            limits["RLIMIT_NPROC"] = spec.settings.processes
        return limits

    async def after(self, spec: Spec, guest: Connection, call: Invocation, outcome: Outcome) -> Outcome:
        # By name alone: looking for the path on the host would tell the model what exists there.
        shown = (spec.owner.workspace, "/usr/", "/bin/", "/lib", "/proc/", "/dev/", *spec.settings.read_paths)
        hidden = any(not path.startswith(shown) for path in hints.missed_paths(outcome.text))
        return hints.explained(spec, call, outcome, hidden)

    def _bubblewrap(self, spec: Spec) -> Program:
        variables = environment.allowed(spec.settings.env) | {"TMPDIR": "/tmp"}
        size = ("--size", str(spec.settings.memory_mb * 2**20)) if "--size" in self._usage else ()
        plan = mounts.plan(Path(spec.owner.workspace), self.home.root, spec.settings, variables, (*size, "--tmpfs"))
        argv = [self._program, *_isolation(self._usage), *(["--share-net"] if spec.settings.network else [])]
        argv += self._identity(spec, variables)
        for mount in plan:
            argv += [*mount.options, str(mount.path)]
        return Program(argv, variables)

    def _identity(self, spec: Spec, variables: dict[str, str]) -> list[str]:
        """One user and one group exist inside, so no others are named, and the user is never root.

        Programs that see root or a `tty` group try to change owners, fail, and exit: tar and xterm do.
        """
        uid = os.getuid() or STAND_IN
        gid = os.getgid() or STAND_IN
        name = variables.get("USER") or "user"
        options = ["--uid", str(uid), "--gid", str(gid)]
        entries = {
            "passwd": f"{name}:x:{uid}:{gid}::{variables.get('HOME', '/tmp')}:{SHELL}",
            "group": f"{name}:x:{gid}:",
            "gitconfig": _git_author(variables),
        }
        for table, entry in entries.items():
            (path := self.folder / f"{spec.epoch}.{table}").write_bytes(os.fsencode(entry + "\n"))
            options += ["--ro-bind", str(path), f"/etc/{table}"]
        return options


def _git_author(variables: dict[str, str]) -> str:
    """Git refuses to commit without a name. The rest of the user's config stays out, since it can hold tokens."""
    lines = ["[user]"]
    with suppress(OSError, subprocess.TimeoutExpired):
        said = _output("git", "-C", "/", "config", "--get-regexp", r"^user\.(name|email)$", **variables).stdout
        for key, value in re.findall(r"^user\.(name|email) (.*)", said, re.MULTILINE):
            lines.append('{} = "{}"'.format(key, re.sub(r'["\\]', r"\\\g<0>", value)))
    return "\n".join(lines)


def _isolation(usage: str) -> list[str]:
    return [*_ISOLATION, *(["--disable-userns"] if "--disable-userns" in usage else [])]


def _probe() -> tuple[str, str]:
    """That bubblewrap is installed does not mean that the kernel lets it work."""
    if not (program := shutil.which("bwrap")):
        problem = "The sandbox needs bubblewrap, and `bwrap` is not on PATH."
        raise PerdureError("machine_unavailable", problem, f"{_INSTALL}, {_OR_HOST}")
    usage = _output(program, "--help").stdout
    trial = _output(
        program, *_isolation(usage), "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", SHELL, "-c", ":"
    )
    if trial.returncode < 0:
        raise OSError(f"it was killed by signal {-trial.returncode}")
    if trial.returncode:
        hint = "Allow user namespaces (on Ubuntu 24.04, load the AppArmor profile bwrap-userns-restrict)"
        problem = f"bubblewrap does not work here: {trial.stderr.strip()[-300:]}"
        raise PerdureError("machine_unavailable", problem, f"{hint}, {_OR_HOST}")
    return program, usage


def _output(*argv: str, **env: str) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(
        argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=PROBE_S
    )
