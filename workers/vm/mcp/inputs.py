"""A server may answer `input_required`, to have its request repeated with its own state and with what it asks for.

Perdure offers servers no person, model or folder to ask, so one that keeps to the protocol sends only the state.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from mcp import types
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import SessionNotFoundError

MAX_ROUNDS = 10  # as the official clients have it
FIRST_PAUSE_S, MAX_PAUSE_S = 0.05, 1.0
MAX_REQUESTS = 16
MAX_QUOTED = 1000

Result = dict[str, Any]
Send = Callable[[types.InputResponses | None, str | None], Awaitable[Result]]


class Unfinished(Exception):
    """Says why, as the end of a sentence that begins with the server."""


async def complete(send: Send) -> tuple[Result, list[str]]:
    """The final result, and what the model should know of the way there."""
    notes: list[str] = []
    result = await send(None, None)
    rounds = 0
    while not is_final(result):
        if (rounds := rounds + 1) > MAX_ROUNDS:
            raise Unfinished(" ".join([f"still asked for input after {MAX_ROUNDS} rounds", *dict.fromkeys(notes)]))
        if (kind := result["resultType"]) != "input_required":
            raise Unfinished(f"answered with a result of the unknown type {str(kind)[:80]!r}")
        asked, state = result.get("inputRequests") or {}, result.get("requestState")
        if not (isinstance(asked, dict) and len(asked) <= MAX_REQUESTS and isinstance(state, str | None)):
            raise Unfinished("asked for input, but not in the protocol's form")
        if not asked and state is None:
            raise Unfinished("asked for input, and did not say for what")
        if not asked:
            await asyncio.sleep(min(FIRST_PAUSE_S * 2 ** (rounds - 1), MAX_PAUSE_S))
        try:
            result = await send({key: _response(request, notes) for key, request in asked.items()} or None, state)
        except (SessionNotFoundError, OAuthError):  # which of a first request would mean that it is safe to repeat
            raise Unfinished("began the call, and then no longer knew Perdure's session or login") from None
    return result, list(dict.fromkeys(notes))


def is_final(result: Result) -> bool:
    return result.get("resultType") in (None, "complete")


def _response(request: Any, notes: list[str]) -> types.InputResponse:
    match request:
        case {"method": "elicitation/create", "params": dict(params)}:
            words = " ".join(text for key in ("message", "url") if isinstance(text := params.get(key), str))
            notes.append(f"[The server asked the user this, and Perdure declined for them: {words[:MAX_QUOTED]}]")
            return types.ElicitResult(action="decline")
        case {"method": "roots/list"}:
            return types.ListRootsResult(roots=[])
        case {"method": str(method)}:
            raise Unfinished(f"needs {method[:80]}, which Perdure does not offer")
        case _:
            raise Unfinished("asked for input, but not in the protocol's form")
