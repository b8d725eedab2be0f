"""The part of the Agent Client Protocol that the relay needs as well as the transport: JSON-RPC lines."""

import re
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Raw, Struct

from ..errors import PerdureError, Problem
from ..messages.relay import Dialect, Place
from ..text import escape_line_breaks, replace_lone_surrogates

Json = dict[str, Any]
T = TypeVar("T")

NULL = b"null"
MAX_ID_BYTES = 1024
MAX_ERROR_CHARACTERS = 8192
INTERNAL_ERROR = -32603  # for every other type
CODES = {
    "parse_error": -32700,
    "invalid_message": -32600,
    "unknown_method": -32601,
    "invalid_request": -32602,
    "too_large": -32602,
    "session_busy": -32602,
    "no_such_run": -32602,
    "needs_answer": -32602,
    "auth_required": -32000,  # at which an editor offers the set-up
    "no_such_session": -32002,
}

_ID = re.compile(rb'null|-?[0-9].*|".*"')
_encode = msgspec.json.Encoder().encode


class Incoming(NamedTuple):
    id: bytes  # as JSON; empty for a notification
    method: str | None  # None for a response
    body: bytes  # the params or the result, as JSON; empty for an error


class BadLine(PerdureError):
    """A line that is no JSON-RPC message. Its error goes to `id`."""

    def __init__(self, type: str, reason: str, id: bytes = NULL) -> None:
        super().__init__(type, f"The line cannot be read: {reason}.", "Send one JSON-RPC 2.0 object a line.")
        self.id = id


class _Envelope(Struct):
    jsonrpc: Any = None
    id: Raw = Raw()
    method: Any = None
    params: Raw = Raw(NULL)
    result: Raw = Raw()
    error: Raw = Raw()


class _About(Struct, rename="camel"):
    session_id: str = ""


def parse(line: bytes) -> Incoming:
    envelope = _envelope(line)
    id = bytes(envelope.id)
    params = bytes(envelope.params)
    if id and (len(id) > MAX_ID_BYTES or not _ID.fullmatch(id)):
        raise BadLine("invalid_message", f"its id is not a string or number of at most {MAX_ID_BYTES} bytes")
    if envelope.method is None and (envelope.result or envelope.error):
        return Incoming(id, None, bytes(envelope.result))
    if envelope.jsonrpc != "2.0" or not isinstance(envelope.method, str):
        raise BadLine("invalid_message", 'it needs "jsonrpc": "2.0" and the name of a method', id or NULL)
    return Incoming(id, envelope.method, b"{}" if params == NULL else params)


def read_params(params: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(params, type=kind)
    except (ValueError, RecursionError) as error:
        raise PerdureError("invalid_request", f"Invalid params: {error}.") from error


def session_of(params: bytes) -> str:
    """The session that a request is about, if it names one. What is wrong with it is for the transport to say."""
    try:
        return read_params(params, _About).session_id
    except PerdureError:
        return ""


def result(id: bytes, value: Json) -> bytes:
    return b'{"jsonrpc":"2.0","id":%b,"result":%b}\n' % (id, _json(value)) if id else b""


def error(id: bytes, problem: Problem) -> bytes:
    return b'{"jsonrpc":"2.0","id":%b,"error":%b}\n' % (id, _json(error_object(problem))) if id else b""


def error_object(problem: Problem) -> Json:
    """The hint is in the message too, because most editors show nothing else. Toad shows only `details`."""
    message = f"{problem.message[:MAX_ERROR_CHARACTERS]} {problem.hint}".strip()
    data = {"type": problem.type, "hint": problem.hint, "details": message}
    return {"code": CODES.get(problem.type, INTERNAL_ERROR), "message": message, "data": data}


def request(id: str, method: str, params: Json) -> bytes:
    return _json({"jsonrpc": "2.0", "id": id, "method": method, "params": params}) + b"\n"


def notification(method: str, params: Json) -> bytes:
    return _json({"jsonrpc": "2.0", "method": method, "params": params}) + b"\n"


def update(session: str, kind: str, /, **fields: Any) -> bytes:
    return notification("session/update", {"sessionId": session, "update": {"sessionUpdate": kind, **fields}})


def failed_turn(dialect: Dialect, place: Place, problem: Problem) -> bytes:
    """Tell a client that waits for the end of a turn that it has failed, or cannot be followed any further."""
    if place.prompt and place.prompt.id:
        return error(place.prompt.id, problem)
    if dialect.v2 and (place.prompt or place.turn):
        return update(place.session, "state_update", state="idle", stopReason="error", error=error_object(problem))
    return b""


def _envelope(line: bytes) -> _Envelope:
    try:
        whole = msgspec.json.decode(replace_lone_surrogates(line).decode("utf-8-sig"), type=Raw)
    except RecursionError:
        raise BadLine("parse_error", "it is nested too deeply") from None
    except ValueError as error:
        raise BadLine("parse_error", str(error)) from error
    try:
        return msgspec.json.decode(whole, type=_Envelope)
    except (ValueError, RecursionError) as error:
        raise BadLine("invalid_message", str(error)) from error


def _json(value: Json) -> bytes:
    return escape_line_breaks(_encode(value))
