"""The session API under /api/, which is all that the console uses."""

from aiohttp import web

from ..bodies import json_response
from . import events, jobs, sessions, stack, workspace
from .endpoints import describe

ENDPOINTS = [*sessions.endpoints, *events.endpoints, *workspace.endpoints, *jobs.endpoints, *stack.endpoints]


def routes() -> list[web.RouteDef]:
    async def openapi(request: web.Request) -> web.Response:
        return json_response(describe(ENDPOINTS))

    return [web.get("/api/openapi.json", openapi), *(endpoint.route() for endpoint in ENDPOINTS)]
