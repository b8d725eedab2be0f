"""The fold: a session's records, in order, give its state.

The log is the only truth, and this is how it is read. The loop changes a session only by appending a record and
passing it through `apply`, and a new loop passes the same records through the same function. So a state that was
recovered is the state that was lost, and recovery needs no code of its own. That holds as long as no clock, disk or
setting has a say here.

Any sequence of entries folds. Damage can take away any record, so none is assumed to have come before.
"""

from collections.abc import Iterable
from hashlib import blake2b
from typing import TypeVar, assert_never

import msgspec

from . import records as r
from .billing import charge, day_of
from .history import History
from .state import (
    MAX_CALL_IDS,
    MAX_CYCLE,
    MAX_DAYS,
    MAX_KEYS,
    MAX_NOTICES,
    MAX_QUIRKS,
    MAX_STANDING,
    MAX_STRIKES,
    OpenCall,
    Outage,
    Round,
    State,
    Turn,
)
from .tools import CHECK, is_read
from .usage import Totals, estimate_tokens

TITLE_CHARACTERS = 80
BRIEF_DELAY_S = 60.0
LONGEST_ATTEMPT_S = 900.0  # one that seems to have taken longer has most likely met a jump of the clock

K = TypeVar("K")
V = TypeVar("V")


def fold(entries: Iterable[r.Entry], state: State | None = None) -> State:
    state = State() if state is None else state
    for entry in entries:
        apply(state, entry)
    return state


def apply(state: State, entry: r.Entry) -> None:
    """Advance `state` by one entry, in place."""
    if isinstance(entry, r.Damage):
        _damage(state, entry)
        return
    state.seq = entry.seq
    state.updated = entry.time
    if entry.turn > state.turns:
        _open_turn(state, entry)
    turn = state.open_turn if entry.turn == state.turns else None
    if key := getattr(entry, "key", ""):
        remember(state.keys, key, entry.seq, MAX_KEYS)
    if charged := charge(state.unsettled, entry):
        request, cost = charged
        _spend(state, turn, cost)
        _spend_on_day(state, request, cost)
    if turn and turn.lost_prompt and isinstance(entry, r.Request | r.Reply | r.CallRecord):
        _count_as_begun(state, turn)
    baseline = state.history.surroundings, state.history.loaded
    if turn:
        _advance_turn(state, turn, entry)
    _advance_session(state, entry)
    if (state.history.surroundings, state.history.loaded) != baseline:
        _set_tools(state, state.tools)


def active(entries: Iterable[r.Entry]) -> list[r.AnyRecord]:
    """The records that no rewind has undone. A rewind undoes all from the first turn that it does not keep."""
    kept: list[r.AnyRecord] = []
    for entry in entries:
        if isinstance(entry, r.Rewind):
            cut = next((n for n, record in enumerate(kept) if record.turn > entry.to_turn), len(kept))
            kept[cut:] = [record for record in kept[cut:] if isinstance(record, r.Change)]
        elif not isinstance(entry, r.Damage | r.Checkpoint):
            kept.append(entry)
    return kept


def title_of(prompt: str) -> str:
    return " ".join(prompt[: 4 * TITLE_CHARACTERS].split())[:TITLE_CHARACTERS]


def _advance_session(state: State, record: r.AnyRecord) -> None:
    """What outlasts the turn: the history, and the session's choices."""
    match record:
        case r.User():
            state.history.add(record)
            state.title = state.title or title_of(record.content)
            state.environment = record.environment or state.environment
        case r.Briefing():
            state.history.brief(record)
            state.notices = record.notices
        case r.Request():
            state.request = record
            _learn(state, record.quirks)
        case r.Reply():
            if record.usage:  # of its input only: much of its output may be thinking that is not sent again
                state.surplus_tokens += record.usage.input - state.fill
            state.history.add(record)
            for call in record.calls:
                remember(state.call_ids, call.id, record.seq, MAX_CALL_IDS)
        case r.Result():
            state.history.add_result(record)
        case r.Miss():
            _amend_requests(state, record)
        case r.Summary():
            state.history.compact(record)
            state.surplus_tokens = 0
        case r.Start():
            state.start = record
            state.title = record.title or state.title
            _set_tools(state, record.tools)
        case r.Change():
            _change(state, record)
        case r.Rewind():
            _rewind(state, record)
        case r.Queued():
            state.inbox.append(record)
        case r.Withdrawn() | r.Steer():
            _leave_inbox(state, record.queued, record.seq)
        case r.Undo():
            state.undo = record
        case r.Undone():
            state.undo = None
            state.history.tell_of(record, state.turns)
        case r.Partial() | r.Question() | r.Answer() | r.Dispatch() | r.Notice() | r.Snapshot():
            pass
        case r.Park() | r.Wake() | r.Cancel() | r.Resume() | r.Pardon() | r.End() | r.Checkpoint():
            pass
        case _:
            assert_never(record)


