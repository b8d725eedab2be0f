"""The rules for calls, and a session's standing answers."""

import asyncio
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct

from .....protocol.messages import loop
from .....protocol.paths import new_key
from .....protocol.session.records import Verdict
from .....protocol.views import rules
from ..bodies import read_label
from ..server import SERVER, derived_key
from .endpoints import Endpoints
from .sessions import KEY, Body

endpoints = Endpoints()


class Whose(Struct):
    session: Annotated[str | None, Meta(description="With this session's standing answers.")] = None


class Trial(Body):
    command: Annotated[str, Meta(description="For another tool its path or URL, or its arguments as JSON.")]
    tool: str = "run"
    session: Annotated[str | None, Meta(description="With this session's workspace, mode and standing answers.")] = None


class Forgetting(Body):
    rule: Annotated[str | None, Meta(description="As `standing` has it. Null takes back all.")]


class Standing(Struct):
    standing: dict[str, Verdict]


@endpoints.on("GET", "/rules")
async def list_rules(request: web.Request, query: Whose) -> rules.Rules:
    """List the rules and the allowed hosts of the settings."""
    server = request.app[SERVER]
    return await asyncio.to_thread(rules.rules_of, server.home, server.settings, query.session)


@endpoints.on("POST", "/rules/check")
async def check_rules(request: web.Request, body: Trial) -> rules.Explanation:
    """Say whether a call would be denied, asked about or allowed, and by which rule. Nothing is run."""
    server = request.app[SERVER]
    workspace = server.settings.http.workspace or "/workspace"
    trial = body.tool, body.command, workspace, body.session
    return await asyncio.to_thread(rules.explain, server.home, server.settings, *trial)


@endpoints.on("POST", "/sessions/{session}/forget", header=KEY)
async def forget_answer(request: web.Request, session: str, body: Forgetting) -> Standing:
    """Take back an answer for always, and list those that are left."""
    forget = loop.ForgetAnswer(session, derived_key(read_label(request, KEY) or new_key(), "forget"), body.rule)
    return Standing((await request.app[SERVER].ask(forget, loop.SessionInfo)).standing)
