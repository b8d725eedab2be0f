"""A completion in OpenAI's shapes, whole or in chunks."""

from typing import Any

import msgspec

from .....protocol.messages.events import Ended
from .....protocol.session.usage import Totals
from .. import sse
from .deltas import Delta
from .request import Chat

MODEL = "perdure"  # and "perdure/NAME" for each name under [models]
DONE = b"data: [DONE]\n\n"

_FINISH_REASONS = {"max_tokens": "length", "max_turn_requests": "length", "refusal": "content_filter"}


class Answer:
    def __init__(self, chat: Chat, id: str, created: float) -> None:
        self._chat = chat
        self._head = {"id": f"chatcmpl-{id}", "created": int(created), "model": chat.model or MODEL}

    def whole(self, said: Delta, finish: str, usage: Totals | None) -> dict[str, Any]:
        choice = {"index": 0, "message": {"role": "assistant", **said}, "finish_reason": finish}
        return {**self._head, "object": "chat.completion", "choices": [choice], **_usage(usage)}

    def chunk(self, delta: Delta, finish: str | None = None, usage: Totals | None = None) -> bytes:
        return self._event([{"index": 0, "delta": delta, "finish_reason": finish}], usage)

    def closing(self, finish: str, usage: Totals | None) -> bytes:
        """A client that did not ask for a chunk without choices may trip over one."""
        if usage and self._chat.usage_chunk:
            return self.chunk({}, finish) + self._event([], usage) + DONE
        return self.chunk({}, finish, usage) + DONE

    def _event(self, choices: list[Any], usage: Totals | None) -> bytes:
        chunk = {**self._head, "object": "chat.completion.chunk", "choices": choices, **_usage(usage)}
        return sse.event(msgspec.json.encode(chunk))


def outcome(ended: Ended) -> tuple[str, Totals | None]:
    """Usage that nobody reported is left out, since zero would be a claim."""
    usage = ended.turn_usage
    reported = usage.input_tokens or usage.output_tokens
    return _FINISH_REASONS.get(ended.end.stop_reason or "", "stop"), usage if reported else None


def _usage(usage: Totals | None) -> dict[str, Any]:
    if usage is None:
        return {}
    # The format requires a total, so the sum stands in where the provider gave none.
    total = usage.input_tokens + usage.output_tokens if usage.total_tokens is None else usage.total_tokens
    counts = {"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens, "total_tokens": total}
    return {"usage": {**counts, "prompt_tokens_details": {"cached_tokens": usage.cached_tokens}}}