def _advance_turn(state: State, turn: Turn, record: r.AnyRecord) -> None:
    """What the next steps are decided from."""
    match record:
        case r.Request():
            turn.round.delay = None
            if record.purpose == "reply":
                _begin_attempt(state, turn, record)
        case r.Check():
            _begin_check(turn, record)
        case r.Reply():
            _end_round(state, turn, record)
        case r.End():
            _read_steers(state, turn)
            if record.refusal:
                state.history.withdraw(record.turn)
                state.surplus_tokens = 0
            turn.end = record
        case r.Partial():
            turn.round.streaming = 0
        case r.Miss():
            _extend_outage(state, turn, record)
            _miss(turn, record)
        case r.Summary():
            turn.round.misses = [miss for miss in turn.round.misses if miss.remedy == "compact"]
            turn.round.outage = None
            turn.strikes = 0
        case r.Question() | r.Answer() | r.Dispatch() | r.Result():
            if call := turn.open_call(record):
                _advance_call(state, turn, call, record)
        case r.Steer():
            turn.unread.append(record)
            if record.reply_to and record.reply_to not in turn.chats:
                turn.steered_from.append(record.reply_to)
        case r.Notice():
            turn.notices = [*turn.notices, record.text][-MAX_NOTICES:]
        case r.Cancel():
            turn.cancelled = True
        case r.Resume():
            turn.resumed = True
            turn.group = record.group
            turn.strikes += record.group <= 1  # in a group, the death of the loop is no more its doing than another's
        case r.Park():
            turn.parked = record
            turn.strikes = 0
            if record.job and turn.open_calls:
                turn.open_calls[0].has_waited = True
        case r.Wake():
            _wake(turn, record)
        case r.Pardon():
            turn.strikes = 0
        case r.Snapshot():
            turn.snapshot = None if record.closes and record.id else record
        case r.Briefing() | r.Undo() | r.Undone():
            pass
        case r.User() | r.Queued() | r.Withdrawn() | r.Start() | r.Change() | r.Rewind() | r.Checkpoint():
            pass
        case _:
            assert_never(record)
    if getattr(record, "usage", None):
        turn.reported = True
    if turn.parked and isinstance(record, r.EndsWait):
        turn.parked = None
        turn.woken = record.time
        turn.woken_early = isinstance(record, r.Wake) and record.early


def _begin_attempt(state: State, turn: Turn, request: r.Request) -> None:
    if not turn.round.asked:
        _read_steers(state, turn)
    if not turn.round.asked or turn.round.cap_is_stale:
        turn.round.max_output = request.max_output
    turn.round.cap_is_stale = False
    turn.round.asked = True
    turn.round.streaming = request.seq


def _end_round(state: State, turn: Turn, reply: r.Reply) -> None:
    if not reply.request:  # history from elsewhere has no requests to read its steers
        _read_steers(state, turn)
    turn.rounds += 1
    turn.round = Round()
    turn.strikes = 0
    turn.reply = reply
    turn.open_calls = [OpenCall(reply.seq, index, call) for index, call in enumerate(reply.calls)]
    turn.check = turn.check_result = None
    if reply.calls:
        turn.checks = 0


def _begin_check(turn: Turn, check: r.Check) -> None:
    turn.check = check
    turn.check_result = None
    turn.checks += 1
    turn.open_calls = [OpenCall(check.seq, index, call) for index, call in enumerate(check.calls)]


