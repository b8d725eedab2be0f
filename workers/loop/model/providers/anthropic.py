"""Anthropic's Messages, with cache breakpoints and signed thinking."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from .....protocol import settings
from .....protocol.messages.loop import Picture
from .....protocol.session.records import Call, Tool
from .....protocol.session.usage import Usage
from .....protocol.settings.endpoints import is_azure
from ..interface import AssistantMessage, Listener, ToolMessage, UserMessage
from . import failures
from .format import Format, arranged, base64, is_jwt, join, members, safe_name
from .loose_json import Json, count, dumps, loads, mapping, mappings, storable, string
from .reply import Draft, DraftCall

DEFAULT_OUTPUT_TOKENS = 16_384  # the format has no way to leave it to the provider
ADAPTIVE_OUTPUT_TOKENS = 128_000  # all that Claude allows, since thinking without a budget counts towards it
MIN_THINKING_TOKENS = 1024

_SIGNED = ("thinking", "redacted_thinking")
_BREAKPOINT = {"cache_control": {"type": "ephemeral"}}

# Claude takes no budget for thinking from the first of these versions, and shows none of it unless asked to. From the
# second it thinks unasked. From the third it refuses thinking whose history has changed, as every compaction changes
# it, unless it is allowed to drop that.
_ADAPTIVE_FROM = (4, 7)
_UNASKED_FROM = (5, 0)
_BOUND_FROM = (5, 1)
_VERSION = re.compile(r"claude-[a-z]+-(?:latest|(\d{1,2})(?:[-.](\d{1,2}))?)\b")
_ANTHROPIC = "api.anthropic.com"
_BINDING_BETA = {"anthropic-beta": "thinking-binding-controls-2026-08-01"}
_ADAPTIVE = {"type": "adaptive", "display": "summarized"}
_BOUND = _ADAPTIVE | {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}

# A message is encoded with its role last and a block with its type first, so a part's ends tell what it holds.
_USER_END = b'}],"role":"user"}'
_THINKING_STARTS = tuple(b'{"content":[{"type":"%s"' % kind.encode() for kind in _SIGNED)
_ROUND = b'],"role":"assistant"},{"content":['


@dataclass(slots=True)
class _Block:
    start: Json
    call: DraftCall | None = None
    pieces: list[str] = field(default_factory=list)
    signature: list[str] = field(default_factory=list)


class MessageDraft(Draft):
    def __init__(self, origin: str, listener: Listener, price: Callable[[Usage], float | None]) -> None:
        super().__init__(origin, listener, price)
        self._blocks: list[_Block] = []
        self._by_index: dict[int | None, _Block] = {}

    def _take(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            self._take_delta(count(event.get("index")), mapping(event.get("delta")))
        elif kind == "error" or event.get("error"):
            raise failures.classify(200, event)
        elif kind == "content_block_start":
            self._open(count(event.get("index")), mapping(event.get("content_block")))
        elif kind == "message_start":
            if self._blocks:
                raise failures.cut("The model's server began its reply again in mid-stream.")
            self._take_message(mapping(event.get("message")))
        elif kind == "message_delta":
            self._take_usage(mapping(event.get("usage")))
            self._take_stop(mapping(event.get("delta")))
        elif kind == "message_stop":
            self.closed = True
        elif kind == "message" or (kind is None and event.get("role") == "assistant"):
            self._take_message(event)
            self._take_stop(event)

    def _take_message(self, message: Json) -> None:
        self._recognised = True
        self._take_usage(mapping(message.get("usage")))
        content = message.get("content")
        for index, block in enumerate(mappings({"type": "text", "text": content} if type(content) is str else content)):
            self._open(index, block)

    def _take_stop(self, fields: Json) -> None:
        if reason := string(fields.get("stop_reason")):
            self._end_with(reason)
        details = mapping(fields.get("stop_details"))
        category = string(details.get("category"))
        explanation = string(details.get("explanation"))
        if category or explanation:
            self._explanation = f"{explanation} (category: {category})" if category else explanation

    def _open(self, index: int | None, start: Json) -> _Block:
        self._recognised = True
        block = self._by_index[index] = _Block({"type": string(start.get("type"))})
        self._append(self._blocks, block)
        if start.get("type") == "tool_use":
            block.call = DraftCall(self._keep(string(start.get("id"))), self._keep(string(start.get("name"))))
            self._calls.append(block.call)
            if start.get("input"):
                block.call.arguments = [dumps(self._keep(start["input"])).decode()]
        elif start.get("type") in _SIGNED:
            block.start |= self._keep({key: start[key] for key in start if key not in ("thinking", "signature")})
        if start.get("type") in ("text", "thinking"):
            self._add(block, start)
        return block

    def _take_delta(self, index: int | None, delta: Json) -> None:
        block = self._by_index.get(index)
        if block is None:
            block = self._open(index, {"type": "thinking" if "thinking" in delta else "text"})
        if block.call is None:
            self._add(block, delta)
        elif piece := string(delta.get("partial_json")):
            self._grow(len(piece))
            block.pieces.append(piece)
            block.call.arguments = block.pieces  # in place of what the block started with

    def _add(self, block: _Block, fields: Json) -> None:
        if text := string(fields.get("text")):
            block.pieces.append(text)
            self._say("text", text)
        elif thought := string(fields.get("thinking")):
            block.pieces.append(thought)
            self._say("thought", thought)
        if signature := string(fields.get("signature")):
            self._grow(len(signature))
            block.signature.append(signature)

    def _take_usage(self, usage: Json) -> None:
        counters = self._count(
            fresh=usage.get("input_tokens"),
            output=usage.get("output_tokens"),
            read=usage.get("cache_read_input_tokens"),
            written=usage.get("cache_creation_input_tokens"),
        )
        fresh, output, read, written = (counters.get(name, 0) for name in ("fresh", "output", "read", "written"))
        self._report(Usage(fresh + read + written, output, None, read, written))

    def _own_fields(self) -> Json:
        """Signed blocks whole, and where the text and the calls lay between them."""
        if not any(block.start["type"] in _SIGNED for block in self._blocks):
            return {}
        return {"blocks": [_outline(block) for block in self._blocks]}


def _outline(block: _Block) -> Json:
    if block.start["type"] == "thinking":
        return block.start | {"thinking": "".join(block.pieces), "signature": "".join(block.signature)}
    if block.start["type"] == "text":
        return block.start | {"length": sum(map(len, block.pieces))}
    return block.start


class Messages(Format):
    path = "messages"
    draft = MessageDraft

    def __init__(self, config: settings.Model, origin: str) -> None:
        super().__init__(config, origin)
        self._version = _version_of(config.name)
        self._bound = self._version >= _BOUND_FROM and origin == _ANTHROPIC  # a gateway may refuse the beta

    def headers(self, key: str) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01"} | (_BINDING_BETA if self._bound else {}) | self._credentials(key)

    def _credentials(self, key: str) -> dict[str, str]:
        """Some gateways look only at one header and some only at the other, so they get both."""
        if not key:
            return {}
        as_key = {"x-api-key": key}
        as_token = {"Authorization": f"Bearer {key}"}
        url = self._config.base_url
        if is_azure(url):
            return as_token if is_jwt(key) else as_key
        return as_key if self._origin == _ANTHROPIC or "@" in urlsplit(url).netloc else as_key | as_token

    def encode(self, message: UserMessage | AssistantMessage) -> bytes:
        if isinstance(message, UserMessage):
            return _message("user", _content(message.text, message.pictures))
        reply = _message("assistant", _reply_blocks(message, mappings(self._own(message.opaque).get("blocks"))))
        if not message.results:
            return reply
        return reply + b"," + _message("user", [_result(result) for result in message.results])

    def body(self, system: str, tools: Sequence[Tool], parts: Sequence[bytes], max_output_tokens: int) -> bytes:
        config = self._config
        most = ADAPTIVE_OUTPUT_TOKENS if self._version >= _ADAPTIVE_FROM else DEFAULT_OUTPUT_TOKENS
        budget = 0 if self._version >= _ADAPTIVE_FROM else config.thinking_tokens
        configured = config.max_output_tokens or min(most, config.context_tokens // 4 or most) + budget
        cap = min(configured, max_output_tokens or configured)
        fields: Json = {"max_tokens": cap}
        if thinking := self._thinking(cap, parts):
            fields["thinking"] = thinking
        if config.effort:
            fields["output_config"] = {"effort": config.effort}
        tail = b"]," + dumps(self._with_extras(fields, tools))[1:]
        return join(self._baseline(system, tools), _with_breakpoints(parts), tail)

    def _thinking(self, cap: int, parts: Sequence[bytes]) -> Json | None:
        if self._version >= _ADAPTIVE_FROM:
            wanted = self._version >= _UNASKED_FROM or self._config.thinking_tokens or self._config.effort
            if self._bound:
                return _BOUND
            return _ADAPTIVE if wanted else None
        if not self._config.thinking_tokens:
            return None
        budget = max(self._config.thinking_tokens, MIN_THINKING_TOKENS)
        budget = budget if budget < cap else cap // 2  # it counts towards the cap, and must leave room for an answer
        fits = budget >= MIN_THINKING_TOKENS
        return {"type": "enabled", "budget_tokens": budget} if fits and _may_think(parts) else None

    def _encode_baseline(self, system: str, tools: Sequence[Tool]) -> bytes:
        fields: Json = {"model": self._config.name, "stream": True}
        if tools:
            fields["tools"] = [_tool(tool) for tool in tools]
            fields["tools"][-1] |= _BREAKPOINT  # sessions with different system prompts still share the tools
        if system.strip():
            fields["system"] = [_text(system) | _BREAKPOINT]
        return b'{%s"messages":[' % members(fields)


def _version_of(name: str) -> tuple[int, int]:
    """A name that ends in `latest` counts as the newest that is known, and another maker's model as the oldest."""
    if not (found := _VERSION.search(name)):
        return 0, 0
    return (int(found[1]), int(found[2] or 0)) if found[1] else _BOUND_FROM


