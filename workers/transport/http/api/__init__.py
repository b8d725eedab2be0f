"""The session API under /api/, which is all that the console uses."""

from aiohttp import web

from ..bodies import json_response
from . import channels, events, jobs, listing, logs, routines, rules, servers, sessions, stack, usage, workspace
from .endpoints import describe

_PARTS = listing, sessions, events, workspace, jobs, routines, channels, servers, rules, stack, usage, logs
ENDPOINTS = [endpoint for part in _PARTS for endpoint in part.endpoints]


def routes() -> list[web.RouteDef]:
    async def openapi(request: web.Request) -> web.Response:
        return json_response(describe(ENDPOINTS))

    return [web.get("/api/openapi.json", openapi), *(endpoint.route() for endpoint in ENDPOINTS)]
