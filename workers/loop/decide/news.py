"""What a record has to tell, and to whom.

A turn that came from a chat answers there. A turn with `notify` sends a report: its outcome, cost and changes above
its answer. Both put their questions, and say how each was settled. A channel with `alerts` also hears of trouble that
is not addressed to it.

Each function takes the state as the record met it. The same decides which channels get a mark when the record is
appended, and what they are told when it is read back.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ....protocol.channels.records import Asking, Block, QuestionId, digest
from ....protocol.messages.channels import News
from ....protocol.routines import receipt
from ....protocol.routines import records as routine_records
from ....protocol.session import records as r
from ....protocol.session.billing import day_of
from ....protocol.session.state import State, Turn
from ....protocol.settings import Settings
from ....protocol.settings.channels import Address
from ....protocol.text import clip, counted, one_line, span
from ....protocol.views import wording
from ....protocol.views.diffs import proposal

MAX_ANSWER_CHARACTERS = 1_000_000
MAX_CALL_CHARACTERS = 100_000  # a longer call is not shown, and cannot be allowed from a chat
MAX_CHANGED = 20  # files that a report names
NOTABLE_WAIT_S = 60.0  # a shorter `wait` is told of only if the model said something with it
TOO_LONG = "The call is too long to show here, so it can only be denied here. `perdure attach {}` shows it whole."


class Subject(NamedTuple):
    session: str
    uid: str
    changed: list[str] | None  # by a turn that is ending; None if that is not known


class Audience(NamedTuple):
    chats: list[str]  # the addresses that get an answer
    reports: list[str]


_NOBODY = Audience([], [])


def channels_to_tell(state: State, record: r.AnyRecord, settings: Settings, restored: int = 0) -> list[str]:
    """A backup ended at the record `restored`."""
    prompt = _prompt_of(state, record)
    if prompt is None or prompt.seq <= restored:
        return []
    audience = _audience(state, record)
    return _channels([*audience.chats, *audience.reports, *(_alerted(settings) if _is_spent(state, record) else ())])


def of_session(channel: str, subject: Subject, state: State, record: r.AnyRecord, settings: Settings) -> list[News]:
    """A chat that is to get both an answer and a report gets the report, unless that is silent."""
    audience = _audience(state, record)
    reports = _chats_of(channel, audience.reports, settings)
    chats = _chats_of(channel, audience.chats, settings)
    closed = _closed_by(state.open_turn, record) if state.open_turn else []
    settles = [QuestionId(subject.session, subject.uid, question.seq) for question in closed]
    verdict = record.verdict if isinstance(record, r.Answer) else None
    told = []
    for place, chat in (reports | chats).items():
        blocks = _blocks(subject, state, record, is_report=True) if place in reports else []
        blocks = blocks or (_blocks(subject, state, record, is_report=False) if place in chats else [])
        key = digest(subject.uid, record.seq, record.time, chat)  # a restored log uses the same numbers again
        told.append(News(key, chat, blocks, subject.session, _asking(subject, record), settles, verdict))
    if not told and isinstance(record, r.End) and _is_spent(state, record):
        return [_budget_alert(subject, state, record)]
    return told


def addressed(record: routine_records.AnyRecord, notify: Sequence[str]) -> routine_records.AnyRecord:
    """A run that had a turn reports through its session. A routine's other trouble says here who is to hear of it."""
    match record:
        case routine_records.Finished(outcome="failed", turn=0) | routine_records.Paused() | routine_records.Capped():
            return replace(record, notify=list(notify))
        case _:
            return record


def channels_of_routine(record: routine_records.AnyRecord, settings: Settings) -> list[str]:
    return _channels(_routine_audience(record, settings))


def of_routine(channel: str, name: str, record: routine_records.AnyRecord, settings: Settings) -> list[News]:
    chats = _chats_of(channel, _routine_audience(record, settings), settings).values()
    return [News(digest(name, record.seq, record.time, chat), chat, [Block(_trouble(name, record))]) for chat in chats]


