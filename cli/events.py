"""A session's events in plain words, for every command that follows a turn."""

from ..protocol.messages.events import Logged, explain_refusal
from ..protocol.session import records as r
from ..protocol.session.tools import subject_of
from ..protocol.text import one_line

RETRIED = "The answer was interrupted, and begins again."
_REMEDIES = {
    "refresh": "reading the key again",
    "drop_images": "leaving those images out",
    "compact": "summarising the context",
    "shorten": "asking for a shorter reply",
    "fall_back": "trying the next model",
}
_STOPS = {
    "cancelled": "The turn was cancelled.",
    "max_tokens": "The reply reached the model's limit on output. Raise model.max_output_tokens, or ask it to go on.",
    "max_turn_requests": "The turn reached limits.max_rounds. Ask it to go on, or raise that limit.",
}
_BRIEF = 200


def aside(event: Logged) -> str:
    """One line about a record that a person should hear of, or ""."""
    match event.record:
        case r.Notice(text=text):
            return text
        case r.Miss(remedy="retry") as miss if not miss.retry_at:
            return f"{one_line(miss.problem.message)} Trying again, with a change to the request."
        case r.Miss(remedy="retry") as miss:
            return f"{one_line(miss.problem.message)} Trying again in {max(0, miss.retry_at - miss.time):.1f} s."
        case r.Miss() as miss if miss.remedy in _REMEDIES:
            return f"{one_line(miss.problem.message)} Now {_REMEDIES[miss.remedy]}."
        case r.Summary():
            return "The earlier context was summarised."
        case r.Resume():
            return "The loop worker restarted; the turn goes on."
        case r.Dispatch() if event.call:
            return f"> {event.call.name} {brief(subject_of(event.call))}".rstrip()
        case r.Result() as result if result.status != "ok":
            return f"  {result.status}: {brief(result.text)}"
    return ""


def why_it_stopped(end: r.End) -> str:
    """For a turn that neither failed nor ended with the model's answer; otherwise ""."""
    return explain_refusal(end) or _STOPS.get(end.stop_reason or "", "")


def brief(text: str) -> str:
    line = one_line(text[: 2 * _BRIEF])
    return line if len(line) <= _BRIEF else f"{line[:_BRIEF]}..."


def whole_call(call: r.Call) -> str:
    """All that a permission would allow: nothing may be cut from it."""
    subject = subject_of(call)
    return f"{call.name} {subject if call.name in ('run', 'read_file', 'launch_app') else call.arguments}"
