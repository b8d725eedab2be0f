"""OpenAI's chat completions, as the many servers speak them, and what they share with its Responses API."""

from collections.abc import Callable, Sequence
from typing import Any

from .....protocol.messages.loop import Picture
from .....protocol.session.records import Call, Tool
from .....protocol.session.usage import Usage
from .....protocol.settings.endpoints import is_azure
from ..interface import AssistantMessage, Listener, UserMessage
from . import failures
from .format import Format, data_url, is_jwt, join, members, safe_name
from .loose_json import Json, dumps, loads, mapping, mappings, string
from .reply import Draft, DraftCall

_ABORTS = ("error", "abort", "network_error", "insufficient_system_resource")
THOUGHT_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
_CALL_FIELDS = ("index", "id", "type", "function")
_MAX_USD = 1e6

_OPENAI = ("api.openai.com", ".openai.azure.com", ".cognitiveservices.azure.com")
_RETURNED_FIELDS = ("extra_content", "reasoning_details")
_OPENROUTER = "openrouter.ai"
# What these two ask for on a reply that another model made, in place of the reasoning that led to it.
_DEEPSEEK = "api.deepseek.com"
NO_REASONING = {"reasoning_content": ""}
GEMINI = "generativelanguage.googleapis.com"
NO_SIGNATURE = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}


class OpenAIDraft(Draft):
    _usd: float | None = None

    def _take_usage(self, usage: Json) -> None:
        details = mapping(usage.get("prompt_tokens_details") or usage.get("input_tokens_details"))
        counters = self._count(
            input=usage.get("prompt_tokens", usage.get("input_tokens")),
            output=usage.get("completion_tokens", usage.get("output_tokens")),
            total=usage.get("total_tokens"),
            cache_read=details.get("cached_tokens", usage.get("prompt_cache_hit_tokens")),
            cache_written=details.get("cache_write_tokens"),
        )
        cost = usage.get("cost")  # what OpenRouter charged; with the user's own key that is only its fee
        if self._origin == _OPENROUTER and isinstance(cost, int | float) and not usage.get("is_byok"):
            self._usd = float(cost) if 0 <= cost < _MAX_USD else None
        self._report(Usage(**counters, usd=self._usd))


