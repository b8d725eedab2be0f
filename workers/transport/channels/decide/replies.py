"""What a channel says by itself, to a command or a message that cannot begin a turn."""

from .....protocol.channels import records as r
from .....protocol.channels.state import ChannelState, Question
from .....protocol.errors import Problem
from .....protocol.messages.loop import SessionInfo
from .....protocol.text import counted
from .....protocol.views.wording import advise_on_wait, describe_spent

MAX_LISTED = 20  # questions

HELP = """Write, and the agent answers. Reply to a report to go on with its session.

/allow or /deny REASON answers a question. If several are open, add its code.
/stop stops the turn.
/new begins a new session.
/status says what the session is doing.

Each also works with ! in place of /."""
NOT_A_CODE = "Nothing was allowed: only a question's code can follow `allow`. To set a condition, deny with a reason."
NOT_SHOWN = "Nothing was allowed, since that call could not be shown whole here. Use `perdure attach` or the console."

_OUTCOMES = {"allow": "Allowed", "allow_always": "Allowed", "deny": "Denied", "deny_always": "Denied"}


def outcome(question: Question, verdict: str | None) -> str:
    """How it was settled. An answer that was given here may have lost to another."""
    if verdict not in _OUTCOMES:
        return "Nobody answered in time, so it was not run" if verdict else "Its turn ended before it was answered"
    answer = question.answer
    return _OUTCOMES[verdict] + (f" by {answer.by}" if answer and answer.verdict == verdict else " elsewhere")


def too_late(question: Question) -> str:
    return f"That question is no longer open. {outcome(question, question.verdict)}: {question.asks.about}"


def to_press(state: ChannelState, question: str) -> str:
    """What a service shows for a moment to whoever pressed a button of that message."""
    if question in state.open:
        return ""
    settled = state.settled.get(question)
    return f"{outcome(settled, settled.verdict)}." if settled else "That question is no longer open."


def which_question(questions: list[Question], verdict: str, sign: str) -> str:
    if not questions:
        return "No question is open here."
    return "\n".join([f"Say which, as in {sign}{verdict} {questions[0].code}", *_listed(questions)])


def to_stop(stop: r.Stop) -> str:
    return f"Stopping turn {stop.turn}." if stop.turn else "No turn is running."


def to_queued(state: ChannelState, info: SessionInfo, key: str, sign: str, now: float) -> str:
    """Behind a turn that runs, the sign of work says enough."""
    if all(prompt.key != key for prompt in info.queue):
        return ""
    asked = [one for one in state.open.values() if one.asks.id.uid == info.uid]
    if asked and info.question:
        how = f"Send {sign}allow {asked[-1].code} or {sign}deny {asked[-1].code} REASON"
        return f"That is queued behind a question: {asked[-1].asks.about}\n{how}"
    return f"That is queued. {advise_on_wait(info.waiting, now)}" if info.waiting else ""


def skipped(problem: Problem) -> str:
    return f"That message had no effect. {problem}"


def status(state: ChannelState, chat: str, info: SessionInfo | None, now: float) -> str:
    lines = ["There is no session here yet. Write to begin one."]
    if info:
        doing = advise_on_wait(info.waiting, now) if info.waiting else "It is working." if info.run else "It is idle."
        lines = [f"Session {info.session} has had {counted(info.turns, 'turn')}. {doing}"]
        if info.queue:
            lines.append(f"Queued: {counted(len(info.queue), 'message')}.")
        lines += [f"Used: {describe_spent(info.meter.usage)}.", f"Workspace: {info.workspace}"]
    if here := [one for one in state.open.values() if one.chat == chat]:
        lines += ["Open questions:", *_listed(here)]
    return "\n".join([*lines, f"This chat's id: {chat}"])


def _listed(questions: list[Question]) -> list[str]:
    lines = [f"{one.code}: {one.asks.about}" for one in questions[:MAX_LISTED]]
    return [*lines, f"And {len(questions) - MAX_LISTED} more."] if len(questions) > MAX_LISTED else lines