def _prompt_of(state: State, record: r.AnyRecord) -> r.User | r.Queued | None:
    if isinstance(record, r.Withdrawn):
        return next((queued for queued in state.inbox if queued.seq == record.queued), None)
    turn = state.open_turn
    return turn.user if turn and record.turn == state.turns else None


def _audience(state: State, record: r.AnyRecord) -> Audience:
    prompt = _prompt_of(state, record)
    if isinstance(prompt, r.Queued):
        return Audience(list(filter(None, [prompt.prompt.reply_to])), prompt.prompt.notify)
    turn = state.open_turn
    if prompt is None or turn is None or not (turn.chats or turn.user.notify):
        return _NOBODY
    if isinstance(record, r.Question | r.End) or _closed_by(turn, record) or _begins_outage(turn, record):
        return Audience(turn.chats, turn.user.notify)
    return Audience(turn.chats, []) if _begins_wait(turn, record) else _NOBODY


def _closed_by(turn: Turn, record: r.AnyRecord) -> list[r.Question]:
    if isinstance(record, r.End):
        return [call.open_question for call in turn.open_calls if call.open_question]
    call = turn.open_call(record) if isinstance(record, r.CallRecord) else None
    return [call.open_question] if call and call.open_question else []


def _begins_outage(turn: Turn, record: r.AnyRecord) -> bool:
    """Once every model has been tried, and not again at each later try. A login is only tried when it is new."""
    if isinstance(record, r.Park) and record.login:
        return True
    if not (isinstance(record, r.Park) and record.awaits in ("model", "key")):
        return False
    delay, outage = turn.round.delay, turn.round.outage
    if delay is None or outage is None:
        return not turn.woken
    return outage.laps == 1 and delay.remedy in ("wait", "wait_for_key")


def _begins_wait(turn: Turn, record: r.AnyRecord) -> bool:
    if not (isinstance(record, r.Park) and record.awaits in ("time", "job")):
        return False
    if any(call.has_waited for call in turn.open_calls):
        return False
    is_long = not record.until or record.until - record.since >= NOTABLE_WAIT_S
    return bool(_answer(turn)) or (is_long and not turn.woken)


def _is_spent(state: State, record: r.AnyRecord) -> bool:
    """A child's failure is its parent's to tell."""
    is_spent = isinstance(record, r.End) and record.problem is not None and record.problem.type == "budget_exceeded"
    return is_spent and not (state.start and state.start.parent)


def _blocks(subject: Subject, state: State, record: r.AnyRecord, *, is_report: bool) -> list[Block]:
    prompt = _prompt_of(state, record)
    turn = state.open_turn
    if isinstance(prompt, r.Queued) and isinstance(record, r.Withdrawn):
        return [Block(f"This will not run: {wording.brief(prompt.prompt.content)}\n{record.reason}")]
    assert turn
    name = f"Routine {turn.user.origin.routine}" if turn.user.origin else f"Session {subject.session}"
    match record:
        case r.Question():
            call = _call(record)
            heading = Block(f"{name if is_report else 'The agent'} asks for permission. {one_line(record.reason)}")
            return [heading, Block(TOO_LONG.format(subject.session)) if call is None else Block(call, "code")]
        case r.Park():
            said = _answer(turn) if record.awaits in ("time", "job") else []
            wait = wording.advise_on_wait(record)
            return [*said, Block(f"{name}: {wait}" if is_report else wait)]
        case r.End():
            return _report(name, subject, state, record) if is_report else _ending(turn, record)
        case _:
            return []


def _call(question: r.Question) -> str | None:
    shown = "\n".join(proposal(question))
    return shown if len(shown) <= MAX_CALL_CHARACTERS else None


def _answer(turn: Turn) -> list[Block]:
    text = turn.reply.text.strip() if turn.reply else ""
    return [Block(clip(text, MAX_ANSWER_CHARACTERS), "markdown")] if text else []


