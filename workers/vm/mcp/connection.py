"""One life of a server, spoken to through the official client. Whatever goes wrong leaves here as a PerdureError."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from importlib.metadata import version
from math import inf
from pathlib import Path
from typing import Any

import anyio
from mcp import ClientSession, types
from mcp.client.subscriptions import listen
from mcp.shared.dispatcher import CallOptions
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher

from ....protocol.errors import PerdureError
from ....protocol.logins import store as logins
from ....protocol.logins.oauth import LoginNeeded, RefreshFailed
from ....protocol.messages.calls import Outcome
from ....protocol.paths import Home
from ....protocol.settings import Server
from ....protocol.text import clip, one_line
from . import inputs, resources
from .catalog import MAX_TOOLS, Catalog, Checked, Entry
from .http import Http
from .masking import Mask
from .pacing import Paced
from .results import MAX_TEXT, outcome_of
from .server_output import ServerOutput
from .stdio import UNREADABLE, Stdio

MAX_PAGES = MAX_TOOLS
MAX_REASON = 1500
PROBE_S = 2.0
MAX_UNHEARD_S = 300.0  # for which the list of a server that tells of no change is trusted, whatever it says
NEEDS_LOGIN = "mcp_login"

_CLIENT = types.Implementation(name="perdure", version=version("perdure"))

# For `_Lenient`, which runs in the same task as its request.
_filling: ContextVar[Catalog] = ContextVar("filling")

# Its lines quote what servers send, unmasked and without limit. All that matters is reported from here.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).setLevel(logging.CRITICAL)


class _Unread(Exception):
    """Carries an answer past the client."""


class _Lenient(JSONRPCDispatcher[Any]):
    """The client refuses a whole answer for one odd tool, block or resource in it, so it is not shown those."""

    async def send_raw_request(
        self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None, **more: Any
    ) -> dict[str, Any]:
        result = await super().send_raw_request(method, params, opts, **more)
        if method == "tools/list" and isinstance(result.get("tools"), list):
            usable = await _filling.get().add_page(result["tools"])
            return {key: value for key, value in result.items() if value is not None} | {"tools": usable}
        if method == "tools/call" or method.startswith("resources/"):
            raise _Unread(result)
        return result


class Connection:
    """`run` holds the server for as long as it lives. The client's contexts must begin and end in that one task."""

    def __init__(self, name: str, settings: Server, folder: Path, home: Home) -> None:
        self.stale = True  # its tools should be listed
        self.is_suspect = False  # a call got no answer, and the next list is to show whether it still gives any
        self.fresh_until = inf  # by the monotonic clock, for a server that may not say when its tools change
        self._home = home
        self._name = name
        self._settings = settings
        self._mask = Mask(settings)
        self._output = ServerOutput(name, self._mask)
        self._transport = Http(settings, home) if settings.url else Stdio(settings, folder, self._output)
        self._session: ClientSession | None = None
        self._settled = asyncio.Event()
        self._ended = asyncio.Event()
        self._starting = anyio.CancelScope()
        self._failure = PerdureError("mcp_unavailable", "it was stopped")
        self._is_listening = False

    @property
    def alive(self) -> bool:
        return not self._transport.broken.is_set()

    async def run(self) -> None:
        try:
            async with self._transport.open() as (incoming, outgoing):
                session = ClientSession(
                    dispatcher=_Lenient(Paced(incoming), outgoing),
                    client_info=_CLIENT,
                    message_handler=self._told,
                    validate_tool_results=False,
                )
                async with session:
                    await self._serve(session)
        except Exception as error:
            self._failure = self._unavailable(error)
        finally:
            self._transport.broken.set()
            self._settled.set()
            self._ended.set()

    def stop(self) -> None:
        self._starting.cancel()
        self._transport.broken.set()

    async def ended(self) -> None:
        """Returns once none of its processes is left."""
        await self._ended.wait()

    async def list_tools(self, timeout_s: float, checked: Checked) -> Catalog:
        """The first time, this includes waiting for the server to start."""
        self.stale = self.is_suspect = False
        try:
            async with asyncio.timeout(timeout_s):
                await self._settled.wait()
                if (session := self._session) is None:
                    raise self._failure
                await self._learn_tokens()
                await self._read_pages(session, catalog := Catalog(self._name, self._mask, checked))
        except PerdureError:
            raise
        except TimeoutError:
            reason = self._explained(f"it did not answer within {timeout_s:g} s")
            raise PerdureError("mcp_unavailable", reason) from None
        except Exception as error:
            raise self._unavailable(error) from None
        catalog.add_instructions(session.instructions or "")
        if await self._has_resources(session):
            catalog.add_resource_tools()
        return catalog

    async def try_login(self) -> PerdureError | None:
        """Its refusal, by the cheapest request. Whatever else is wrong, the next request will meet it."""
        session = self._session
        try:
            async with asyncio.timeout(PROBE_S):
                if session and session.discover_result:
                    await session.send_discover(session.protocol_version or "")
                elif session:
                    await session.send_ping()
        except Exception as error:
            if isinstance(error, LoginNeeded):
                self.stale = True
                return self._unavailable(error)
        return None

    async def call(self, entry: Entry, arguments: dict[str, Any]) -> Outcome:
        """Raises only if the server certainly did not take the call. Cancelling this tells the server."""
        assert self._session is not None
        arguments = {entry.arguments.get(name, name): value for name, value in arguments.items()}
        try:
            async with asyncio.timeout(self._settings.call_s):
                result, notes = await inputs.complete(partial(_send, self._session, entry, arguments))
        except asyncio.CancelledError:
            self.is_suspect = True
            raise
        except SessionNotFoundError:
            self.stop()
            raise PerdureError("mcp_unavailable", f"The MCP server {self._name!r} has ended its session.") from None
        except Exception as error:
            await self._learn_tokens()
            return self._failed(error)
        await self._learn_tokens()
        return await asyncio.to_thread(outcome_of, result, self._mask, notes)

    async def _serve(self, session: ClientSession) -> None:
        try:
            with self._starting:
                await _greet(session)
                self._session = session
        except Exception as error:
            self._failure = self._unavailable(error)
        self._settled.set()
        if self._session is not None:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._listen, session)
                await self._transport.broken.wait()
                tasks.cancel_scope.cancel()

    async def _listen(self, session: ClientSession) -> None:
        """Since the protocol of 2026, a server tells of changes only when it is asked to."""
        if session.discover_result:
            with suppress(Exception):  # the list then lasts as long as the server says
                async with listen(session, tools_list_changed=True, resources_list_changed=True) as changes:
                    self._is_listening = bool(changes.honored.tools_list_changed)
                    async for _ in changes:
                        self.stale = True
            self._is_listening = False
            self.fresh_until = 0.0

    async def _learn_tokens(self) -> None:
        if self._settings.takes_login:
            tokens = await asyncio.to_thread(logins.secrets, self._home, self._settings.url)
            self._mask.learn(("token", token) for token in tokens)

    async def _has_resources(self, session: ClientSession) -> bool:
        """Libraries announce the capability whether or not there are any."""
        if session.server_capabilities and session.server_capabilities.resources:
            with suppress(TimeoutError):
                async with asyncio.timeout(PROBE_S):
                    for request in (session.list_resources, session.list_resource_templates):
                        with suppress(Exception):
                            if resources.items_of(await _unread(request())):
                                return True
                return False
            return True  # it is slow to list them, as one with very many may be
        return False

    def _lifetime_s(self, session: ClientSession, page: types.ListToolsResult) -> float:
        if session.discover_result:
            return min(page.ttl_ms / 1000, inf if self._is_listening else MAX_UNHEARD_S)
        return 0.0 if isinstance(self._transport, Http) and not self._transport.has_session else inf

    async def _told(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification | types.ResourceListChangedNotification):
            self.stale = True

    async def _read_pages(self, session: ClientSession, catalog: Catalog) -> None:
        _filling.set(catalog)
        cursors: list[str] = []
        while len(cursors) < MAX_PAGES:
            try:
                page = await session.list_tools(
                    params=types.PaginatedRequestParams(cursor=cursors[-1]) if cursors else None
                )
            except MCPError as error:
                if error.code != types.METHOD_NOT_FOUND or self._transport.trouble:
                    raise
                if not (session.server_capabilities and session.server_capabilities.resources):
                    catalog.note("It has no tools.")
                return
            self.fresh_until = time.monotonic() + self._lifetime_s(session, page)
            if not page.next_cursor:
                return
            if page.next_cursor in cursors or catalog.full:
                break
            cursors.append(page.next_cursor)
        catalog.note(f"Its list of tools does not end; the first {len(catalog.entries)} are offered.")

    def _failed(self, error: Exception) -> Outcome:
        server = f"The MCP server {self._name!r}"
        if isinstance(error, LoginNeeded):
            raise self._unavailable(error)
        if isinstance(error, RefreshFailed):
            return Outcome("error", f"{server} did not take the call: {self._explained(str(error))}.")
        if isinstance(error, inputs.Unfinished):
            return Outcome("error", self._mask(f"{server} {error}. The call did not finish, and may have run in part."))
        if isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError):
            said = clip(self._mask(error.message), MAX_TEXT)
            if error.code == UNREADABLE:
                return Outcome("error", f"{server} answered, but too much or not in the protocol's form:\n{said}")
            self.is_suspect |= bool(self._transport.trouble)
            if not self._transport.trouble or error.code != types.INTERNAL_ERROR:  # that one is a bare HTTP status
                return Outcome("error", f"{server} answered with error {error.code}: {said}")
        self.is_suspect = True
        late = isinstance(error, TimeoutError)
        reason = f"it did not answer within {self._settings.call_s:g} s" if late else self._reason(error)
        return Outcome("unknown", f"{server} gave no result: {reason}. The outcome is unknown: the call may have run.")

    def _unavailable(self, error: BaseException) -> PerdureError:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, LoginNeeded | RefreshFailed):
            kind = NEEDS_LOGIN if isinstance(error, LoginNeeded) else "mcp_unavailable"
            return PerdureError(kind, self._explained(str(error)))
        return PerdureError("mcp_unavailable", self._reason(error))

    def _reason(self, error: BaseException) -> str:
        if isinstance(error, ConnectionClosedError):
            cause = error.__cause__
            if cause is None:
                return self._explained(self._transport.trouble or "the connection was closed")
            return self._explained(f"the connection failed ({str(cause) or type(cause).__name__})")
        if isinstance(error, OSError) and error.filename:
            return self._explained(f"{error.filename}: {error.strerror}")
        return self._explained(": ".join(filter(None, (self._transport.trouble, str(error)))) or type(error).__name__)

    def _explained(self, reason: str) -> str:
        last_output = self._output.last_output
        return one_line(
            clip(self._mask(reason + (f" (it last printed: {last_output})" if last_output else "")), MAX_REASON)
        )