def _advance_call(
    state: State, turn: Turn, call: OpenCall, record: r.Question | r.Answer | r.Dispatch | r.Result
) -> None:
    match record:
        case r.Question():
            call.question = record
            call.answer = None
        case r.Answer():
            if call.question:
                call.answer = turn.last_answer = record
                rules = call.question.stored_by(record.verdict)
                if rules and not (state.start and state.start.parent):  # a child goes by its parent's
                    _keep_standing(state, rules, record.verdict)
        case r.Dispatch():
            call.dispatch = record
            turn.backend = turn.backend or record.backend
            turn.screen = turn.screen or record.screen
            state.backend = record.backend or state.backend
            if record.backend and not is_read(call.call, state.tools):  # a read's result is the file's text alone
                call.is_on_new_machine = state.epoch not in ("", record.epoch)
                state.epoch = record.epoch
            name = CHECK if turn.check else call.call.name
            turn.calls[name] = turn.calls.get(name, 0) + 1
        case r.Result():
            turn.open_calls.remove(call)
            if turn.strikes <= MAX_STRIKES:  # past that, a result only closes a call that was given up
                turn.strikes = 0
            if record.status == "unknown" and call.dispatch and call.dispatch.backend:  # which says that it is gone
                state.epoch = ""
            if job := record.facts.get("job"):
                turn.jobs = [one for one in turn.jobs if one != job] + [job] * bool(record.facts.get("running"))
            if call.has_waited or (turn.parked and turn.parked.awaits == "time"):  # polling with waits is no loop
                turn.doings = []
                turn.echoes = []
            if turn.check:
                turn.check_result = record
            elif not turn.open_calls:
                _count_repeats(state, turn, record)
            if record.spent:
                _spend(state, turn, record.spent)
        case _:
            assert_never(record)


def _keep_standing(state: State, rules: list[str], verdict: r.Verdict) -> None:
    """To drop an "always" costs a question. To drop a "never" would let the call run, so none is."""
    standing = {rule: given for rule, given in state.standing.items() if rule not in rules}
    standing |= dict.fromkeys(rules, verdict)
    oldest = [rule for rule, given in standing.items() if given == "allow_always"][:-MAX_STANDING]
    state.standing = {rule: given for rule, given in standing.items() if rule not in oldest}


def _count_repeats(state: State, turn: Turn, last: r.Result) -> None:
    """Compare the round that `last` completes with the few before it."""
    assert turn.reply
    earlier = state.history.exchanges[-1].results if state.history.exchanges else []
    results = sorted([*earlier, last], key=lambda result: result.index)
    asked = [(call.name, call.arguments) for call in turn.reply.calls]
    got = [(result.text, result.images) for result in results]
    digest = blake2b(msgspec.json.encode((asked, got)), digest_size=8).hexdigest()
    runs = zip(turn.doings, [*turn.echoes, 0], strict=False)
    turn.echoes = [echoes + 1 if digest == before else 0 for before, echoes in runs]
    turn.doings = [digest, *turn.doings][:MAX_CYCLE]


def _open_turn(state: State, first: r.AnyRecord) -> None:
    if before := state.turn:
        _read_steers(state, before)
    state.turns = first.turn
    state.undo = None  # if damage took its end
    if isinstance(first, r.User):
        _leave_inbox(state, first.queued, first.seq)
        problem = before.end.problem if before and before.end else None
        state.turn = Turn(first, follows=problem.type if problem else "")
    else:
        state.turn = Turn(r.User(seq=first.seq, time=first.time, turn=first.turn, content=""), damaged=True)
        state.turn.lost_prompt = state.inbox[0].seq if state.inbox else 0


def _count_as_begun(state: State, turn: Turn) -> None:
    """A queued prompt stays queued if all that it got was a damaged `user` record, as a power loss can leave one."""
    _leave_inbox(state, turn.lost_prompt, turn.user.seq)


def _leave_inbox(state: State, queued: int, seq: int) -> None:
    """From here on, the prompt's key leads to the record `seq`."""
    for left in [one for one in state.inbox if one.seq == queued]:
        state.inbox.remove(left)
        state.keys.pop(left.prompt.key, None)
        remember(state.keys, left.prompt.key, seq, MAX_KEYS)


def _read_steers(state: State, turn: Turn) -> None:
    for steer in turn.unread:
        state.history.add(steer)
    turn.unread = []


def _miss(turn: Turn, miss: r.Miss) -> None:
    turn.round.misses.append(miss)
    if miss.retry_at or miss.remedy == "wait_for_key":
        turn.round.delay = miss
    if miss.remedy == "compact":
        turn.window_limit = miss.limit
    elif miss.remedy == "shorten":
        turn.output_limit = miss.limit
    elif miss.remedy in ("fall_back", "wait", "wait_for_key"):
        _choose_model(turn, miss.skip + (turn.fallbacks + 1 if miss.remedy == "fall_back" else 0))
        turn.round.misses = []
    elif miss.remedy == "none":  # a summary was given up, and its attempts do not count against the reply
        turn.round.misses = [one for one in turn.round.misses if one.remedy == "compact" or one is miss]


def _choose_model(turn: Turn, place: int) -> None:
    if place != turn.fallbacks:
        turn.fallbacks = place
        turn.window_limit = turn.output_limit = 0


