"""Boots sandboxes, and keeps them up to date with the host between calls."""

import asyncio
import logging
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

from msgspec.structs import replace

from .....protocol.errors import PerdureError
from .....protocol.messages.calls import Invocation, Outcome
from .....protocol.paths import Home
from .....protocol.store import repository
from .....protocol.text import one_line, well_formed
from ... import hints
from ...connection import Connection
from ...guest.shell import SHELL
from .. import environment, ephemeral_writes
from ..base import GUEST_CODE, MachineDriver, Program, Spec, guest_argv, kill_marked, may_write, own_python
from . import files, guards, mounts
from .namespace import Namespace
from .remount import Rule
from .toolchains import toolchains
from .traps import Traps

PROBE_S = 20.0
REPROBE_S = 30.0  # so that installing bubblewrap needs no restart
CODE = GUEST_CODE.parents[2]

_ISOLATION = ("--unshare-all", "--unshare-user", "--cap-drop", "ALL")
_INSTALL = "Install it with `sudo apt install bubblewrap` (or dnf, pacman)"
_OR_HOST = 'or set machine.backend = "host" to run with no sandbox.'
_GIT_CONFIG_PLACES = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_NOSYSTEM")

log = logging.getLogger(__name__)


class Sandbox(MachineDriver):
    def __init__(self, home: Home) -> None:
        super().__init__(home)
        self._program, self._usage = "", ""  # of a bubblewrap that has worked
        self._refusal: tuple[float, PerdureError] | None = None
        self._probing = asyncio.Lock()
        self._guards: dict[str, dict[Path, Rule]] = {}  # by epoch, as they were planned at the turn's start
        self._terminals: dict[str, dict[str, str]] = {}  # by epoch, the last whose toolchains were all there
        self._traps: dict[str, Traps] = {}  # by epoch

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
        with (
            self.listen(spec) as listener,
            self.listen(spec, "proxy") as proxy,
            open(self._file(spec, "info"), "wb") as info,
        ):
            guest = guest_argv(own_python(), mounts.GUEST_PARENT, str(proxy.fileno()), "socket", str(listener.fileno()))
            argv += ["--info-fd", str(info.fileno()), "--new-session", "--", *guest]
            self.start(spec, Program(argv, variables), listener.fileno(), proxy.fileno(), info.fileno())

    def shell(self, spec: Spec) -> Program:
        """A second sandbox built to the same plan: it shares the workspace, not /tmp or the processes."""
        argv, variables = self._bubblewrap(replace(spec, pins=self.pins(spec.owner.workspace)))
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
        if (workspace / ".git").is_symlink() and may_write(call):
            return "The workspace's .git is a link, which the sandbox cannot keep from being led elsewhere."
        return ""

    def pins(self, workspace: str) -> dict[str, int]:
        return {str(path): guards.inode_of(path) for path in mounts.writable(workspace, self.home)}

    def environment(self, spec: Spec) -> dict[str, str]:
        """Git reads the copy of the user's config, wherever the config itself is and wherever git was built."""
        variables = super().environment(spec)
        kept = {name: value for name, value in variables.items() if name not in _GIT_CONFIG_PLACES}
        return kept | {"TMPDIR": "/tmp", "GIT_CONFIG_SYSTEM": str(mounts.FILES / "gitconfig")}

    async def refresh(self, spec: Spec, *, new_turn: bool) -> bool:
        """What has only appeared waits for the next turn: this one may have made it, and be setting it up."""
        try:
            known = not new_turn and self._terminals.get(spec.epoch) == spec.terminal
            complete = known or await asyncio.to_thread(self._survey, spec)
        except OSError as error:
            log.warning("A sandbox could not be kept up to date: %s", error, extra={"session": spec.owner.session})
            return False
        unmoved = os.path.realpath(spec.owner.workspace) in spec.pins
        return complete and unmoved and all(guards.inode_of(Path(path)) == inode for path, inode in spec.pins.items())

    async def greeted(self, spec: Spec, guest: Connection, booted: bool) -> None:
        """A job may be at work long before the next call."""
        if not booted:
            self._watch(spec, await asyncio.to_thread(self._plan_guards, spec))

    async def guard(self, spec: Spec) -> bool:
        self._watch(spec, self._guards.get(spec.epoch, {}))
        try:
            namespace = Namespace(self._file(spec, "info"))
            if lacking := namespace.lacking(self._guards.get(spec.epoch, {})):
                await asyncio.to_thread(namespace.guard, lacking)
        except OSError as error:
            log.warning("A sandbox's guards could not be renewed: %s", error, extra={"session": spec.owner.session})
            return False
        return True

    def limits(self, spec: Spec) -> dict[str, int]:
        # RLIMIT_AS would count the address space that Node, Go and Java reserve and never use.
        limits = {"RLIMIT_DATA": spec.settings.memory_mb * 2**20, "RLIMIT_CORE": 0}
        kernel = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
        if kernel >= (5, 14):  # before that, all of the user's processes on the host would count
            limits["RLIMIT_NPROC"] = spec.settings.processes
        return limits

    async def before(self, spec: Spec, guest: Connection, call: Invocation) -> None:
        """The call may have waited long for its permission, and git on the host has gone on meanwhile."""
        await self.guard(spec)
        await ephemeral_writes.watch(guest, call, list(spec.pins))
        if may_write(call) and (traps := self._traps.get(spec.epoch)):
            traps.before_call(call)

    async def after(self, spec: Spec, guest: Connection, call: Invocation, outcome: Outcome) -> Outcome:
        # By name alone: looking for the path on the host would tell the model what exists there.
        shown = (spec.owner.workspace, *spec.pins, "/usr/", "/bin/", "/lib", "/proc/", "/dev/")
        missed = hints.missed_paths(outcome.text)
        hidden = any(not path.startswith((*shown, *spec.settings.read_paths)) for path in missed)
        outcome = hints.explained(spec, call, outcome, hidden)
        if may_write(call) and (traps := self._traps.get(spec.epoch)):
            for note in map(well_formed, await traps.after_call(call)):
                log.warning("%s", note, extra={"session": call.session})
                outcome = hints.noted(outcome, [one_line(note)])
        return hints.noted(outcome, await ephemeral_writes.notes(guest, call, "in the sandbox's memory"))

    async def stop(self, spec: Spec) -> None:
        self._guards.pop(spec.epoch, None)
        self._terminals.pop(spec.epoch, None)
        try:
            await super().stop(spec)
        finally:
            if traps := self._traps.pop(spec.epoch, None):
                traps.close()

    def _watch(self, spec: Spec, planned: dict[Path, Rule]) -> None:
        def end() -> None:
            log.warning("A sandbox keeps making a commondir, and is ended.", extra={"session": spec.owner.session})
            asyncio.get_running_loop().run_in_executor(None, kill_marked, spec.epoch)

        traps = self._traps.setdefault(spec.epoch, Traps(list(map(Path, spec.pins)), end))
        found = repository.find(spec.owner.workspace) if planned else None
        traps.follow(found.top if found else None, planned)

    def _survey(self, spec: Spec) -> bool:
        """Write the sandbox's files and plan its guards anew. False if it lacks a mount."""
        namespace = Namespace(self._file(spec, "info"))
        variables = environment.allowed(spec.settings.env, spec.terminal)
        self._guards[spec.epoch] = self._plan_guards(spec)
        written = files.write(self._file(spec, "files"), spec, variables)
        needed = mounts.surroundings(spec.owner.workspace, self.home)
        # Toolchains take longer to find, and a program that the user installs is no reason to end the agent's servers.
        if self._terminals.get(spec.epoch) != spec.terminal:
            needed.update(toolchains(variables, Path(spec.owner.workspace), _downloads(spec)))
            needed.update(written.needed, written.copies)
        writable = self.pins(spec.owner.workspace).keys() <= spec.pins.keys()
        if complete := writable and all(map(namespace.has, mounts.showable(needed, variables))):
            self._terminals[spec.epoch] = spec.terminal
        return complete

    def _plan_guards(self, spec: Spec) -> dict[Path, Rule]:
        return guards.plan(list(map(Path, spec.pins)), mounts.shown_repository(Path(spec.owner.workspace), self.home))

    def _bubblewrap(self, spec: Spec) -> Program:
        workspace = Path(spec.owner.workspace)
        variables = environment.allowed(spec.settings.env, spec.terminal)
        written = files.write(self._file(spec, "files"), spec, variables)
        readable = mounts.surroundings(spec.owner.workspace, self.home) | written.needed
        readable.update(toolchains(variables, workspace, _downloads(spec)))
        contents = mounts.Contents(list(map(Path, spec.pins)), readable, written.copies, self._plan_guards(spec))
        self._guards.setdefault(spec.epoch, contents.guards)
        self._terminals.setdefault(spec.epoch, spec.terminal)
        size = ("--size", str(spec.settings.memory_mb * 2**20)) if "--size" in self._usage else ()
        argv = [self._program, *_isolation(self._usage), *(["--share-net"] if spec.settings.network else [])]
        argv += ["--uid", str(files.UID), "--gid", str(files.GID)]
        for mount in mounts.plan(workspace, self.home, spec.settings, variables, contents, (*size, "--tmpfs")):
            argv += [*mount.options, str(mount.path)]
        return Program(argv, self.environment(spec))

    def _file(self, spec: Spec, suffix: str) -> Path:
        return self.folder / f"{spec.epoch}.{suffix}"


def _downloads(spec: Spec) -> bool:
    return spec.settings.network or bool(spec.settings.allow_hosts)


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


def _output(*argv: str) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(
        argv, env={}, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=PROBE_S
    )
