"""The part of the audit that holds what each client saw of a turn against that turn's records."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from ....protocol.session import records as r
from ....protocol.session.fold import apply
from ....protocol.session.state import State
from . import script
from .evidence import Evidence, Seen

Records = list[r.AnyRecord]


def what_clients_saw(evidence: Evidence) -> Iterator[str]:
    turns: dict[tuple[str, int], Records] = defaultdict(list)
    for session, log in evidence.logs.items():
        for record in log:
            if not isinstance(record, r.Checkpoint):
                turns[session, record.turn].append(record)
    totals = {session: _running_totals(log) for session, log in evidence.logs.items()}
    read = {steer for served in evidence.served for steer in served.steers}
    for seen in evidence.seen:
        turn = turns[seen.session, seen.number]
        breaches = [*_messages(seen, turn, read), *_ending(seen, turn), *_text(seen, turn), *_events(seen, turn)]
        breaches += _output(seen, turn)
        if unfounded := set(seen.usage) - totals.get(seen.session, set()):
            breaches.append(f"P4: it was told of usage that the log does not bear out: {sorted(unfounded)}")
        yield from (f"{breach} (turn {seen.number} of {seen.session}, {seen.kind})" for breach in breaches)


def _running_totals(log: Records) -> set[tuple[int, int]]:
    state = State()
    totals = set()
    for record in log:
        apply(state, record)
        totals.add((state.usage.input_tokens, state.usage.output_tokens))
    return totals


def _messages(seen: Seen, turn: Records, read: set[str]) -> Iterator[str]:
    logged = [record.content for record in turn if isinstance(record, r.User | r.Steer)]
    if logged != [seen.prompt, *seen.steers]:
        yield f"P1: {[seen.prompt, *seen.steers]} was acknowledged, and the log has {logged}"
    if any(record.check != seen.check for record in turn if isinstance(record, r.User)):
        yield f"P1: the turn was given the check {seen.check!r}, and the log has another"
    if seen.ending == "end_turn" and not read.issuperset(seen.steers):
        yield "P1: the turn finished, and its steer never reached the model"
    given = dict(seen.verdicts)
    for answer in (record for record in turn if isinstance(record, r.Answer)):
        if answer.verdict != given.get(answer.question, "allow" if seen.kind == "run" else None):
            yield f"P1: question {answer.question} has the answer {answer.verdict!r}, which the client did not give"


def _ending(seen: Seen, turn: Records) -> Iterator[str]:
    end = next((record for record in turn if isinstance(record, r.End)), None)
    if end is None or not seen.ending.startswith(end.problem.message if end.problem else str(end.stop_reason)):
        yield f"P6: the client was told {seen.ending!r}, and the log has {end}"
    elif end.outcome == "cancelled" and seen.cancelled is None:
        yield "P2: the turn was cancelled, and nobody asked for that"
    elif end.outcome != "cancelled" and seen.cancelled is not None and seen.cancelled < end.time - 0.001:
        yield "P2: a cancel was acknowledged, and the turn went on"


def _text(seen: Seen, turn: Records) -> Iterator[str]:
    """Each reply is shown whole, once and in order. Whatever else was shown needs a partial of its own."""
    replies = [record.text for record in turn if type(record) is r.Reply]
    partials = [record.text for record in turn if isinstance(record, r.Partial)]
    for message in filter(None, seen.messages):
        if replies and message == replies[0]:
            del replies[0]
        elif kept := next((text for text in partials if text.startswith(message)), None):
            partials.remove(kept)
        else:
            yield f"P5: {message!r} was shown, and the log does not keep it, or not that often"
    yield from (f"P6: the reply {text!r} was not shown" for text in replies)


def _output(seen: Seen, turn: Records) -> Iterator[str]:
    """The last lines may come only with the result. Those of a job are shown only while the turn waits for it."""
    calls = (call.arguments for record in turn if isinstance(record, r.Reply) for call in record.calls)
    commands = {script.token_of(arguments) for arguments in calls if "background" not in arguments}
    for token, lines in seen.printed.items():
        due = script.printed(token)
        if lines != (due[: len(lines)] if token in commands else [line for line in due if line in lines]):
            yield f"P6: the output of command {token} was shown as {lines}"


def _events(seen: Seen, turn: Records) -> Iterator[str]:
    if seen.events != (due := list(_events_due(seen, turn))):
        yield f"P6: the client got the events {seen.events}, for {due}"
    asked = Counter(question for question, _ in seen.verdicts)
    yield from (f"P6: question {question} was put {times} times" for question, times in asked.items() if times > 1)


def _events_due(seen: Seen, turn: Records) -> Iterator[str]:
    """In the words in which each kind of client notes them."""
    calls = {record.seq: record.calls for record in turn if isinstance(record, r.Reply)}
    for record in turn:
        match seen.kind, record:
            case "direct" | "undo", _:
                yield f"{record.seq} {type(record).__name__}"
            case "run", r.Dispatch(reply=reply, index=index):
                yield calls[reply][index].name
            case "run", _:
                pass
            case _, r.User() | r.End():
                yield "begun" if isinstance(record, r.User) else "ended"
            case _, r.Reply(calls=made):
                yield from (f"{call.id} pending" for call in made)
            case _, r.Dispatch(reply=reply, index=index):
                yield f"{calls[reply][index].id} in_progress"
            case _, r.Result(reply=reply, index=index):
                yield f"{calls[reply][index].id} over"
            case _:
                pass
