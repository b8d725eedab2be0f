"""Requests to the vm worker.

A call takes three steps. `Prepare` has no effect but to get a machine ready. The loop then syncs a `dispatch` record
with the epoch that it was told, and sends `Execute`, as often as it must. `Release` follows the `result` record.
"""

from typing import Literal

from msgspec import Struct

from ..session.records import Diff, Login, Tool
from ..settings import Backend, Server
from ..wire.frames import Message
from .calls import Invocation


class Owner(Struct, frozen=True):
    """The session that a machine and a set of MCP servers belong to. A child session's calls name its parent."""

    session: str
    uid: str
    workspace: str
    chat: str = ""


class Prepare(Message, frozen=True):
    """-> Prepared, or a Failure that becomes the call's result"""

    owner: Owner
    call: Invocation
    backend: Backend  # only "auto" may fall back


class Prepared(Message, frozen=True):
    epoch: str  # of the machine; for `fetch`, of the proxy; for an MCP tool, of the MCP host
    backend: Backend | None  # never "auto"; None for a call that needs no machine
    screen: bool = False
    ask: str = ""  # why the approval mode "auto" asks about this call; "" if it does not
    notice: str = ""  # for the user, shown at most once a turn
    is_confined: bool = False  # it reaches only the hosts that are allowed
    login: Login | None = None  # that the call needs first


class Preview(Message, frozen=True):
    """What a call that was prepared would do to its file. Nothing is changed. -> Previewed"""

    owner: Owner
    call: Invocation


class Previewed(Message, frozen=True):
    diff: Diff | None = None
    note: str = ""  # what the diff does not say, or why there is none
    digest: str = ""  # of the file as it is


class Execute(Message, frozen=True):
    """Run the call unless it has been started, and wait for it. -> Output as it comes, then Outcome

    In any other epoch, the outcome is "unknown". Abandoning this request does not stop the call.
    """

    owner: Owner
    call: Invocation
    epoch: str


class Interrupt(Message, frozen=True):
    """Stop the call, and see that it never starts if it has not. -> Outcome: its own if it had finished"""

    owner: Owner
    call: Invocation
    epoch: str


class Release(Message, frozen=True):
    """A hint: the session's log has moved on, and holds the result of `call`, if that is given. -> Ok

    It follows every result and every ending of a turn in a session that has made a call.
    """

    owner: Owner
    session: str
    call: str = ""


class Dismiss(Message, frozen=True):
    """A hint: no further turn is expected, so stop the machine now, unless it is in use. -> Ok"""

    owner: Owner


class Retire(Message, frozen=True):
    """A hint: the session was deleted, so its machine, jobs, snapshots and MCP servers can go. -> Ok"""

    owner: Owner


class KeepServers(Message, frozen=True):
    """Replace the session's own MCP servers. -> Ok once their settings are on disk"""

    owner: Owner
    servers: dict[str, Server]


class ListTools(Message, frozen=True):
    """The tools of the session's own MCP servers and of those in the settings. -> ToolList"""

    owner: Owner
    offered: list[Tool] = []  # so far; a server that is down keeps its part of them, and the prompt its prefix


class ToolList(Message, frozen=True):
    tools: list[Tool]  # sorted by name
    notices: list[str] = []  # why a server or a tool is missing
    instructions: dict[str, str] = {}  # of each server that has some, by the prefix of its tools
    unlisted: list[str] = []  # the prefixes of the servers that could not be asked
    logins: list[Login] = []  # of those among them whose login has expired

    def joined(self, other: "ToolList") -> "ToolList":
        return ToolList(
            self.tools + other.tools,
            self.notices + other.notices,
            self.instructions | other.instructions,
            self.unlisted + other.unlisted,
            self.logins + other.logins,
        )


class AwaitLogin(Message, frozen=True):
    """-> Ok, once there is a new login, or the server takes the old one after all, or no longer needs one"""

    owner: Owner
    login: Login


class TryServer(Message, frozen=True):
    """Have a server of the settings list its tools now, whatever happened before. -> ServerTried"""

    name: str
    restart: bool = False


class ServerTried(Message, frozen=True):
    server: str
    tools: list[Tool]
    instructions: str
    notices: list[str]
    seconds: float


class SurveyServers(Message, frozen=True):
    """How the servers of the settings are doing. None is started. -> ServerStates"""


class ServerState(Struct, frozen=True):
    state: Literal["running", "stopped", "failing", "needs login", "disabled"]
    tools: int | None = None  # None until it has listed them
    problem: str = ""


class ServerStates(Message, frozen=True):
    servers: dict[str, ServerState]  # by name; one that is missing is stopped
