"""Requests to the vm worker about a session's machine as a whole. The `perdure machine` commands send them."""

from msgspec import Struct

from ..settings import Backend
from ..wire.frames import Message


class MachineInfo(Struct, frozen=True):
    session: str
    backend: Backend
    epoch: str
    workspace: str
    since: float  # seconds since 1970
    idle_s: float
    busy: bool  # a call is running, or its result is not yet in the log
    screen: bool


class ListMachines(Message, frozen=True):
    """-> MachineList"""


class MachineList(Message, frozen=True):
    machines: list[MachineInfo]  # oldest first


class LookAtMachine(Message, frozen=True):
    """Take a screenshot, which is no call of the session's. -> Outcome"""

    session: str


class StopMachine(Message, frozen=True):
    """Stop the machine of that epoch, if it still runs. A call in progress ends as unknown. -> Ok"""

    session: str
    epoch: str


class SnapshotMachine(Message, frozen=True):
    """Save the running VM under a name, in place of any snapshot so named. -> Ok"""

    session: str
    name: str


class ListSnapshots(Message, frozen=True):
    """-> Notes, of their names"""

    session: str


class RestoreMachine(Message, frozen=True):
    """Start the session's VM afresh from a snapshot, in a new epoch. -> Ok"""

    session: str
    name: str


class EnterMachine(Message, frozen=True):
    """Boot the session's machine if need be. -> Entrance"""

    session: str


class Entrance(Message, frozen=True):
    """The program that gives an interactive shell in a machine. It is to be run in the workspace."""

    argv: list[str]
    environment: dict[str, str]
    workspace: str


class VisitMachine(Message, frozen=True):
    """The user is working in the machine: it is not idle, and a VM's files are to be copied both ways. -> Notes"""

    session: str


class Notes(Message, frozen=True):
    lines: list[str]
