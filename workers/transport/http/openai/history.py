"""A client's history set beside a session's, to find how far they agree."""

import re
from collections.abc import Iterable
from itertools import groupby

from msgspec import Struct

from .....protocol.session import records as r
from .....protocol.session.fold import active
from .....protocol.settings.redact import PLACEHOLDER
from .....protocol.views.transcript import transcript
from .request import Exchange

ASIDE = "> **Perdure:** "  # begins a line of an answer that is ours and not the model's

_ASIDES = re.compile(f"^{re.escape(ASIDE)}.*", re.MULTILINE)
_FOLDED_THOUGHT = re.compile(r'<details type="reasoning"(?:(?!<details).)*?</details>', re.DOTALL)  # Open WebUI's
_KEPT = r.User | r.Steer | r.Reply | r.Result | r.Partial | r.End


class LoggedTurn(Struct):
    user: r.User
    records: list[r.AnyRecord]

    @property
    def end(self) -> r.End | None:
        return next((record for record in reversed(self.records) if isinstance(record, r.End)), None)


def turns_of(entries: Iterable[r.Entry]) -> list[LoggedTurn]:
    """The active turns, less the runs of routines, which no client has. A damaged `user` record agrees with none."""
    kept = (record for record in active(entries) if isinstance(record, _KEPT))
    turns = []
    for number, group in groupby(kept, lambda record: record.turn):
        records: list[r.AnyRecord] = list(group)
        user = records[0] if isinstance(records[0], r.User) else r.User(turn=number, content="\0")
        turns.append(LoggedTurn(user, records))
    return [turn for turn in turns if turn.user.origin is None]


def agreement(history: list[Exchange], turns: list[LoggedTurn]) -> int:
    """How many turns, from the first, the client and the session have in common."""
    for count, (exchange, turn) in enumerate(zip(history, turns, strict=False)):
        if not (same_prompt(exchange.prompt, turn.user.content) and _same_answer(exchange.answer, turn)):
            return count
    return min(len(history), len(turns))


def same_prompt(given: str, logged: str) -> bool:
    """Open WebUI wraps retrieved text around a prompt when it is new, and sends it bare from then on."""
    given = given.strip()
    logged = logged.strip()
    return _unmasks(given, logged) or ("</context>" in logged and given in logged.rpartition("</context>")[2])


def _same_answer(given: str, turn: LoggedTurn) -> bool:
    """A stream shows every round and a plain response the last.

    A client whose stream broke has only the beginning. That counts where the turn ran tools or did not finish: what
    happened then matters more than what was seen. Otherwise it cannot be told from an edit, and is taken for one.
    """
    spoken = (record for record in turn.records if not isinstance(record, r.Check))
    said = [message for message in transcript(spoken) if message.role == "assistant"]
    seen = _squash(given)
    whole = _squash("\n".join(message.content for message in said))
    replies = [_squash(message.content) for message in said if not message.partial]
    if any(_unmasks(seen, form, _squash(PLACEHOLDER)) for form in (whole, "".join(replies), *replies[-1:])):
        return True
    eventful = any(message.calls for message in said) or not turn.end or turn.end.outcome != "done"
    return eventful and whole.startswith(seen)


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


def model_words(answer: str) -> str:
    return _ASIDES.sub("", _FOLDED_THOUGHT.sub("", answer)).strip()


def _squash(answer: str) -> str:
    return "".join(model_words(answer).split())
