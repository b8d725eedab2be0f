"""What calls and jobs need of a machine. The simulation has machines of its own behind this."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from ...protocol.errors import PerdureError
from ...protocol.messages.calls import Invocation, Outcome, Output
from ...protocol.messages.vm import Owner, Prepared, Previewed
from ...protocol.settings import Backend

OnOutput = Callable[[Output], object]


class Ending(NamedTuple):
    stopped: bool
    words: str
    exit_code: int | None


class Progress(NamedTuple):
    output: Output
    version: int
    ending: Ending | None  # once there will be no more


class Lost(Exception):
    """A guest is dead, frozen or talks nonsense. The message completes "its machine ..."."""


class Machine(Protocol):
    """One guest, from its boot or restore to its end. What waits for it may raise Lost."""

    jobs: set[str]  # the calls whose jobs are running, and keep it from being stopped

    @property
    def epoch(self) -> str: ...
    def prepare(self, call: Invocation, backend: Backend) -> Prepared: ...
    async def preview(self, call: Invocation) -> Previewed: ...
    async def execute(self, call: Invocation, on_output: OnOutput) -> Outcome: ...
    async def interrupt(self, call: Invocation) -> Outcome: ...
    def release(self, session: str, call: str) -> None: ...
    async def stop_job(self, call: str) -> None: ...
    def job_ended(self, call: str) -> None: ...

    async def watch(self, call: str, line: int, version: int) -> Progress | None:
        """A command's output from `line` on, once it is of another version. None if the guest knows no such one."""

    async def save_output(self, call: str) -> str:
        """The path, in the machine, of a file with a job's output. "" if there can be none."""

    async def synchronise(self) -> list[str]:
        """Bring what was done outside any call into the workspace."""


class Machines(Protocol):
    async def provide(self, owner: Owner, backend: Backend, terminal: dict[str, str]) -> Machine:
        """The owner's machine, given these variables. If it has none, one is booted, in an epoch never used before."""

    async def find(self, owner: Owner) -> Machine | None:
        """The owner's machine if it lives, also one that an earlier vm worker booted."""

    async def discard(self, owner: Owner, epoch: str, why: str) -> None:
        """End the machine of that epoch and all that runs in it."""


def missing_workspace(owner: Owner) -> PerdureError:
    hint = f"Create it again, or if it has moved, run `perdure sessions move {owner.session} FOLDER`."
    return PerdureError("no_workspace", f"The workspace {owner.workspace} no longer exists.", hint)