class ChatDraft(OpenAIDraft):
    def __init__(self, origin: str, listener: Listener, price: Callable[[Usage], float | None]) -> None:
        super().__init__(origin, listener, price)
        self._by_index: dict[int | str | None, DraftCall] = {}
        self._fields: Json = {}
        self._details: list[Json] = []

    def _take(self, event: Json) -> None:
        choices = mappings(event.get("choices"))
        choice = choices[0] if choices else {}
        if usage := event.get("usage") or choice.get("usage") or mapping(event.get("x_groq")).get("usage"):
            self._take_usage(mapping(usage))
        if event.get("error") or event.get("object") == "error":
            raise failures.classify(200, event)
        if not choice:
            return
        if choice.get("error"):
            raise failures.classify(200, choice)
        self._recognised = True
        if delta := choice.get("delta"):
            self._take_delta(mapping(delta))
        elif not self.size:  # some streams end by repeating the whole message
            self._take_delta(mapping(choice.get("message")), whole=True)
        if (reason := string(choice.get("finish_reason"))).lower() not in ("", "null", "none"):
            if reason.lower() in _ABORTS:
                raise failures.cut(f"The model's server gave up on the reply ({reason}).")
            self._end_with(reason)

    def _take_delta(self, delta: Json, *, whole: bool = False) -> None:
        content = delta.get("content")
        if len(delta) > 1 or content is None:
            self._take_reasoning(delta)
            if refusal := string(delta.get("refusal")):
                self._refusal.append(refusal)
                self._say("text", refusal)
            for piece in mappings(delta.get("tool_calls")):
                self._take_call(piece, whole=whole)
            if not delta.get("tool_calls") and (function := delta.get("function_call")):  # the format's older form
                self._take_call({"function": function}, whole=whole)
        if type(content) is str:
            self._say("text", content)
        elif content:
            for part in mappings(content):
                self._say("thought", "".join(string(inner.get("text")) for inner in mappings(part.get("thinking"))))
                self._say("text", string(part.get("text")))

    def _take_reasoning(self, delta: Json) -> None:
        names = [name for name in THOUGHT_FIELDS if type(delta.get(name)) is str]
        if names:  # a server that sends two of them says the same in both
            name = max(names, key=lambda name: bool(delta[name]))
            if not self._said["thought"]:
                self._fields["thought_in"] = name
            self._say("thought", delta[name])
        for detail in mappings(delta.get("reasoning_details")):
            self._take_detail(detail)
        if extra := delta.get("extra_content"):
            self._fields["extra_content"] = self._keep(extra)

    def _take_detail(self, detail: Json) -> None:
        """OpenRouter streams a signed block of reasoning in pieces, and wants it back whole."""
        last = self._details[-1] if self._details else {}
        word = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(string(detail.get("type")))
        if word and not last.get("signature") and all(last.get(key) == detail.get(key) for key in ("type", "index")):
            text = string(last.get(word)) + string(detail.get(word))
            self._grow(len(string(detail.get(word))))
            new = {key: value for key, value in detail.items() if value and key != word and value != last.get(key)}
            last |= (new and self._keep(new)) | {word: text}
        else:
            self._keep(detail)
            self._append(self._details, detail)

    def _take_call(self, piece: Json, *, whole: bool) -> None:
        function = mapping(piece.get("function"))
        id = str(piece["id"]) if type(piece.get("id")) is int else string(piece.get("id"))
        name = string(function.get("name"))
        arguments = function.get("arguments")
        if type(arguments) is str:
            self._grow(len(arguments))
        else:
            arguments = "" if arguments is None else dumps(self._keep(arguments)).decode()
        extra = {key: value for key, value in piece.items() if key not in _CALL_FIELDS and value is not None}
        index = piece["index"] if type(piece.get("index")) in (int, str) else None
        call = None if whole else self._continued(index, id, name, arguments)
        if call is None:
            if not (id or name or arguments):
                return
            self._append(self._calls, call := DraftCall())
        if self._by_index.get(index) is not call:
            self._grow(len(str(index)))
            self._by_index[index] = call
        if id and not call.id:
            self._grow(len(id))
            call.id = id
        if name and name != call.name:  # either repeated on every piece, or itself in pieces
            self._grow(len(name))
            call.name = name if name.startswith(call.name) else call.name + name
        if call.arguments == ["{}"] and arguments.startswith("{"):
            call.arguments.clear()  # that was a placeholder
        if arguments and not (name and call.arguments == [arguments] and _is_whole(call)):  # or the call again
            call.arguments.append(arguments)
        if extra:
            call.fields |= self._keep(extra)

    def _continued(self, index: int | str | None, id: str, name: str, arguments: str) -> DraftCall | None:
        """The call that a piece adds to, or None if it starts one. An index is a key, and may be shared or absent."""
        call = self._calls[-1] if index is None and self._calls else self._by_index.get(index)
        if id and (call is None or call.id != id):
            known = next((other for other in reversed(self._calls) if other.id == id), None)
            if known and (call or not name):
                call = known
            elif call and call.id and (name or not arguments or _is_whole(call)):
                return None  # and not otherwise, since some servers make up an id for every piece
        if call is None:
            return self._calls[-1] if self._calls and not (id or name) else None
        if not (name and call.name and call.arguments):
            return call
        if name != call.name:
            return None
        repeated = id and (not arguments or call.arguments in ([arguments], ["{}"]))
        return call if repeated or not _is_whole(call) else None

    def _own_fields(self) -> Json:
        return self._fields | ({"reasoning_details": self._details} if self._details else {})


def _is_whole(call: DraftCall) -> bool:
    if not call.arguments or not call.arguments[-1].rstrip().endswith("}"):
        return False
    try:
        loads("".join(call.arguments))
    except ValueError:
        return False
    return True