def _extend_outage(state: State, turn: Turn, miss: r.Miss) -> None:
    if turn.round.outage is None:  # a round that begins on a fallback has yet to try the first model
        turn.round.outage = Outage(miss.time, hopeful=turn.fallbacks > 0)
    outage = turn.round.outage
    if state.request and miss.passing:
        outage.lasted_s += min(max(0.0, miss.time - state.request.time), LONGEST_ATTEMPT_S)
    if miss.asked_s:
        outage.resting[turn.fallbacks] = outage.lasted_s + miss.asked_s
    if miss.remedy == "fall_back":
        outage.hopeful = outage.hopeful or miss.passing or miss.skip > 0
    elif miss.remedy in ("wait", "wait_for_key"):
        outage.laps += 1
        outage.hopeful = miss.skip > 0


def _wake(turn: Turn, wake: r.Wake) -> None:
    delay = turn.round.delay
    outage = turn.round.outage
    turn.round.delay = None
    if not delay or delay.remedy != "retry" or delay.retry_at - delay.time > BRIEF_DELAY_S:
        turn.round.cap_is_stale = True
    if not (delay and outage and delay.remedy != "wait_for_key"):
        return
    planned_s = delay.retry_at - delay.time
    outage.lasted_s += min(max(0.0, wake.time - delay.time), planned_s) if wake.early else planned_s
    if wake.early:  # the person may know better than the servers did
        outage.resting = {}
        if delay.remedy == "wait":
            _choose_model(turn, 0)


def _amend_requests(state: State, miss: r.Miss) -> None:
    """What a miss changes in the requests that follow it."""
    if miss.rejected == "images":
        state.history.reject_images()
    elif miss.remedy == "drop_images" and state.request:
        state.blind.append(state.request.model)
    elif miss.rejected == "reasoning":
        state.reasoning_from = miss.seq
    if miss.nudge:
        state.history.add_nudge(r.Steer(seq=miss.seq, time=miss.time, turn=miss.turn, content=miss.nudge))
    if miss.quirk:
        _learn(state, [miss.quirk])


def _learn(state: State, quirks: list[r.Quirk]) -> None:
    if quirks:
        state.quirks = list(dict.fromkeys([*state.quirks, *quirks]))[-MAX_QUIRKS:]


def _change(state: State, change: r.Change) -> None:
    if change.model is not None:
        state.model = change.model
        state.surplus_tokens = 0
    if change.approval is not None:
        state.approval = change.approval
    if change.tools is not None:
        _set_tools(state, change.tools)
    if change.servers is not None:
        state.servers = change.servers
    if change.standing is not None:
        state.standing = change.standing
    if change.rules is not None:
        state.rules = change.rules
    if change.workspace and state.start:
        state.start = msgspec.structs.replace(state.start, workspace=change.workspace)


def _set_tools(state: State, tools: list[r.Tool]) -> None:
    state.tools = tools
    state.baseline_tokens = estimate_tokens(state.system) + len(msgspec.json.encode(state.shown_tools)) // 4


def _rewind(state: State, rewind: r.Rewind) -> None:
    state.rewound.append((rewind.to_turn + 1, state.turns))
    state.surplus_tokens = 0
    try:
        state.history = msgspec.convert(rewind.history, History)
    except msgspec.ValidationError:
        state.history = History()  # what was undone must not reach the model, whatever else is lost to it
    state.history.upgrade_from(rewind.version)


def _damage(state: State, damage: r.Damage) -> None:
    if turn := state.open_turn:
        turn.damaged = True
    # Numbers that the lost lines may have used are not used again.
    state.seq += damage.lines
    if state.turns < damage.turn <= state.turns + damage.lines:
        _open_turn(state, r.Notice(seq=state.seq, time=state.updated, turn=damage.turn, text=""))
        turn = state.turn if damage.lines > 1 else None
    if turn:
        _count_as_begun(state, turn)


def _spend(state: State, turn: Turn | None, change: Totals) -> None:
    state.usage += change
    if turn:
        turn.usage += change


def _spend_on_day(state: State, request: r.Request, change: Totals) -> None:
    day = day_of(request.time)
    state.days[day] = state.days.pop(day) + change if day in state.days else change
    if len(state.days) > MAX_DAYS:
        del state.days[next(iter(state.days))]
    if state.request is None or request.seq >= state.request.seq:
        state.day = day
    if day == state.day:
        state.day_usage = state.days[day]


def remember(known: dict[K, V], name: K, value: V, limit: int) -> None:
    """The oldest gives way."""
    known.setdefault(name, value)
    if len(known) > limit:
        del known[next(iter(known))]
