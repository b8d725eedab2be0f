"""A session's events in plain words. A front end chooses which to show and how, and takes the words from here.

They may quote a model, a tool or a server, so a front end must still keep them from being read as markup.
"""

from typing import assert_never

from ..errors import PerdureError
from ..messages.events import Ended, Event, Logged, Said
from ..session import records as r
from ..session.tools import TOOLS, arguments_of, subject_of
from ..text import one_line

BRIEF_CHARACTERS = 200
RESTARTED = "The answer was interrupted, and begins again."

_REMEDIES: dict[r.Remedy, str] = {
    "refresh": "Reading the key again.",
    "drop_images": "Trying again without images.",
    "compact": "Summarising the context.",
    "shorten": "Asking for a shorter reply.",
    "fall_back": "Trying the next model.",
}
_STOPS: dict[r.StopReason | None, str] = {
    "cancelled": "The turn was cancelled.",
    "max_tokens": "The reply reached the model's limit on output. Raise model.max_output_tokens, or ask it to go on.",
    "max_turn_requests": "The turn reached limits.max_rounds. Ask it to go on, or raise that limit.",
}


def describe(event: Event) -> str:
    """What a person should hear of an event besides the conversation itself, or ""."""
    if isinstance(event, Said):
        return RESTARTED if event.anew else ""
    if isinstance(event, Logged):
        return describe_record(event.record, event.call)
    return describe_end(event.end) if isinstance(event, Ended) else ""


def describe_record(record: r.AnyRecord, call: r.Call | None = None) -> str:
    """`call` is the one that the record is about."""
    match record:
        case r.Notice():
            return record.text
        case r.Miss():
            return _describe_miss(record)
        case r.Summary():
            return "The earlier context was summarised."
        case r.Resume():
            return "The loop worker restarted; the turn goes on."
        case r.Rewind():
            return f"The session was rewound to turn {record.to_turn}."
        case r.Question():
            return f"{describe_call(record.about)} needs your permission."
        case r.Answer():
            return "Nobody answered in time, so the call was not made." if record.verdict == "expired" else ""
        case r.Dispatch():
            return describe_call(call) if call else ""
        case r.Result():
            return "" if record.status == "ok" else f"{record.status}: {brief(record.text)}"
        case r.End():
            return describe_end(record)
        case r.User() | r.Steer() | r.Reply() | r.Partial():  # the conversation itself
            return ""
        case r.Start() | r.Change() | r.Request() | r.Cancel() | r.Pardon() | r.Checkpoint():
            return ""
        case _:
            assert_never(record)


def describe_end(end: r.End) -> str:
    """Why a turn stopped, unless it ended with the model's answer."""
    if end.problem:
        return str(end.problem)
    if end.stop_reason != "refusal":
        return _STOPS.get("cancelled" if end.outcome == "cancelled" else end.stop_reason, "")
    if not end.refusal:  # logged in format 1
        return "The model refused to answer."
    reason = end.refusal.rstrip(".")
    return f"The model refused to answer: {reason}. This turn has left its context, and stays in the log."


def describe_call(call: r.Call) -> str:
    """One short line, such as `run make test`."""
    return f"{brief(call.name)} {brief(subject_of(call))}".strip()


def whole_call(call: r.Call) -> str:
    """All that a permission would allow, so no text is cut or left out."""
    try:
        texts = [value for value in arguments_of(call).values() if not isinstance(value, int | float)]
    except PerdureError:
        texts = []
    subject_is_all = call.name in TOOLS and texts == [subject_of(call)]
    return f"{call.name} {texts[0] if subject_is_all else call.arguments}"


def brief(text: str) -> str:
    line = one_line(text[: 2 * BRIEF_CHARACTERS])
    return line if len(line) <= BRIEF_CHARACTERS else f"{line[:BRIEF_CHARACTERS]}…"


def _describe_miss(miss: r.Miss) -> str:
    """A miss that is given up is told of by the turn's end."""
    if miss.remedy != "retry":
        remedy = _REMEDIES.get(miss.remedy, "")
    elif miss.retry_at:
        remedy = f"Trying again in {max(0, miss.retry_at - miss.time):.1f} s."
    else:
        remedy = "Trying again, with a change to the request."
    return remedy and f"{one_line(miss.problem.message)} {remedy}"
