"""One life of a server, spoken to through the official client. Whatever goes wrong leaves here as a PerdureError."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from importlib.metadata import version
from pathlib import Path
from typing import Any

import anyio
from mcp import ClientSession, types
from mcp.shared.dispatcher import CallOptions
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher

from ....protocol.errors import PerdureError
from ....protocol.messages.calls import Outcome
from ....protocol.settings import Server
from ....protocol.text import clip, one_line
from .catalog import MAX_TOOLS, Catalog, Entry
from .http import Http
from .masking import Mask
from .results import MAX_TEXT, outcome_of
from .server_output import ServerOutput
from .stdio import UNREADABLE, Stdio

MAX_PAGES = MAX_TOOLS
MAX_REASON = 1500

_CLIENT = types.Implementation(name="perdure", version=version("perdure"))

# What passes between a request and `_Lenient`, which runs in the same task.
_filling: ContextVar[Catalog] = ContextVar("filling")
_raw_result: ContextVar[dict[str, Any]] = ContextVar("raw_result")

# Its lines quote what servers send, unmasked and without limit. All that matters is reported from here.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).setLevel(logging.CRITICAL)


class _Lenient(JSONRPCDispatcher[Any]):
    """The client refuses a whole answer for one odd tool or block in it, so those two are read before it looks."""

    async def send_raw_request(
        self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None, **more: Any
    ) -> dict[str, Any]:
        result = await super().send_raw_request(method, params, opts, **more)
        if method == "tools/list" and isinstance(result.get("tools"), list):
            usable = await asyncio.to_thread(_filling.get().add, result["tools"])
            return {key: value for key, value in result.items() if value is not None} | {"tools": usable}
        if method == "tools/call" and result.get("resultType", "complete") == "complete":
            _raw_result.set(result)
            return {"resultType": "complete", "content": []}
        return result


class Connection:
    """`run` holds the server for as long as it lives. The client's contexts must begin and end in that one task."""

    def __init__(self, name: str, settings: Server, folder: Path) -> None:
        self.stale = True  # its tools should be listed, which also shows whether it still answers
        self._name = name
        self._settings = settings
        self._mask = Mask(settings)
        self._output = ServerOutput(name, self._mask)
        self._transport = Http(settings) if settings.url else Stdio(settings, folder, self._output)
        self._session: ClientSession | None = None
        self._settled = asyncio.Event()
        self._ended = asyncio.Event()
        self._starting = anyio.CancelScope()
        self._failure = "it was stopped"

    @property
    def alive(self) -> bool:
        return not self._transport.broken.is_set()

    async def run(self) -> None:
        try:
            async with self._transport.open() as streams:
                session = ClientSession(
                    dispatcher=_Lenient(*streams),
                    client_info=_CLIENT,
                    message_handler=self._told,
                    validate_tool_results=False,
                )
                async with session:
                    await self._serve(session)
        except Exception as error:
            self._failure = self._reason(error)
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

    async def list_tools(self, timeout_s: float) -> Catalog:
        """The first time, this includes waiting for the server to start."""
        self.stale = False
        try:
            async with asyncio.timeout(timeout_s):
                await self._settled.wait()
                if self._session is not None:
                    return await self._read_pages(self._session)
                reason = self._failure
        except TimeoutError:
            reason = self._explained(f"it did not answer within {timeout_s:g} s")
        except Exception as error:
            reason = self._reason(error)
        raise PerdureError("mcp_unavailable", reason)

    async def call(self, entry: Entry, arguments: dict[str, Any]) -> Outcome:
        """Raises only if the server certainly did not take the call. Cancelling this tells the server."""
        assert self._session is not None
        arguments = {entry.arguments.get(name, name): value for name, value in arguments.items()}
        try:
            async with asyncio.timeout(self._settings.call_s):
                await self._session.call_tool(entry.name, arguments)
            result = _raw_result.get()
        except asyncio.CancelledError:
            self.stale = True
            raise
        except SessionNotFoundError:
            self.stop()
            raise PerdureError("mcp_unavailable", f"The MCP server {self._name!r} has ended its session.") from None
        except Exception as error:
            return self._failed(error)
        return await asyncio.to_thread(outcome_of, result, self._mask)

    async def _serve(self, session: ClientSession) -> None:
        try:
            with self._starting:
                await _greet(session)
                self._session = session
        except Exception as error:
            self._failure = self._reason(error)
        self._settled.set()
        if self._session is not None:
            await self._transport.broken.wait()

    async def _told(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self.stale = True

    async def _read_pages(self, session: ClientSession) -> Catalog:
        _filling.set(catalog := Catalog(self._name, self._mask))
        cursors: list[str] = []
        while len(cursors) < MAX_PAGES:
            try:
                page = await session.list_tools(
                    params=types.PaginatedRequestParams(cursor=cursors[-1]) if cursors else None
                )
            except MCPError as error:
                if error.code != types.METHOD_NOT_FOUND or self._transport.trouble:
                    raise
                catalog.note("It has no tools.")
                return catalog
            if not page.next_cursor:
                return catalog
            if page.next_cursor in cursors or catalog.full:
                break
            cursors.append(page.next_cursor)
        catalog.note(f"Its list of tools does not end; the first {len(catalog.entries)} are offered.")
        return catalog

    def _failed(self, error: Exception) -> Outcome:
        server = f"The MCP server {self._name!r}"
        if isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError):
            said = clip(self._mask(error.message), MAX_TEXT)
            if error.code == UNREADABLE:
                return Outcome("error", f"{server} answered, but too much or not in the protocol's form:\n{said}")
            self.stale |= bool(self._transport.trouble)
            if not self._transport.trouble or error.code != types.INTERNAL_ERROR:  # that one is a bare HTTP status
                return Outcome("error", f"{server} answered with error {error.code}: {said}")
        self.stale = True
        late = isinstance(error, TimeoutError)
        reason = f"it did not answer within {self._settings.call_s:g} s" if late else self._reason(error)
        return Outcome("unknown", f"{server} gave no result: {reason}. The outcome is unknown: the call may have run.")

    def _reason(self, error: BaseException) -> str:
        while inner := error.exceptions[0] if isinstance(error, BaseExceptionGroup) else None:
            error = inner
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
