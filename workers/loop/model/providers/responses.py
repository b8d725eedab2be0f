"""OpenAI's Responses API, with nothing stored at the provider: each request brings the reasoning of earlier replies."""

from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass, field

import msgspec
from msgspec import Struct

from .....protocol.messages.events import Lane
from .....protocol.messages.loop import Picture
from .....protocol.session.records import Call, Tool
from .....protocol.session.usage import Usage
from ..interface import AssistantMessage, Listener, UserMessage
from . import failures
from .format import arranged, data_url, join, members, safe_name
from .loose_json import Json, count, dumps, mapping, mappings, string
from .openai import OpenAIDraft, OpenAIFormat
from .reply import DraftCall

MIN_OUTPUT_TOKENS = 16  # OpenAI refuses a lower cap

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
# Each kind of delta, with the kind of item that it adds to.
_DELTAS = {
    "response.output_text.delta": "message",
    "response.refusal.delta": "message",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning.delta": "reasoning",
    "response.function_call_arguments.delta": "function_call",
}
_LANES: dict[str, Lane] = {"message": "text", "reasoning": "thought"}


@dataclass(slots=True)
class _Item:
    type: str
    id: str
    index: int | None
    call: DraftCall | None = None
    pieces: list[str] = field(default_factory=list)
    length: int = 0  # of its part of the reply's text
    done: Json | None = None  # what is to be remembered of it, once it is whole


class ResponseDraft(OpenAIDraft):
    ends_with_stop = True

    def __init__(self, origin: str, listener: Listener, price: Callable[[Usage], float | None]) -> None:
        super().__init__(origin, listener, price)
        self._items: list[_Item] = []

    def _take(self, event: Json) -> None:
        kind = string(event.get("type"))
        index = count(event.get("output_index"))
        if self.stop:
            return
        if kind in _DELTAS:
            piece = string(event.get("delta"))
            self._add(self._find(_DELTAS[kind], string(event.get("item_id")), index), piece)
            if kind == "response.refusal.delta" and piece:
                self._refusal.append(self._keep(piece))
        elif kind == "response.reasoning_summary_part.added":
            item = self._find("reasoning", string(event.get("item_id")), index)
            self._add(item, "\n\n" if item.pieces else "")
        elif kind == "response.output_item.added":
            fields = mapping(event.get("item"))
            self._name(self._open(string(fields.get("type")), _id_of(fields), index), fields)
        elif kind == "response.output_item.done":
            fields = mapping(event.get("item"))
            self._close(self._find(string(fields.get("type")), _id_of(fields), index), fields)
        elif kind in _ENDINGS:
            self._take_response({"status": kind.removeprefix("response.")} | mapping(event.get("response")))
        elif not kind and (event.get("object") == "response" or "output" in event):
            self._take_response(event)
        elif kind == "error" or event.get("error"):
            raise failures.classify(200, event)
        elif kind.startswith("response."):
            self._recognised = True

    def _take_response(self, response: Json) -> None:
        """Its list of items is all that a plain answer has, and it completes what a stream left open."""
        self._recognised = True
        self._take_usage(mapping(response.get("usage")))
        status = string(response.get("status")) or ("incomplete" if _has_unfinished_item(response) else "completed")
        if status == "failed" or response.get("error"):
            raise failures.classify(200, {"error": response.get("error") or "the response failed"})
        streamed = list(self._items)
        for fields in mappings(response.get("output")):
            kind = string(fields.get("type"))
            if item := next((item for item in streamed if item.type == kind), None):
                streamed.remove(item)
            self._close(item or self._open(kind, _id_of(fields), None), fields)
        self._end_with(string(mapping(response.get("incomplete_details")).get("reason")) or status)
        self.closed = True

    def _open(self, kind: str, id: str, index: int | None) -> _Item:
        self._recognised = True
        item = _Item(self._keep(kind), self._keep(id), index, DraftCall() if kind == "function_call" else None)
        self._append(self._items, item)
        if item.call:
            item.call.arguments = item.pieces
            self._calls.append(item.call)
        return item

    def _find(self, kind: str, id: str, index: int | None) -> _Item:
        """llama.cpp gives no index, and some gateways a new id with every event."""
        matches: tuple[Callable[[_Item], bool], ...] = (
            lambda item: item.done is None and item.id == id != "",
            lambda item: item.done is None and index in (item.index, None),
            lambda item: item.id == id != "",  # one that is reported twice
        )
        found = (item for match in matches for item in reversed(self._items) if item.type == kind and match(item))
        return next(found, None) or self._open(kind, id, index)

    def _name(self, item: _Item, fields: Json) -> None:
        if item.call:
            item.call.id = self._keep(string(fields.get("call_id"))) or item.call.id
            item.call.name = self._keep(string(fields.get("name"))) or item.call.name

    def _add(self, item: _Item, piece: str) -> None:
        if not piece or item.done is not None:
            return
        if lane := _LANES.get(item.type):
            said = piece if item.pieces or not self._said[lane] else f"\n\n{piece}"
            item.length += len(said)
            self._say(lane, said)
        else:
            self._grow(len(piece))
        item.pieces.append(piece)

    def _close(self, item: _Item, fields: Json) -> None:
        if item.done is not None:
            return
        self._name(item, fields)
        parts = mappings(fields.get("summary")) or mappings(fields.get("content"))
        if refusals := [string(part.get("refusal")) for part in parts if part.get("type") == "refusal"]:
            self._refusal = refusals
        texts = [string(part.get("text") or part.get("refusal")) for part in parts]
        whole = string(fields.get("arguments")) or ("\n\n" if item.type == "reasoning" else "").join(texts)
        if item.call and whole and not whole.startswith("".join(item.pieces)):
            item.pieces.clear()
        if whole.startswith(streamed := "".join(item.pieces)):
            self._add(item, whole[len(streamed) :])
        # The encrypted reasoning is whole only here, and not where the item was added.
        kept = ("id", "summary", "content", "encrypted_content") if item.type == "reasoning" else ("id", "phase")
        item.done = self._keep({key: fields[key] for key in kept if fields.get(key)})

    def _odd_ending(self, calls: Sized) -> str:
        """The phase `commentary` marks what a model says on the way to its answer."""
        phases = {string((item.done or {}).get("phase")) for item in self._items if item.type == "message"}
        stopped_early = phases == {"commentary"} and not calls and self.stop == "end_turn"
        return super()._odd_ending(calls) or ("commentary, with no call or answer" if stopped_early else "")

    def _own_fields(self) -> Json:
        """Reasoning items whole, and where the messages and the calls lay between them."""
        outline = [
            {"type": item.type, **(item.done or {}), **({"length": item.length} if item.type == "message" else {})}
            for item in self._items
            if item.type in _LANES or item.call
        ]
        return {"items": outline} if any(one["type"] == "reasoning" or "phase" in one for one in outline) else {}