def _with_breakpoints(parts: Sequence[bytes]) -> list[bytes]:
    """Mark the end of this request, and of the one before: the cache looks back only 20 blocks from a mark."""
    marked = list(parts)
    ends = [n for n in range(max(0, len(parts) - 3), len(parts)) if parts[n].endswith(_USER_END)]
    for n in ends[-2:]:
        marked[n] = b"%s,%s%s" % (parts[n][: -len(_USER_END)], dumps(_BREAKPOINT)[1:-1], _USER_END)
    return marked


def _may_think(parts: Sequence[bytes]) -> bool:
    """Tool rounds that began without thinking, as another model's do, are refused unless they end without it."""
    first = None
    for part in reversed(parts):
        if _ROUND in part:
            first = part
        elif first or not part.endswith(_USER_END):  # a steer right after the results joins their message
            break
    return first is None or first.startswith(_THINKING_STARTS)


def _reply_blocks(message: AssistantMessage, outline: list[Json]) -> list[Json]:
    blocks: list[Json] = []
    for block, part in arranged(message, outline, text="text", call="tool_use"):
        if part:
            blocks.append(_use(part) if isinstance(part, Call) else _text(part))
        elif block.get("type") in _SIGNED:
            blocks.append({"type": block["type"]} | block)
    return blocks or _content("", ())


def _message(role: str, content: list[Json]) -> bytes:
    return dumps({"content": content, "role": role})


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _content(text: str, pictures: Sequence[Picture]) -> list[Json]:
    """Never a blank text block and never no block, since both are refused."""
    blocks = [_text(text)] if text.strip() else []
    for picture in pictures:
        source = {"type": "base64", "media_type": picture.mime, "data": base64(picture)}
        blocks.append({"type": "image", "source": source})
    return blocks or [_text("(empty)")]


def _use(call: Call) -> Json:
    arguments: Any
    try:
        arguments = mapping(storable(loads(call.arguments)))
    except ValueError:
        arguments = {}
    return {"type": "tool_use", "id": safe_name(call.id), "name": safe_name(call.name), "input": arguments}


def _result(result: ToolMessage) -> Json:
    # An error result may hold only text.
    failed = {"is_error": True} if result.failed and not result.pictures else {}
    content = result.text if result.text.strip() and not result.pictures else _content(result.text, result.pictures)
    return {"type": "tool_result", "tool_use_id": safe_name(result.call.id), "content": content, **failed}


def _tool(tool: Tool) -> Json:
    return {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
