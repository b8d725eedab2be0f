"""What a person types to answer a question, in `run` and in the chat."""

import re

from ..protocol.session.records import Question, Verdict
from ..protocol.views.wording import describe_offer

_WORDS: dict[str, Verdict] = {
    **dict.fromkeys(("y", "yes"), "allow"),
    **dict.fromkeys(("n", "no"), "deny"),
    **dict.fromkeys(("a", "always"), "allow_always"),
    "never": "deny_always",
}


def choices(question: Question) -> str:
    always, never = (describe_offer(question, verdict) for verdict in ("allow_always", "deny_always"))
    offers = ["[y]es, [n]o or `no REASON`"]
    if always and always == never:
        offers.append(f"[a]lways or `never` in this session for {always}")
    else:
        offers += filter(None, (always and f"[a]lways in this session for {always}", never and f"`never` for {never}"))
    return "; ".join(offers)


def read(typed: str) -> tuple[Verdict, str] | None:
    """With the reason for a denial. A yes with more words is no answer, since they may be a condition."""
    word, reason = (*re.split(r"[,.:;]*\s+", typed.strip(), maxsplit=1), "")[:2]
    verdict = _WORDS.get(word.lower())
    return (verdict, reason) if verdict and (verdict == "deny" or not reason) else None
