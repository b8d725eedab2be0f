"""The parameters of each method, and what they mean in Perdure's terms. Unknown fields are ignored."""

import os
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from ....protocol.errors import PerdureError
from ....protocol.messages.loop import MAX_LABEL_CHARACTERS, MAX_REASON_CHARACTERS, Turn
from ....protocol.messages.relay import Ask
from ....protocol.settings import Server
from .content import Block, read_prompt

MAX_SERVERS = 64


class Params(Struct, rename="camel", kw_only=True):
    pass


class Pair(Params):
    name: str
    value: str


class McpServer(Params):
    name: Annotated[str, Meta(min_length=1, max_length=MAX_LABEL_CHARACTERS)]
    type: Literal["stdio", "http", "sse"] = "stdio"
    command: str = ""
    args: tuple[str, ...] | None = None
    env: list[Pair] | None = None
    url: str = ""
    headers: list[Pair] | None = None

    def server(self) -> Server:
        """SSE is not offered. One that comes anyway is tried as HTTP, and at worst costs its own tools."""
        if self.type != "stdio" and self.url:
            return Server(url=self.url, headers={pair.name: pair.value for pair in self.headers or []})
        if self.type == "stdio" and self.command:
            return Server(self.command, self.args or (), {pair.name: pair.value for pair in self.env or []})
        raise invalid(f"The MCP server {self.name!r} has no {'command' if self.type == 'stdio' else 'url'}.")


class SystemText(Params):
    type: Literal["text"]
    text: str


class SystemPrompt(Params):
    mode: Literal["append", "override"]
    content: Annotated[list[SystemText], Meta(min_length=1)]


class Setup(Params, kw_only=True):
    cwd: str
    mcp_servers: Annotated[list[McpServer], Meta(max_length=MAX_SERVERS)] | None = None

    def workspace(self) -> str:
        if not os.path.isdir(absolute(self.cwd)):
            raise invalid(f"The cwd {self.cwd[:200]!r} is not a folder.", "Create it, or name one that exists.")
        return os.path.normpath(self.cwd)

    def servers(self) -> dict[str, Server]:
        servers = {server.name: server.server() for server in self.mcp_servers or []}
        if len(servers) < len(self.mcp_servers or []):
            raise invalid("Two MCP servers have the same name.", "Rename one.")
        return servers


class New(Setup, kw_only=True):
    system_prompt: str | SystemPrompt | None = None
    meta: dict[str, Any] | None = field(default=None, name="_meta")

    def system(self) -> tuple[str | None, str]:
        """What replaces the default prompt, and what is added to it."""
        given = self.system_prompt or _from_meta((self.meta or {}).get("systemPrompt"))
        text = "\n\n".join(block.text for block in given.content) if isinstance(given, SystemPrompt) else given or ""
        if isinstance(given, SystemPrompt) and given.mode == "append":
            return None, text
        return text if text.strip() else None, ""


class ReplayFrom(Params):
    type: Literal["start"]


class Reopen(Setup, kw_only=True):
    session_id: str
    replay_from: ReplayFrom | None = None


class Listing(Params):
    cwd: str | None = None
    cursor: str | None = None


class About(Params, kw_only=True):
    session_id: str


class Extras(Params):
    speaker: str | None = None


class Say(About, kw_only=True):
    prompt: list[Block]
    meta: Extras | None = field(default=None, name="_meta")

    @property
    def speaker(self) -> str | None:
        return self.meta.speaker if self.meta else None


class Submit(Say, kw_only=True):
    idempotency_key: Annotated[str, Meta(min_length=1, max_length=255)] | None = None

    def key(self, ask: Ask) -> str:
        return f"acp:{self.idempotency_key}" if ask.dialect.v2 and self.idempotency_key else ask.key

    def turn(self, ask: Ask) -> Turn:
        content, pictures = read_prompt(self.prompt)
        return Turn(
            self.session_id,
            self.key(ask),
            content,
            pictures,
            self.speaker,
            approval=ask.approval,
            backend=ask.backend,
            environment=ask.environment,
            deny=ask.deny,
            ask=ask.ask,
            output=True,
        )


class Authenticate(Params):
    method_id: str


class Steer(Say, kw_only=True):
    expected_run_id: str


class SetOption(About, kw_only=True):
    config_id: str
    value: str


class SetMode(About, kw_only=True):
    mode_id: str


class Outcome(Params):
    outcome: str
    option_id: str = ""


class Permission(Params):
    outcome: Outcome
    meta: Any = field(default=None, name="_meta")

    @property
    def reason(self) -> str:
        """For the model, with a denial."""
        reason = self.meta.get("reason") if isinstance(self.meta, dict) else None
        return reason[:MAX_REASON_CHARACTERS] if isinstance(reason, str) else ""


def absolute(cwd: str) -> str:
    if not os.path.isabs(cwd) or "\0" in cwd:
        raise invalid(f"The cwd {cwd[:200]!r} is not an absolute path.", "Give the whole path of the project's folder.")
    return cwd


def invalid(message: str, hint: str = "") -> PerdureError:
    return PerdureError("invalid_request", message, hint)


def _from_meta(given: Any) -> str | SystemPrompt | None:
    """Before the field was standard, clients sent a string or `{"append": text}` here."""
    if isinstance(given, dict) and "append" in given:
        given = {"mode": "append", "content": [{"type": "text", "text": given["append"]}]}
    try:
        prompt: str | SystemPrompt | None = msgspec.convert(given, str | SystemPrompt | None)
    except msgspec.ValidationError as error:
        raise invalid(f"Invalid params: _meta.systemPrompt: {error}.") from error
    return prompt
