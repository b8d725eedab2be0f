"""Requests to typed values, and values and errors to responses."""

import asyncio
import base64
import json
import re
from typing import Any, TypeVar

import msgspec
from aiohttp import web

from ....protocol.errors import PerdureError, Problem
from ....protocol.messages.loop import MAX_LABEL_CHARACTERS, Picture
from ....protocol.text import well_formed
from .server import SERVER

BODY_S = 30.0

T = TypeVar("T")

# An error of any other type came from the model's server, or from a turn that could not go on: 502.
_STATUSES = {
    400: "invalid_request invalid_routine invalid_schema context_overflow image_unsupported",
    401: "unauthorized",
    402: "budget_exceeded",
    403: "forbidden",
    404: "not_found no_such_session no_such_model no_such_job no_such_rule no_such_routine no_such_channel "
    "no_such_server",
    405: "method_not_allowed",
    408: "too_slow",
    409: "session_busy session_exists no_such_run no_such_question compression_snapshot_stale "
    "not_queued withdrawn needs_answer nothing_to_undo no_snapshot routine_exists routine_busy server_busy",
    413: "too_large",
    422: "check_failed",
    429: "too_many",
    500: "internal invalid_settings newer_format crash_loop",
    502: "channel_failed mcp_unavailable mcp_login",
    503: "overloaded unavailable stack_stuck",
    507: "storage",
}
STATUS_OF = {type: status for status, types in _STATUSES.items() for type in types.split()}
_DATA_URL = re.compile(r"data:([^;,]{1,100})(?:;[^;,]{1,100}){0,4};base64,", re.IGNORECASE)


def invalid(message: str, hint: str = "") -> PerdureError:
    return PerdureError("invalid_request", message, hint)


async def read_body(request: web.Request, kind: type[T]) -> T:
    limit = request.app[SERVER].settings.http.max_body_bytes
    return parse_json(await read_bytes(request, limit, "Send less, or raise http.max_body_bytes.") or b"{}", kind)


def parse_json(data: bytes | bytearray, kind: type[T]) -> T:
    try:
        try:
            return msgspec.json.decode(data, type=kind)
        except msgspec.ValidationError:
            raise
        except ValueError:
            # What msgspec refuses and clients send: a byte order mark, or half an emoji from a string that was cut.
            return msgspec.json.decode(well_formed(json.dumps(json.loads(data), ensure_ascii=False)), type=kind)
    except msgspec.ValidationError as error:
        raise invalid(f"The body does not fit this endpoint: {str(error)[:300]}.") from error
    except (ValueError, RecursionError) as error:
        raise invalid(f"The body is not JSON: {error}.", "Send one JSON object, in UTF-8, not compressed.") from error


def read_query(request: web.Request, kind: type[T]) -> T:
    try:
        given = {well_formed(name): well_formed(value) for name, value in request.query.items()}
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise invalid(f"The query does not fit this endpoint: {str(error)[:300]}.") from error


def read_label(request: web.Request, header: str) -> str:
    value = well_formed(request.headers.get(header, "")).strip()
    if len(value) > MAX_LABEL_CHARACTERS:
        raise invalid(f"The header {header} is over the limit of {MAX_LABEL_CHARACTERS} characters.")
    return value


def read_picture(url: str) -> Picture:
    """Only from the request itself: fetching an address would let a client reach whatever this host can."""
    if (found := _DATA_URL.match(url)) is None:
        raise invalid("An image was given by address, and Perdure fetches none.", "Send it as a base64 `data:` URL.")
    try:
        data = base64.b64decode("".join(url[found.end() :].split()), validate=True)
    except ValueError as error:
        raise invalid(f"An image is not valid base64: {error}.") from error
    return Picture(found[1].lower().replace("image/jpg", "image/jpeg"), data)


def json_response(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(
        body=msgspec.json.encode(value), status=status, headers=headers, content_type="application/json"
    )


def error_body(problem: Problem) -> bytes:
    """OpenAI's shape. Its clients show only `message`, so the hint is in there too."""
    message = f"{problem.message} {problem.hint}".strip()
    error = {"type": problem.type, "code": problem.type, "message": message, "hint": problem.hint, "param": None}
    return msgspec.json.encode({"error": error})


def error_response(problem: Problem, *, final: bool = False) -> web.Response:
    """OpenAI's SDKs repeat a 409 or a 5xx unless told not to; `final` is for a turn that has already been run."""
    status = STATUS_OF.get(problem.type, 502)
    response = web.Response(body=error_body(problem), status=status, content_type="application/json")
    response.headers.update({"Retry-After": "1"} if status == 503 and not final else {"X-Should-Retry": "false"})
    if status == 429:
        response.headers["Retry-After"] = "60"
    if status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


async def read_bytes(request: web.Request, limit: int, hint: str = "Send less.") -> bytearray:
    data = bytearray()
    size = request.content_length or 0
    try:
        async with asyncio.timeout(BODY_S):
            while size <= limit and (chunk := await request.content.readany()):
                data += chunk
                size = max(size, len(data))
    except TimeoutError:
        raise PerdureError("too_slow", f"The body did not arrive within {BODY_S:g} s.", "Send it again.") from None
    except web.RequestPayloadError as error:
        raise invalid("The body is not framed as its headers say.") from error
    if size > limit:
        raise PerdureError("too_large", f"The body is over the limit of {limit} bytes.", hint)
    return data