def _has_unfinished_item(response: Json) -> bool:
    return any(item.get("status") in ("incomplete", "in_progress") for item in mappings(response.get("output")))


def _id_of(fields: Json) -> str:
    return string(fields.get("id")) or string(fields.get("call_id"))


class _Capped(Struct):
    max_output_tokens: int = 0


class Responses(OpenAIFormat):
    path = "responses"
    draft = ResponseDraft

    def encode(self, message: UserMessage | AssistantMessage) -> bytes:
        if isinstance(message, UserMessage):
            return dumps({"type": "message", "role": "user", "content": _content(message.text, message.pictures)})
        items = self._reply(message)
        for result in message.results:
            output = _content(result.text, result.pictures)
            items.append({"type": "function_call_output", "call_id": safe_name(result.call.id), "output": output})
        return dumps(items)[1:-1]

    def body(self, system: str, tools: Sequence[Tool], parts: Sequence[bytes], max_output_tokens: int) -> bytes:
        cap = self._cap(max_output_tokens)
        tail = b'],"max_output_tokens":%d}' % max(cap, MIN_OUTPUT_TOKENS) if cap else b"]}"
        return join(self._baseline(system, tools), parts, tail)

    def was_cut(self, usage: Usage, body: bytes, window: int) -> bool:
        """Ollama and llama.cpp call a reply complete that ran into its cap or filled the window."""
        cap = msgspec.json.decode(body, type=_Capped).max_output_tokens
        return 0 < cap <= usage.output or usage.input + usage.output == window

    def _encode_baseline(self, system: str, tools: Sequence[Tool]) -> bytes:
        fields: Json = {"model": self._config.name, "stream": True, "store": False}
        fields["include"] = ["reasoning.encrypted_content"]  # OpenAI sends it unasked; others may not
        fields["reasoning"] = {"summary": "auto"} | ({"effort": self._config.effort} if self._config.effort else {})
        if system:
            fields["instructions"] = system
        if tools:
            fields["tools"] = [_tool(tool) for tool in tools]
        return b'{%s"input":[' % members(self._with_extras(fields | self._caching(), tools))

    def _reply(self, message: AssistantMessage) -> list[Json]:
        """OpenAI ties items to their reasoning by id, and refuses either without the other: so both go, or neither."""
        outline = mappings(self._own(message.opaque).get("items"))
        reasoning = [one for one in outline if one.get("type") == "reasoning"]
        whole = bool(reasoning) and all(one.get("encrypted_content") or one.get("content") for one in reasoning)
        items: list[Json] = []
        for entry, part in arranged(message, outline, text="message", call="function_call"):
            id = string(entry.get("id")) if whole else ""
            if isinstance(part, Call):
                items.append(_call(part, id))
            elif part:
                items.append(_message(part.lstrip("\n") if items else part, id, string(entry.get("phase"))))
            elif whole:
                items.append({"summary": []} | entry)
        while items and items[-1]["type"] == "reasoning":  # of a reply that was cut off
            items.pop()
        return items or [_message("(empty)", "", "")]


def _tool(tool: Tool) -> Json:
    """Unlike chat completions, this format is strict by default, which would refuse optional parameters."""
    fields = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", **fields, "strict": False}


def _call(call: Call, id: str) -> Json:
    fields = {"call_id": safe_name(call.id), "name": safe_name(call.name), "arguments": call.arguments}
    return {"type": "function_call", **fields} | ({"id": id} if id else {})


def _message(text: str, id: str, phase: str) -> Json:
    message: Json = {"type": "message", "role": "assistant", "content": text}
    if id:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        message |= {"id": id, "status": "completed", "content": content}
    return message | ({"phase": phase} if phase else {})


def _content(text: str, pictures: Sequence[Picture]) -> str | list[Json]:
    if not pictures:
        return text
    images = [{"type": "input_image", "image_url": data_url(picture), "detail": "auto"} for picture in pictures]
    return [{"type": "input_text", "text": text}, *images] if text else images
