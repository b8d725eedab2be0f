"""From the log, which is raw, to a request that a strict provider accepts.

Every repair is made here and none is stored, so no record can wedge a session. The same state gives the same bytes.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from msgspec.structs import replace

from ....protocol.messages.loop import Picture
from ....protocol.session import records as r
from ....protocol.session.history import MAX_SHOWN_IMAGES, Exchange, text_for_model
from ....protocol.session.state import State
from ....protocol.session.tools import has_succeeded, subject_of
from ....protocol.text import each_text
from .interface import AssistantMessage, Fitted, Model, ToolMessage, UserMessage

SUMMARY_HEADING = (
    "[History, not a new request. This summary stands for earlier messages, and for any work on the latest request "
    "that is not shown below.]\n\n"
)
UNKNOWN = "The call was interrupted and its outcome is unknown. It may have taken effect: check before repeating it."
BLIND = "[An image was left out: this model does not support image input. Use text-based inspection instead.]"
STALE = "[An older image was left out.]"
REJECTED = "[An image was left out: the provider refused a request with it. Use text-based inspection, or another.]"
SURPLUS = f"[An image was left out: at most {MAX_SHOWN_IMAGES} are shown at once.]"
CHECK_FAILED = "[The task is done only when this command succeeds, and it has not: {command}]\n\n{output}"
NOTHING = "(empty)"
NO_REPLY = "(no reply)"
LARGE_REBUILD, LARGE_TOKENS = 200, 25_000  # from this many exchanges or tokens, encoding is done in a thread

_TAG = (
    r"[|｜][^\s<>]{1,64}>|[^\s<>|]{1,64}\|>|/?SYS>>|function="
    r"|/?(?:tool_calls?|tool_response|tools|function_calls?|function_results?|think|s|bos|eos|(?:start|end)_of_\w{1,64})>"
)
_SQUARE = r"/?(?:INST|SYSTEM_PROMPT|TOOL_CALLS|TOOL_RESULTS|AVAILABLE_TOOLS)\]"
_ANGLE_TAG = re.compile(rf"<(?= {{0,8}}(?:{_TAG}))")
_SQUARE_TAG = re.compile(rf"\[(?= {{0,8}}{_SQUARE})")
_INERT_TAG = re.compile(rf"< (?=( {{0,8}}(?:{_TAG})))|\[ (?=( {{0,8}}{_SQUARE}))")
_TAG_CHARACTERS, _PIECE_CHARACTERS = 128, 16 * 1024  # the first is more than any tag has


def inert(text: str) -> str:
    """A space in a chat template's control tag keeps a server from reading it as one. A tag that has spaces gets one
    more, so that the way back is never in doubt.

    Long text is done in pieces, since no other thread runs during one substitution.
    """
    pieces = []
    for start in range(0, len(text), _PIECE_CHARACTERS):
        end = start + _PIECE_CHARACTERS
        beyond = text[end : end + _TAG_CHARACTERS]  # shows whether the piece ends inside a tag
        spaced = _spaced(text[start:end] + beyond)
        pieces.append(spaced[: len(spaced) - len(_spaced(beyond))])
    return "".join(pieces)


def as_it_was(value: Any, state: State) -> Any:
    """The model's words or a call's arguments, less the space in each tag that it was shown inert and has copied."""

    @cache
    def was_shown(tag: str) -> bool:
        return any(tag in text or tag.replace("/", "", 1) in text for text in _made_inert(state))

    def without_space(found: re.Match[str]) -> str:
        bracket = found[0][0]
        return bracket if was_shown(bracket + (found[1] or found[2])) else found[0]

    return each_text(value, lambda text: _INERT_TAG.sub(without_space, text))


def _made_inert(state: State) -> Iterator[str]:
    yield from (state.system, state.history.summary, *(tool.description for tool in state.tools))
    for exchange in state.history.exchanges:
        if not isinstance(exchange.message, r.Reply):
            yield text_for_model(exchange.message)
        yield from (result.text for result in exchange.results)


def _spaced(text: str) -> str:
    return _SQUARE_TAG.sub("[ ", _ANGLE_TAG.sub("< ", text))


def valid_arguments(arguments: str) -> str:
    """Servers parse the calls in the history, and refuse the whole request for one that a model broke off."""
    try:
        json.dumps(parsed := json.loads(arguments), allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        return "{}"
    return arguments if isinstance(parsed, dict) else "{}"


def valid_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "unnamed"


def unique_id(id: str, taken: Callable[[str], bool], reply: int, index: int) -> str:
    """Models leave ids out and repeat them."""
    while not id or taken(id):
        id = f"{id or 'call'}_{reply}_{index}"
    return id


@dataclass(frozen=True)
class Prefix:
    """The encoded context of a session's last request. The next one encodes only what has been added."""

    made_for: tuple[object, ...] = ()
    source: list[Exchange] = field(default_factory=list)  # compaction and rewind make a new list
    count: int = 0
    parts: list[bytes] = field(default_factory=list)
    call_ids: frozenset[str] = frozenset()
    system: str = ""
    users_turn: bool = True  # whether a user message may come next

    def is_slow_to_extend(self, state: State, model: Model) -> bool:
        added = state.history.exchanges[self._reusable(state, model).count :]
        large = len(added) > LARGE_REBUILD or sum(exchange.tokens for exchange in added) > LARGE_TOKENS
        return large or any(exchange.message.seq in state.history.pictured for exchange in added)

    def extended(self, state: State, model: Model, fitted: Mapping[str, Fitted]) -> "Prefix":
        """`fitted` has the images that are shown, by blob."""
        old = self._reusable(state, model)
        exchanges = state.history.exchanges
        parts = list(old.parts)
        ids = old.call_ids
        users_turn = old.users_turn
        for exchange in (added := exchanges[old.count :]):
            images = _Images(fitted, _in_place_of_images(exchange, state, model.name))
            message = _message(exchange, state, model.name, ids, images)
            if isinstance(message, UserMessage) and not users_turn:
                parts.append(model.encode(AssistantMessage(NO_REPLY)))  # some chat templates insist on alternation
            elif isinstance(message, AssistantMessage):
                ids = ids.union(result.call.id for result in message.results) if message.results else ids
                parts = parts or [model.encode(UserMessage(NOTHING))]  # the prompt before it was damaged
            if message:
                parts.append(model.encode(message))
                users_turn = isinstance(message, AssistantMessage)
        parts = parts or [model.encode(UserMessage(NOTHING))]
        return Prefix(old.made_for, exchanges, old.count + len(added), parts, ids, old.system, users_turn)

    def body(self, state: State, model: Model, max_output_tokens: int) -> bytes:
        tools = [tool if "<" not in tool.description else _inert_tool(tool) for tool in state.shown_tools]
        return model.body(self.system, tools, self.parts, max_output_tokens)

    def _reusable(self, state: State, model: Model) -> "Prefix":
        history = state.history
        made_for = model, model.name in state.blind, state.reasoning_from, history.surroundings
        if self.made_for == made_for and self.source is history.exchanges:
            return self
        parts = [model.encode(UserMessage(SUMMARY_HEADING + inert(history.summary)))] if history.summary else []
        system = inert(state.system)
        return Prefix(made_for, history.exchanges, parts=parts, system=system, users_turn=not parts)


