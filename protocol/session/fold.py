"""The fold: a session's records, in order, give its state. No clock, disk or setting has a say.

Any sequence of entries folds. Damage can take away any record, so none is assumed to have come before.
"""

from collections.abc import Iterable
from hashlib import blake2b

import msgspec

from . import records as r
from .billing import charge, day_of
from .history import History
from .state import MAX_CALL_IDS, MAX_CYCLE, MAX_KEYS, MAX_QUIRKS, MAX_STRIKES, Round, State, Turn
from .usage import Totals, estimate_tokens

TITLE_CHARACTERS = 80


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
    state.seq, state.updated = entry.seq, entry.time
    if entry.turn > state.turns:
        _open_turn(state, entry)
    turn = state.open_turn if entry.turn == state.turns else None
    if key := getattr(entry, "key", ""):
        _remember(state.keys, key, entry.seq, MAX_KEYS)
    if charged := charge(state.unsettled, entry):
        _spend(state, turn, charged[1])
        _spend_on_day(state, *charged)
    if turn:
        _advance_turn(state, turn, entry)
    _advance_session(state, entry)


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


def _advance_session(state: State, record: r.AnyRecord) -> None:
    match record:
        case r.User():
            state.history.add(record)
            state.title = state.title or " ".join(record.content[: 4 * TITLE_CHARACTERS].split())[:TITLE_CHARACTERS]
        case r.Request():
            state.request = record
            _learn(state, record.quirks)
        case r.Reply():
            if record.usage:  # of its input only: much of its output may be thinking that is not sent again
                state.surplus_tokens += record.usage.input - state.fill
            state.history.add(record)
            for call in record.calls:
                _remember(state.call_ids, call.id, record.seq, MAX_CALL_IDS)
        case r.Result():
            state.history.add_result(record)
        case r.Miss():
            _amend(state, record)
        case r.Summary():
            state.history.compact(record)
            state.surplus_tokens = 0
        case r.Start():
            state.start, state.title = record, record.title or state.title
            _set_tools(state, record.tools)
        case r.Change():
            _change(state, record)
        case r.Rewind():
            _rewind(state, record)


def _advance_turn(state: State, turn: Turn, record: r.AnyRecord) -> None:
    match record:
        case r.Request(purpose="reply"):
            if not turn.round.asked:
                _read_steers(state, turn)
                turn.round.max_output = record.max_output
            turn.round.asked, turn.round.streaming = True, record.seq
        case r.Reply():
            if not record.request:  # history from elsewhere has no requests to read its steers
                _read_steers(state, turn)
            turn.rounds += 1
            turn.round, turn.strikes = Round(), 0
            turn.reply, turn.answered = record, 0
        case r.End():
            _read_steers(state, turn)
            if record.refusal:
                state.history.withdraw(record.turn)
                state.surplus_tokens = 0
            turn.end = record
        case r.Partial():
            turn.round.streaming = 0
        case r.Miss():
            _miss(turn, record)
        case r.Summary():
            turn.round.misses = [miss for miss in turn.round.misses if miss.remedy == "compact"]
            turn.strikes = 0
        case r.CallRecord() if turn.reply and (record.reply, record.index) == (turn.reply.seq, turn.answered):
            _advance_call(state, turn, record)
        case r.Steer():
            turn.unread.append(record)
        case r.Cancel():
            turn.cancelled = True
        case r.Resume():
            turn.strikes += 1
        case r.Pardon():
            turn.strikes = 0
    if getattr(record, "usage", None):
        turn.reported = True


def _advance_call(state: State, turn: Turn, record: r.CallRecord) -> None:
    if (call := turn.call) is None:
        return
    match record:
        case r.Question():
            turn.question, turn.answer = record, None
        case r.Answer() if turn.question:
            turn.answer = record
            if record.verdict in ("allow_always", "deny_always"):
                state.standing[turn.question.about.name] = record.verdict
        case r.Dispatch():
            turn.dispatch = record
            turn.backend, turn.screen = turn.backend or record.backend, turn.screen or record.screen
            turn.calls[call.name] = turn.calls.get(call.name, 0) + 1
        case r.Result():
            turn.answered += 1
            turn.question = turn.answer = turn.dispatch = None
            if turn.strikes <= MAX_STRIKES:  # past that, a result only closes a call that was given up
                turn.strikes = 0
            if turn.call is None:
                _count_repeats(state, turn, record)
            if record.spent:
                _spend(state, turn, record.spent)