async def _send(
    session: ClientSession,
    entry: Entry,
    arguments: dict[str, Any],
    responses: types.InputResponses | None,
    state: str | None,
) -> dict[str, Any]:
    if entry.method == resources.LIST:
        cursor = str(arguments.get("cursor") or "")
        params = types.PaginatedRequestParams(cursor=cursor) if cursor else None
        page = await _unless_lacking(session.list_resources(params=params))
        return resources.listed(page, {} if cursor else await _unless_lacking(session.list_resource_templates()))
    if entry.method == resources.READ:
        uri = str(arguments.get("uri", ""))
        result = await _unread(session.read_resource(uri, input_responses=responses, request_state=state))
        return resources.read(result) if inputs.is_final(result) else result
    return await _unread(session.call_tool(entry.name, arguments, input_responses=responses, request_state=state))


async def _unread(request: Awaitable[object]) -> dict[str, Any]:
    try:
        await request
    except _Unread as answer:
        result: dict[str, Any] = answer.args[0]
    return result


async def _unless_lacking(request: Awaitable[object]) -> dict[str, Any]:
    """Many servers have resources and no templates, or the reverse."""
    try:
        return await _unread(request)
    except MCPError as error:
        if error.code != types.METHOD_NOT_FOUND:
            raise
        return {}


async def _greet(session: ClientSession) -> None:
    """`initialize` first: the client would begin with a probe that some older servers never answer, or die of."""
    try:
        await session.initialize()
    except ConnectionClosedError:
        raise
    except MCPError:
        with suppress(MCPError):
            await session.discover()
            return
        raise