def _ending(turn: Turn, end: r.End) -> list[Block]:
    """What the model said on the way to a failure would pass for its answer."""
    answer = _answer(turn) if end.outcome == "done" and not end.refusal else []
    why = f"The turn failed. {end.problem}" if end.problem else wording.describe_end(end)
    return [*answer, Block(why)] if why else answer or [Block("The turn ended without an answer.")]


def _report(name: str, subject: Subject, state: State, end: r.End) -> list[Block]:
    turn = state.open_turn
    assert turn
    is_done = end.outcome == "done" and not wording.describe_end(end)
    if is_done and turn.user.origin and turn.reply and receipt.is_quiet(turn.reply.text):
        return []
    outcome = "is done" if is_done else {"failed": "failed", "cancelled": "was cancelled"}.get(end.outcome, "stopped")
    title = "" if turn.user.origin else f" ({wording.brief(turn.user.content[:80])})"
    lines = [
        f"{name}{title} {outcome} after {span(end.time - turn.user.time)}: {wording.describe_spent(turn.usage)}.",
        _changes(subject, end.turn),
    ]
    return [Block("\n".join(lines)), *([] if end.outcome == "cancelled" else _ending(turn, end))]


def _changes(subject: Subject, turn: int) -> str:
    paths = subject.changed
    if not paths:
        return "Which files it changed is not known." if paths is None else "No file was changed."
    named = ", ".join(map(wording.brief, paths[:MAX_CHANGED]))
    if len(paths) > MAX_CHANGED:
        named += ", …"
    return f"{counted(len(paths), 'file')} changed: {named}\nperdure sessions diff {subject.session} --turn {turn}"


def _asking(subject: Subject, record: r.AnyRecord) -> Asking | None:
    if not isinstance(record, r.Question):
        return None
    id = QuestionId(subject.session, subject.uid, record.seq)
    return Asking(id, wording.describe_call(record.about), record.expires, is_whole=_call(record) is not None)


def _budget_alert(subject: Subject, state: State, end: r.End) -> News:
    """Its key is that of the limit and the day, so that the operator hears of each once."""
    assert end.problem and state.open_turn
    origin = state.open_turn.user.origin
    whose = "" if "limits.day_" in end.problem.hint else origin.routine if origin else subject.uid
    text = f"A budget is spent, and session {subject.session} has stopped. {end.problem}"
    return News(digest(end.problem.hint, whose, day_of(end.time)), "", [Block(text)], subject.session)


def _routine_audience(record: routine_records.AnyRecord, settings: Settings) -> list[str]:
    match record:
        case routine_records.Finished():
            return record.notify
        case routine_records.Paused(by="failures") | routine_records.Capped():
            return [*record.notify, *_alerted(settings)]
        case _:
            return []


def _trouble(name: str, record: routine_records.AnyRecord) -> str:
    if isinstance(record, routine_records.Finished):
        return f"Routine {name} failed, since its run could not begin. {record.reason}\n{record.hint}".strip()
    if isinstance(record, routine_records.Paused):
        return f"Routine {name} is paused. {record.reason}\nperdure routine resume {name}"
    assert isinstance(record, routine_records.Capped)
    return f"Routine {name} begins no more runs today. {record.reason}"


def _alerted(settings: Settings) -> list[str]:
    return [name for name, channel in settings.channels.items() if channel.alerts]


def _channels(addresses: list[str]) -> list[str]:
    return list(dict.fromkeys(Address.of(address).channel for address in addresses))


def _chats_of(channel: str, addresses: list[str], settings: Settings) -> dict[str, str]:
    """Each as its address has it, by the chat that this leads to now."""
    to = settings.channels[channel].to if channel in settings.channels else ""
    return {chat or to: chat for name, chat in map(Address.of, addresses) if name == channel}