class OpenAIFormat(Format):
    def headers(self, key: str) -> dict[str, str]:
        """Azure's newer URLs take a key as a bearer token, and its older ones only as `api-key`."""
        if not key:
            return {}
        azure = {"api-key": key} if is_azure(self._config.base_url) and not is_jwt(key) else {}
        return {"Authorization": f"Bearer {key}"} | azure

    def _cap(self, max_output_tokens: int) -> int:
        return min(filter(None, (max_output_tokens, self._config.max_output_tokens)), default=0)

    def _caching(self) -> Json:
        """Claude is cached only on request. With this field, OpenRouter marks the end of each request."""
        name = self._config.name.lstrip("~")
        routed = name.startswith("anthropic/") or (self._origin == _OPENROUTER and "claude" in name)
        return {"cache_control": {"type": "ephemeral"}} if routed else {}


class ChatCompletions(OpenAIFormat):
    path = "chat/completions"
    draft = ChatDraft

    def encode(self, message: UserMessage | AssistantMessage) -> bytes:
        if isinstance(message, UserMessage):
            return dumps(_user(message.text, message.pictures))
        messages = [self._assistant(message)]
        for result in message.results:
            messages.append({"role": "tool", "tool_call_id": self._id(result.call), "content": result.text})
        # A tool message can hold only text, and nothing may come between the results of one reply.
        for result in message.results:
            if result.pictures:
                messages.append(_user(f"The image returned by call {self._id(result.call)}:", result.pictures))
        return dumps(messages)[1:-1]

    def body(self, system: str, tools: Sequence[Tool], parts: Sequence[bytes], max_output_tokens: int) -> bytes:
        cap = self._cap(max_output_tokens)
        # OpenAI's reasoning models refuse the old name, and many other servers ignore the new one.
        word = b"max_completion_tokens" if self._origin.endswith(_OPENAI) else b"max_tokens"
        return join(self._baseline(system, tools), parts, b'],"%s":%d}' % (word, cap) if cap else b"]}")

    def _encode_baseline(self, system: str, tools: Sequence[Tool]) -> bytes:
        fields: Json = {"model": self._config.name, "stream": True, "stream_options": {"include_usage": True}}
        if tools:
            fields["tools"] = [_tool(tool) for tool in tools]
        if effort := self._config.effort:
            fields |= {"reasoning": {"effort": effort}} if self._origin == _OPENROUTER else {"reasoning_effort": effort}
        first = dumps({"role": "system", "content": system}) + b"," if system else b""
        return b'{%s"messages":[%s' % (members(self._with_extras(fields | self._caching(), tools)), first)

    def _assistant(self, message: AssistantMessage) -> Json:
        encoded: Json = {"role": "assistant", "content": message.text or None}
        if message.results:
            encoded["tool_calls"] = [self._call(result.call, n) for n, result in enumerate(message.results)]
        if self._origin == _DEEPSEEK:
            encoded |= NO_REASONING
        own = self._own(message.opaque)
        if (name := own.get("thought_in", "")) in THOUGHT_FIELDS:
            encoded[name] = message.thought
        return encoded | {name: value for name, value in own.items() if name in _RETURNED_FIELDS}

    def _call(self, call: Call, place: int) -> Json:
        own = self._own(call.opaque) or (NO_SIGNATURE if self._origin == GEMINI and not place else {})
        function = {"name": safe_name(call.name), "arguments": call.arguments}
        return {"id": self._id(call), "type": "function", "function": function, **own}

    def _id(self, call: Call) -> str:
        """OpenAI refuses long ids. Other servers keep meaning in theirs, so those go back as they came."""
        return safe_name(call.id, 40) if self._origin.endswith(_OPENAI) else call.id


def _tool(tool: Tool) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def _user(text: str, pictures: Sequence[Picture]) -> Json:
    if not pictures:
        return {"role": "user", "content": text}
    content: list[Any] = [{"type": "text", "text": text}] if text else []
    for picture in pictures:
        content.append({"type": "image_url", "image_url": {"url": data_url(picture)}})
    return {"role": "user", "content": content}
