"""Who is let in, and what a browser may do with an answer. Being on loopback proves nothing: any page can ask."""

import hashlib
import hmac
from collections.abc import Iterable
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler

from ....protocol.errors import PerdureError, Problem
from ....protocol.text import well_formed
from . import hooks
from .bodies import error_response
from .server import SERVER

LOOPBACK = ("127.0.0.1", "localhost", "::1")
PUBLIC = ("/", "/healthz", "/static/{name}")  # routes, as the router names them

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob: data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; "
    "trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Server": "perdure",
    "X-Content-Type-Options": "nosniff",
}


@web.middleware
async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        resource = request.match_info.route.resource
        # A webhook is signed, so a tunnel to it need not open the rest, and no sender is ever told to get the token.
        if (resource.canonical if resource else request.path).startswith(hooks.PREFIX):
            return await handler(request)
        _check_place(request, _names(request.app[SERVER].settings.http.hosts))
        if resource is None or resource.canonical not in PUBLIC:
            _check_token(request, request.app[SERVER].token)
        return await handler(request)
    except PerdureError as error:
        return error_response(error.problem)
    except OSError as error:
        return error_response(Problem("storage", f"Could not read {error.filename}: {error.strerror}."))
    except web.HTTPMethodNotAllowed as error:
        allowed = ", ".join(sorted(error.allowed_methods))
        response = error_response(Problem("method_not_allowed", f"This path takes {allowed}."))
        response.headers["Allow"] = allowed
        return response
    except web.HTTPNotFound:
        hint = "OpenAI clients want the base URL to end in /v1; /api/openapi.json describes the rest."
        return error_response(Problem("not_found", f"There is nothing at {request.path[:200]!r}.", hint))


async def harden(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def _check_token(request: web.Request, token: str) -> None:
    scheme, _, given = well_formed(request.headers.get("Authorization", "")).partition(" ")
    # Digests have one length, so not even the token's can be timed.
    same = hmac.compare_digest(hashlib.sha256(given.strip().encode()).digest(), hashlib.sha256(token.encode()).digest())
    if not same or scheme.lower() != "bearer":
        hint = "Send `Authorization: Bearer TOKEN`; `perdure web --token` prints it."
        raise PerdureError("unauthorized", "The token is missing or wrong.", hint)


def _check_place(request: web.Request, proxies: set[str]) -> None:
    """A foreign Host is a name that was pointed at loopback; a foreign Origin is a page from somewhere else."""
    given = request.headers.get("Host", "")
    host, port = _split(given)
    if host not in LOOPBACK and host not in proxies:
        hint = "Use 127.0.0.1, or add the name to http.hosts."
        raise PerdureError("forbidden", f"Requests for the host {given[:200]!r} are refused.", hint)
    if (origin := request.headers.get("Origin")) is None:
        return
    page, page_port = _split(origin) if origin.startswith(("http://", "https://")) else ("", None)
    if not (page in LOOPBACK and page_port == port) and page not in proxies:
        hint = "Only the console's own pages may call from a browser."
        raise PerdureError("forbidden", f"Requests from the origin {origin[:200]!r} are refused.", hint)


def _names(hosts: Iterable[str]) -> set[str]:
    """People write these with a scheme, a port or capitals."""
    return {_split(host.strip())[0] for host in hosts} - {"", *LOOPBACK}


def _split(address: str) -> tuple[str, int | None]:
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        return ("", None) if parts.username is not None else (parts.hostname or "", parts.port)
    except ValueError:
        return "", None
