"""A client's history set beside a session's, to find how far they agree."""

import re
from contextlib import suppress
from typing import NamedTuple, Self

from msgspec import Struct

from .....protocol.session import records as r
from .....protocol.session.output import json_in
from .....protocol.settings.redact import PLACEHOLDER
from .....protocol.views.transcript import transcript
from .request import Chat, Exchange
from .wrappers import Unwrapped, unwrap

ASIDE = "> **Perdure:** "  # begins a line of an answer that is ours and not the model's
MAX_SHIFT_TURNS = 16  # how far from a session's end the last turn of a summarised history is looked for

_ASIDES = re.compile(f"^{re.escape(ASIDE)}.*", re.MULTILINE)
_FOLDED_THOUGHT = re.compile(r'<details type="reasoning"(?:(?!<details).)*?</details>', re.DOTALL)  # Open WebUI's
_SQUASHED_PLACEHOLDER = "".join(PLACEHOLDER.split())


class Gist(Struct, frozen=True, kw_only=True):
    """As much of a logged turn as it takes to recognise it in a request."""

    number: int
    key: str
    prompt: Unwrapped
    was_wrapped: bool
    images: list[str]  # the names of their blobs
    schema: str
    streamed: str  # every round's words, less white space
    answers: set[str]  # each form in which a client may have got the whole answer, likewise
    made_calls: bool
    end: r.End | None

    @classmethod
    def of(cls, user: r.User, records: list[r.AnyRecord]) -> Self:
        """A stream shows every round, a plain response the last, and either under a schema only its JSON."""
        spoken = (record for record in records if not isinstance(record, r.Check))
        said = [message for message in transcript(spoken) if message.role == "assistant"]
        streamed = _squash("\n".join(message.content for message in said))
        replies = [_squash(message.content) for message in said if not message.partial]
        answers = {streamed, "".join(replies), *replies[-1:]}
        if user.schema:
            answers.add(_squash(_output_in(said[-1].content if said else "")))
        prompt = unwrap(user.content)
        return cls(
            number=user.turn,
            key=user.key,
            prompt=prompt,
            was_wrapped=prompt.words != user.content.strip(),
            images=[image.blob for image in user.images],
            schema=user.schema,
            streamed=streamed,
            answers=answers,
            made_calls=any(message.calls for message in said),
            end=next((record for record in records if isinstance(record, r.End)), None),
        )


class Agreement(NamedTuple):
    exchanges: int  # how many of the client's, from its first, the session has
    turns: int  # how many of the session's lead up to the last of those


def agreement(chat: Chat, turns: list[Gist]) -> Agreement:
    """A client that has summarised its first messages sends only the later ones. The session still has them all."""
    starts = [0]
    if chat.is_summarised:
        likely = len(turns) - len(chat.history)
        starts += range(max(likely - MAX_SHIFT_TURNS, 1), min(likely + MAX_SHIFT_TURNS, len(turns)) + 1)
    count, start = max((_count_in_common(chat.history, turns[start:]), start) for start in starts)
    if chat.history and not count:
        return Agreement(0, 0)
    return Agreement(count, start + count)


def same_prompt(given: str, turn: Gist) -> bool:
    prompt = unwrap(given)
    if prompt.doubtful and prompt.doubtful != turn.prompt.doubtful:
        return False
    return prompt.files == turn.prompt.files and _unmasks(prompt.words, turn.prompt.words)


def _count_in_common(history: list[Exchange], turns: list[Gist]) -> int:
    for count, (exchange, turn) in enumerate(zip(history, turns, strict=False)):
        if not (_recalls_prompt(exchange.prompt, turn) and _recalls_answer(exchange.answer, turn)):
            return count
    return min(len(history), len(turns))


def _recalls_prompt(given: str | None, turn: Gist) -> bool:
    """An old message comes without its retrieved text, and an operator's template may have had more after that."""
    if given is None or same_prompt(given, turn):
        return True
    prompt = unwrap(given)
    return turn.was_wrapped and not prompt.doubtful and prompt.words in turn.prompt.words


def _recalls_answer(given: str, turn: Gist) -> bool:
    """A client whose stream broke has only the beginning.

    That counts where the turn ran tools or did not finish: what happened then matters more than what was seen.
    Otherwise it cannot be told from an edit, and is taken for one.
    """
    seen = _squash(given)
    if any(_unmasks(seen, answer, _SQUASHED_PLACEHOLDER) for answer in turn.answers):
        return True
    eventful = turn.made_calls or not turn.end or turn.end.outcome != "done"
    return eventful and turn.streamed.startswith(seen)


def _unmasks(given: str, logged: str, placeholder: str = PLACEHOLDER) -> bool:
    """Whether the two are the same but for secrets, which the log does not hold."""
    first, *others = logged.split(placeholder)
    if not others or not given.startswith(first):
        return given == logged
    at = len(first)
    for part in others[:-1]:
        if (found := given.find(part, at + 1)) < 0:
            return False
        at = found + len(part)
    return given[at + 1 :].endswith(others[-1])


def _output_in(reply: str) -> str:
    with suppress(ValueError):
        return json_in(reply)
    return ""


def model_words(answer: str) -> str:
    return _ASIDES.sub("", _FOLDED_THOUGHT.sub("", answer)).strip()


def _squash(answer: str) -> str:
    return "".join(model_words(answer).split())
