"""The MCP servers of the settings, as a person is shown them."""

import shlex

from msgspec import Struct

from ..errors import PerdureError
from ..logins import store as logins
from ..messages.vm import ServerState
from ..paths import Home
from ..settings import Server, Settings
from ..settings.redact import conceal, conceal_arguments


class ServerInfo(Struct, frozen=True):
    name: str
    address: str  # its command or URL as it was written, less any secret
    state: str  # as in `ServerState`
    tools: int | None
    has_login: bool
    problem: str


def describe_servers(home: Home, settings: Settings, running: dict[str, ServerState]) -> list[ServerInfo]:
    """`running` is what a stack that is up says of them."""
    found = []
    for name, server in sorted(settings.mcp.items()):
        state = running.get(name) or _at_rest(server)
        has_login = server.takes_login and bool(logins.stamp(home, server.url))
        found.append(ServerInfo(name, _address(server), state.state, state.tools, has_login, state.problem))
    return found


def require_server(settings: Settings, name: str) -> None:
    if (server := settings.mcp.get(name)) is None:
        hint = f"There are: {', '.join(settings.mcp)}." if settings.mcp else "`perdure mcp add` adds one."
        raise PerdureError("no_such_server", f"There is no MCP server {name[:80]!r} in the settings.", hint)
    if server.disabled and not server.filled.problem:
        raise PerdureError("no_such_server", f"The MCP server {name!r} is disabled.", "Remove that line of its table.")


def _at_rest(server: Server) -> ServerState:
    if server.filled.problem:
        return ServerState("failing", problem=server.filled.problem.message)
    return ServerState("disabled" if server.disabled else "stopped")


def _address(server: Server) -> str:
    written = server.filled.written
    if server.url:
        return conceal(written.get("url", server.url))
    words = [written.get("command", server.command), *written.get("args", server.args)]
    return shlex.join(conceal_arguments(words))