@dataclass
class _Images:
    """Those of one exchange, on their way into a request."""

    fitted: Mapping[str, Fitted]
    instead: str  # if set, it takes the place of them all
    taken: int = 0

    def take(self, images: list[r.Image]) -> tuple[list[Picture], list[str]]:
        """Those to send, and what the model is told of them."""
        if self.instead:
            return [], [self.instead] if images else []
        found = [self.fitted[image.blob] for image in images[: MAX_SHOWN_IMAGES - self.taken]]
        self.taken += len(found)
        notes = [f"[{one.note}]" for one in found if one.note]
        if len(found) < len(images):
            notes.append(SURPLUS)
        return [one.picture for one in found if one.picture], notes


def _in_place_of_images(exchange: Exchange, state: State, model: str) -> str:
    if model in state.blind:
        return BLIND
    if exchange.images_rejected:
        return REJECTED
    return "" if exchange.message.seq in state.history.pictured else STALE


def _message(
    exchange: Exchange, state: State, model: str, ids: frozenset[str], images: _Images
) -> UserMessage | AssistantMessage | None:
    """None for a reply with nothing in it, and for a check that passed."""
    message = exchange.message
    if not isinstance(message, r.Reply):
        return UserMessage(*_content(message, images))
    if isinstance(message, r.Check):
        return _failed_check(message, exchange.results)
    own = message.model == model and message.seq >= state.reasoning_from
    results: list[ToolMessage] = []
    by_index = {result.index: result for result in exchange.results}
    taken: set[str] = set()
    for index, call in enumerate(message.calls):
        taken.add(id := unique_id(call.id, lambda id: id in ids or id in taken, message.seq, index))
        call = r.Call(id, valid_name(call.name), valid_arguments(call.arguments), call.opaque if own else None)
        result = by_index.get(index) or r.Result(reply=message.seq, index=index, status="unknown", text=UNKNOWN)
        text, pictures = _content(result, images)
        results.append(ToolMessage(call, text, result.status != "ok", pictures))
    text = text_for_model(message)
    if not results and not text.strip():
        return None
    return AssistantMessage(text if text.strip() else "", results, *((message.thought, message.opaque) if own else ()))


def _failed_check(check: r.Check, results: list[r.Result]) -> UserMessage | None:
    """Not as a call: providers refuse one that lacks the reasoning or the signature that their model gives it."""
    if not (check.calls and results) or has_succeeded(results[0]):
        return None
    return UserMessage(inert(CHECK_FAILED.format(command=subject_of(check.calls[0]), output=results[0].text)))


def _content(message: r.User | r.Steer | r.Result, images: _Images) -> tuple[str, list[Picture]]:
    text = inert(text_for_model(message))
    pictures, notes = images.take(message.images)
    if notes:
        text = "\n".join([text, *notes]).lstrip()
    return text if text.strip() else NOTHING, pictures


def _inert_tool(tool: r.Tool) -> r.Tool:
    return replace(tool, description=inert(tool.description))