def _count_repeats(state: State, turn: Turn, last: r.Result) -> None:
    assert turn.reply
    results = [*state.history.exchanges[-1].results, last] if state.history.exchanges else [last]
    seen = [(call.name, call.arguments) for call in turn.reply.calls], [(one.text, one.images) for one in results]
    digest = blake2b(msgspec.json.encode(seen), digest_size=8).hexdigest()
    turn.echoes = [
        echoes + 1 if digest == earlier else 0 for earlier, echoes in zip(turn.doings, [*turn.echoes, 0], strict=False)
    ]
    turn.doings = [digest, *turn.doings][:MAX_CYCLE]


def _open_turn(state: State, first: r.AnyRecord) -> None:
    if before := state.turn:
        _read_steers(state, before)
    state.turns = first.turn
    if isinstance(first, r.User):
        problem = before.end.problem if before and before.end else None
        state.turn = Turn(first, follows=problem.type if problem else "")
    else:
        state.turn = Turn(r.User(seq=first.seq, time=first.time, turn=first.turn, content=""), damaged=True)


def _read_steers(state: State, turn: Turn) -> None:
    for steer in turn.unread:
        state.history.add(steer)
    turn.unread = []


def _miss(turn: Turn, miss: r.Miss) -> None:
    turn.round.misses.append(miss)
    if miss.remedy == "compact":
        turn.window_limit = miss.limit
    elif miss.remedy == "shorten":
        turn.output_limit = miss.limit
    elif miss.remedy == "fall_back":
        turn.fallbacks += 1
        turn.window_limit = turn.output_limit = 0
        turn.round.misses = []
    elif miss.remedy == "none":  # a summary was given up, and its attempts do not count against the reply
        turn.round.misses = [one for one in turn.round.misses if one.remedy == "compact" or one is miss]


def _amend(state: State, miss: r.Miss) -> None:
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
        state.model, state.surplus_tokens = change.model, 0
    if change.approval is not None:
        state.approval = change.approval
    if change.tools is not None:
        _set_tools(state, change.tools)
    if change.servers is not None:
        state.servers = change.servers


def _set_tools(state: State, tools: list[r.Tool]) -> None:
    state.tools = tools
    system = state.start.system if state.start else ""
    state.baseline_tokens = estimate_tokens(system) + len(msgspec.json.encode(tools)) // 4


def _rewind(state: State, rewind: r.Rewind) -> None:
    state.rewound.append((rewind.to_turn + 1, state.turns))
    state.surplus_tokens = 0
    try:
        state.history = msgspec.convert(rewind.history, History)
    except msgspec.ValidationError:
        state.history = History()  # what was undone must not reach the model, whatever else is lost to it


def _damage(state: State, damage: r.Damage) -> None:
    if turn := state.open_turn:
        turn.damaged = True
    # Numbers that the lost lines may have used are not used again.
    state.seq += damage.lines
    if state.turns < damage.turn <= state.turns + damage.lines:
        _open_turn(state, r.Notice(seq=state.seq, time=state.updated, turn=damage.turn, text=""))


def _spend(state: State, turn: Turn | None, change: Totals) -> None:
    state.usage += change
    if turn:
        turn.usage += change


def _spend_on_day(state: State, request: r.Request, change: Totals) -> None:
    day = day_of(request.time)
    if day > state.day:
        state.day, state.day_usage = day, Totals()
    if day == state.day:
        state.day_usage += change


def _remember(known: dict[str, int], name: str, seq: int, limit: int) -> None:
    known.setdefault(name, seq)
    if len(known) > limit:
        del known[next(iter(known))]
