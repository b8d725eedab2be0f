"""The part of the audit for turns that nobody watched: P8 for their prompts, and P1 for their steers and answers."""

from collections import defaultdict
from collections.abc import Iterator

from ....protocol.session import records as r
from . import script
from .evidence import Detached, Evidence

Records = list[r.AnyRecord]


def what_was_detached(evidence: Evidence) -> Iterator[str]:
    sessions: dict[str, list[Detached]] = defaultdict(list)
    for sent in evidence.detached:
        if sent.acknowledged:
            sessions[sent.session].append(sent)
    for session, prompts in sessions.items():
        log = evidence.logs.get(session, [])
        for sent in prompts:
            yield from (f"{breach} ({sent.prompt} in {session})" for breach in _fate(sent, log))
        places = {sent.key: place for place, sent in enumerate(prompts)}
        begun = [places[record.key] for record in log if isinstance(record, r.User) and record.key in places]
        if begun != sorted(begun):
            yield f"P8: the prompts of {session} did not begin in the order in which they were acknowledged"
    for session, log in evidence.logs.items():
        yield from _answers(evidence, session, log)


def _fate(sent: Detached, log: Records) -> Iterator[str]:
    queued = [record.seq for record in log if isinstance(record, r.Queued) and record.prompt.key == sent.key]
    users = [record for record in log if isinstance(record, r.User) and record.key == sent.key]
    withdrawals = sum(isinstance(record, r.Withdrawn) and record.queued in queued for record in log)
    if len(queued) > 1 or (sent.queued and queued != [sent.queued]):
        yield f"P8: the prompt was acknowledged as number {sent.queued}, and the log queues it as {queued}"
    if len(users) + withdrawals != 1:
        yield f"P8: the prompt began {len(users)} turns, and was withdrawn {withdrawals} times"
    elif withdrawals and not sent.unwanted:
        yield "P8: the prompt was withdrawn, and nobody asked for that"
    elif users and sent.withdrawn:
        yield "P8: a withdrawal was acknowledged, and the prompt began a turn"
    for user in users:
        yield from _turn(sent, user, [record for record in log if record.turn == user.turn])


def _turn(sent: Detached, user: r.User, turn: Records) -> Iterator[str]:
    if (user.content, user.check, user.unattended) != (sent.prompt, sent.check, True):
        yield f"P8: the turn did not begin as it was sent: {user}"
    if (steers := [record.content for record in turn if isinstance(record, r.Steer)]) != sent.steers:
        yield f"P1: the steers {sent.steers} were acknowledged, and the log has {steers}"
    if any(isinstance(record, r.Cancel) for record in turn) and not sent.unwanted:
        yield "P2: the turn was cancelled, and nobody asked for that"


def _answers(evidence: Evidence, session: str, log: Records) -> Iterator[str]:
    """A child and its parent must both log the one answer, whichever of them it was given to."""
    unattended = {record.turn for record in log if isinstance(record, r.User) and record.unattended}
    done = {record.turn for record in log if isinstance(record, r.End) and record.outcome == "done"}
    answers = {record.question: record.verdict for record in log if isinstance(record, r.Answer)}
    for question in log:
        if isinstance(question, r.Question) and question.turn in unattended:
            in_chat = evidence.chat.answers.get(script.token_of(question.about.arguments))
            given = decided.verdict if (decided := in_chat or evidence.decided.get(question.about)) else None
            logged = answers.get(question.seq)
            if logged != given and (logged or question.turn in done):
                yield f"P1: question {question.seq} of {session} was answered with {given}, and the log has {logged}"
