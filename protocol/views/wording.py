"""A session's events in plain words. A front end chooses which to show and how, and takes the words from here.

They may quote a model, a tool or a server, so a front end must still keep them from being read as markup.
"""

import shlex
from datetime import datetime
from typing import TYPE_CHECKING, assert_never

from msgspec.structs import replace

from ..errors import PerdureError, Problem
from ..messages.events import Ended, Event, Logged, Said
from ..messages.jobs import Job
from ..messages.snapshots import Changes
from ..session import records as r
from ..session.tools import CHECK, TOOLS, arguments_of, subject_of
from ..session.usage import Totals
from ..text import counted, one_line, span

if TYPE_CHECKING:  # every client imports this module, and few need the rules
    from ..rules.judgement import Finding

BRIEF_CHARACTERS = 200
NOTABLE_WAIT_S = 10.0  # a shorter wait for the model is told of by its miss alone
RESTARTED = "The answer was interrupted, and begins again."
UNKNOWN = "unknown"

_ROUNDING_USD = 1e-8  # what may be left of an estimate that was added and taken back
_REMEDIES: dict[r.Remedy, str] = {
    "refresh": "Reading the key again.",
    "drop_images": "Trying again without images.",
    "compact": "Summarising the context.",
    "shorten": "Asking for a shorter reply.",
    "fall_back": "Trying the next model.",
}
AWAITED: dict[r.Awaited, str] = {
    "time": "a set time",
    "permission": "permission",
    "model": "the model",
    "key": "a key",
    "child": "its helper",
    "job": "a job",
    "login": "a login",
}
UNFINISHED = {"max_tokens": "cut off", "refusal": "refused", "partial": "partial"}  # of a reply, by how it stopped
STANDING: dict[r.Verdict, str] = {"allow_always": "always", "deny_always": "never"}
GIVE_KEY = "Set it in config.toml, or run `perdure down` and then `perdure up` from a shell that has it."
_STOPS: dict[r.StopReason | None, str] = {
    "cancelled": "The turn was cancelled.",
    "max_tokens": "The reply was cut off at the model's limit on output. "
    "Raise model.max_output_tokens, or ask it to go on.",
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
        case r.Park():
            return _describe_park(record)
        case r.Wake():
            return "Trying again now." if record.early else ""
        case r.Queued():
            return f"Queued as {record.seq}: {brief(record.prompt.content)}{attachment_labels(record.prompt)}"
        case r.Withdrawn():
            return f"The queued prompt {record.queued} will not run. {record.reason}"
        case r.Check():
            return "The model has finished, so the check runs."
        case r.Snapshot():
            return record.problem and f"This turn's changes cannot be shown or undone. {record.problem}"
        case r.Undone():
            return describe_undone(record)
        case r.Briefing() | r.Undo():
            return ""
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


def describe_finding(finding: "Finding") -> str:
    """Why one part of a call is denied, asked about or allowed."""
    part = f"`{brief(finding.part)}`"
    if finding.action == "mode":
        return f"No rule can allow it, because {finding.doubt}." if finding.doubt else f"No rule covers {part}."
    rule = f"`{one_line(finding.rule)}`"
    rule = f"the user's standing answer {rule}" if finding.is_standing else f"the rule {rule} in {finding.source}"
    if finding.doubt:
        return f"The command cannot be checked against {rule}, because {finding.doubt}."
    verb = {"deny": "denied", "ask": "to be asked about", "allow": "allowed"}[finding.action]
    return f"By {rule}, {part} is {verb}."


def describe_offer(question: r.Question, verdict: r.Verdict) -> str:
    """What such an answer would go on to hold for, or "" if it would hold only this once."""
    return ", ".join(f"`{one_line(rule)}`" for rule in question.stored_by(verdict))


def describe_changes(changes: Changes) -> str:
    """What goes beside the diff."""
    count = len(changes.files)
    lines = [f"{count} file{'s' * (count != 1)} changed." if count else "No file was changed.", *changes.notices]
    return "\n".join(lines + [f"Not covered: {', '.join(changes.uncovered)}"] * bool(changes.uncovered))


def describe_undone(undone: r.Undone) -> str:
    if undone.problem:
        return f"Turn {undone.undoes} was not {'redone' if undone.redo else 'undone'}. {undone.problem}"
    lists = {
        "Put back": undone.restored,
        "Removed": undone.removed,
        "Kept": undone.kept,
        "Not covered": undone.uncovered,
    }
    lines = [f"{heading}: {', '.join(names)}" for heading, names in lists.items() if names]
    if undone.files:
        outcome = f"{'Redid' if undone.redo else 'Undid'} {'part of ' * bool(undone.kept)}turn {undone.undoes}."
    else:
        outcome = f"Nothing of turn {undone.undoes} could be {'brought' if undone.redo else 'taken'} back."
        lines += ["Another turn can be named by its number."] * bool(undone.kept)
    return "\n".join([outcome, *lines])


def describe_spent(usage: Totals) -> str:
    tokens = describe_tokens(usage)
    tokens = "tokens unknown" if tokens == UNKNOWN else f"{tokens} token{'s' * (tokens != '1')}"
    return f"{tokens}, cost {describe_cost(usage)}"


def describe_usage(usage: Totals) -> str:
    read = describe_estimated(usage.input_tokens, usage)
    written = describe_reported(usage.output_tokens, usage)
    parts = [f"{read} tokens in", f"{written} out", f"cost {describe_cost(usage)}"]
    if usage.unreported_rounds:
        parts.append(counted(usage.unreported_rounds, "unreported round"))
    return ", ".join(parts)


def describe_tokens(usage: Totals) -> str:
    """Input and output together: "1,234", "~1,234" with an estimate in it, or "unknown"."""
    return describe_estimated(usage.input_tokens + usage.output_tokens, usage)


def describe_estimated(reported: int | None, usage: Totals) -> str:
    """One of the counts of `usage` that include input, which is what is estimated of an unreported round."""
    estimate = usage.budget_tokens - usage.input_tokens - usage.output_tokens
    if reported is not None and usage.unreported_rounds and estimate > 0:
        return f"~{reported + estimate:,}"
    return describe_reported(reported, usage)


def describe_reported(reported: int | None, usage: Totals) -> str:
    """A count of `usage` that has no estimate: "1,234", "1,234+" for at least that, or "unknown"."""
    if reported is None or (usage.unreported_rounds and not usage.input_tokens and not usage.output_tokens):
        return UNKNOWN
    return f"{reported:,}{'+' * bool(usage.unreported_rounds)}"


def describe_cost(usage: Totals) -> str:
    """Such as "$1.2345", after "~" if it holds an estimate and before "+" if a part has no price. Or "unknown"."""
    if usage.cost_usd is not None and not usage.unreported_rounds:
        return _dollars(usage.cost_usd)
    usd = max(usage.budget_usd, usage.cost_usd or 0.0)
    if usd < _ROUNDING_USD:
        return UNKNOWN
    if usage.cost_usd is None:
        return f"{'~' * bool(usage.unreported_rounds)}{_dollars(usd)}+"
    return f"~{_dollars(usd)}" if usd - usage.cost_usd >= _ROUNDING_USD else f"{_dollars(usd)}+"


def describe_job(job: Job) -> str:
    if job.state == "running":
        return f"Job {job.number} is running."
    if job.state == "stopped":
        return f"Job {job.number} was stopped."
    return f"Job {job.number} {'was lost' if job.state == 'lost' else 'has ended'}: {job.ending}."


def awaited_in_short(park: r.Park) -> str:
    return f"job {park.job}" if park.job else AWAITED[park.awaits] + "s" * bool(park.others)


def awaited(park: r.Park) -> str:
    """What follows "waiting for", such as `permission: run make test`."""
    return ": ".join(filter(None, _what_and_which(park)))


def describe_wait(park: r.Park, now: float | None = None) -> str:
    """What a parked turn waits for, since when and until when, in this host's time. Give `now` if it is read later."""
    today = now or park.time
    until = f" until {clock_time(park.until, today)}" if park.until else ""
    times = f"since {clock_time(park.since, today)}{until}"
    if park.awaits == "time":
        return f"Waiting {times}, as the model asked."
    what, about = _what_and_which(park)
    return f"Waiting for {what} {times}" + (f": {about.rstrip('.')}." if about else ".")


def advise_on_wait(park: r.Park, now: float | None = None) -> str:
    """Likewise, with what to do where a key or a login is missing."""
    return f"{describe_wait(park, now)} {key_advice(park)}".rstrip()


def key_advice(park: r.Park) -> str:
    """A key file or command is tried again by itself, and the wait's own words say what is wrong with it."""
    if park.login:
        return login_problem(park.login).hint
    return GIVE_KEY if park.awaits == "key" and not park.until else ""


def login_problem(login: r.Login) -> Problem:
    message = f"The MCP server {login.server!r} is not available: {login.reason}."
    return Problem("mcp_login", message, f"Run `perdure mcp login {shlex.quote(login.url or login.server)}`.")


def clock_time(time: float, beside: float) -> str:
    """Local. It has its date unless that is the date of `beside`."""
    try:
        moment = datetime.fromtimestamp(time)
        return f"{moment:%H:%M:%S}" if moment.date() == datetime.fromtimestamp(beside).date() else f"{moment:%F %H:%M}"
    except (ValueError, OverflowError, OSError):
        return "further notice"


def describe_call(call: r.Call) -> str:
    """One short line, such as `run make test`."""
    return f"{brief(call.name)} {brief(subject_of(call))}".strip()


def describe_check(call: r.Call) -> str:
    """Likewise for a turn's check, which must not pass for a call of the model's: `check make test`."""
    return f"{CHECK} {brief(subject_of(call))}"


def whole_call(call: r.Call) -> str:
    """All that a permission would allow, so no text is cut or left out."""
    try:
        arguments = arguments_of(call).items()  # a question names the hosts in its reason
        texts = [value for name, value in arguments if name != "hosts" and not isinstance(value, int | float)]
    except PerdureError:
        texts = []
    subject_is_all = call.name in TOOLS and texts == [subject_of(call)]
    return f"{call.name} {texts[0] if subject_is_all else call.arguments}"


def attachment_labels(said: r.User | r.Steer) -> str:
    """To follow a message's words."""
    return " [image]" * len(said.images) + "".join(f" {file_label(file.name)}" for file in said.files)


def file_label(name: str) -> str:
    return f"[file: {one_line(name)}]"


def brief(text: str) -> str:
    line = one_line(text[: 2 * BRIEF_CHARACTERS])
    return line if len(line) <= BRIEF_CHARACTERS else f"{line[:BRIEF_CHARACTERS]}…"


def _dollars(usd: float) -> str:
    """With more than four decimals where those would all be zero."""
    decimals = next((count for count in range(4, 9) if round(usd, count)), 4)
    return f"${usd:,.{decimals}f}"


def _what_and_which(park: r.Park) -> tuple[str, str]:
    return awaited_in_short(park), park.about or ", ".join([park.child, *park.others])


def _describe_park(park: r.Park) -> str:
    """A question and a delegated task have been told of already."""
    if park.awaits in ("key", "job", "login") or (park.awaits == "child" and park.about):
        return advise_on_wait(park)
    notable = park.awaits == "time" or (park.awaits == "model" and park.until - park.time >= NOTABLE_WAIT_S)
    return describe_wait(replace(park, about="")) if notable else ""


def _describe_miss(miss: r.Miss) -> str:
    """A miss that is given up is told of by the turn's end."""
    if miss.remedy not in ("retry", "wait"):
        remedy = _REMEDIES.get(miss.remedy, "")
    elif miss.retry_at:
        wait_s = max(0, miss.retry_at - miss.time)
        remedy = f"Trying again in {wait_s:.1f} s." if wait_s < 60 else f"Trying again in {span(wait_s)}."
    else:
        remedy = "Trying again, with a change to the request."
    return remedy and f"{one_line(miss.problem.message)} {remedy}"
