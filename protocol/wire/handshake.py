"""ACP's `initialize`. The transport answers it, or else the relay, since no stack starts until a model is set up.

ACP calls that set-up authentication. The editor runs `perdure acp init` in a terminal, and then asks again.
"""

import sys
from functools import cache
from typing import Any

import msgspec
from msgspec import Struct

from ..errors import Problem
from ..messages.relay import Dialect
from ..paths import Home
from .jsonrpc import Json, read_params, result

SET_UP = "set-up"  # the id of the one way to authenticate
NOT_SET_UP = Problem(
    "auth_required",
    "Perdure has no model to use yet.",
    "Set one up as the editor offers, or run `perdure init` in a terminal. Then try again.",
)

_SESSION: Json = {"delete": {}, "systemPrompt": {"mode": {"override": {}}}}
_EXTENSIONS: Json = {"perdure": {"waiting": True, "wake": True}}
_CAPABILITIES_V1: Json = {
    "loadSession": True,
    "promptCapabilities": {"image": True, "audio": False, "embeddedContext": True},
    "mcpCapabilities": {"http": True, "sse": False},
    "sessionCapabilities": {"list": {}, "resume": {}, "close": {}, **_SESSION},
    "_meta": _EXTENSIONS,
}
_CAPABILITIES_V2: Json = {
    "session": {"prompt": {"image": {}, "embeddedContext": {}}, "mcp": {"stdio": {}, "http": {}}, **_SESSION},
    "_meta": _EXTENSIONS,
}


class _Hello(Struct, rename="camel"):
    protocol_version: int
    info: Any = None
    capabilities: Any = None
    client_capabilities: Any = None
    meta: Any = msgspec.field(default=None, name="_meta")


def negotiate(params: bytes) -> Dialect:
    hello = read_params(params, _Hello)
    version = min(max(hello.protocol_version, 1), 2)
    v2 = version == 2 and isinstance(hello.info, dict)
    holders = _dig(hello.capabilities, "_meta"), _dig(hello.client_capabilities, "_meta"), hello.meta
    goose = (version == 2 and not v2) or any(_dig(meta, "goose", "customNotifications") for meta in holders)
    return Dialect(version, v2, goose, v2 or _dig(hello.client_capabilities, "session", "notices") is not None)


def answer(id: bytes, params: bytes, home: Home) -> bytes:
    dialect = negotiate(params)
    hello = read_params(params, _Hello)
    if dialect.v2:
        about = {"info": _agent(), "capabilities": _CAPABILITIES_V2}
        methods = _auth_methods(hello.capabilities, "methodId", home)
    else:
        about = {"agentInfo": _agent(), "agentCapabilities": _CAPABILITIES_V1}
        methods = _auth_methods(hello.client_capabilities, "id", home)
    return result(id, {"protocolVersion": dialect.version, **about, "authMethods": methods})


def _auth_methods(capabilities: Any, id_field: str, home: Home) -> list[Json]:
    """A terminal method may be offered only to a client that says it can run one, in either of two ways."""
    name = "Set up Perdure"
    forms: Json = {}
    if _dig(capabilities, "auth", "terminal") not in (None, False):
        # The protocol appends these to `perdure acp`, and the registry's guide has them replace `acp`. Both work.
        forms |= {"type": "terminal", "args": ["init"]}
    if id_field == "id" and _dig(capabilities, "_meta", "terminal-auth"):  # version 1's older form: a whole command
        command = {"command": sys.executable, "args": ["-Pm", "perdure.cli", "acp", "init"]}
        forms["_meta"] = {"terminal-auth": {"label": name, **command, "env": {"PERDURE_HOME": str(home.root)}}}
    return [{id_field: SET_UP, "name": name, "description": "Choose a provider and a model.", **forms}] if forms else []


@cache
def _agent() -> Json:
    from importlib.metadata import version

    return {"name": "perdure", "title": "Perdure", "version": version("perdure")}


def _dig(value: Any, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value
