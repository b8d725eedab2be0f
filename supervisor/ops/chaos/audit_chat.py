"""The part of the audit for the channel: P8 for what was written in its chat, and P10 for what arrived there.

It holds the chat against the logs of the sessions and the routines, and of the channel's own log uses only what is
left in it. A message is known by its gist: its words, without those that these logs do not give, such as a question's
code. Marks and tokens make the gist of an answer, a question or a report unlike any other.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ....protocol.routines import records as rr
from ....protocol.session import records as r
from ....protocol.session.fold import fold
from ....protocol.text import span
from ....protocol.views import wording
from . import script
from .evidence import Arrival, Chat, Evidence
from .logs import of_kind

Records = list[r.AnyRecord]

LABEL = "(This may be a repeat.)\n\n"
RENEWED = "Your next message begins a new session"
QUEUED = "That is queued"
WAITING = "Waiting"
UNANSWERED = "Its turn ended before it was answered"

# Each with what stands for it in a gist.
_VARYING = {
    r"\n\nIt is open until .*": "",
    r"\n(No file was|Which files it|[\d,]+ files?) changed.*?(?=\n\n|$)": "",
    r"^That question is no longer open\. ": "",
    rf"({WAITING}) (since|for) .*": r"\1",
    rf"^({RENEWED}|{QUEUED}).*": r"\1",
    r"^(Routine \w+) (is paused|failed, since).*": r"\1",
}


class Due(NamedTuple):
    """A message that the logs bear out."""

    gist: str
    what: str
    session: str = ""  # among whose messages it has its place
    is_promised: bool = True  # a notice of a wait or a queue is not


def chat_is_heard_and_told(evidence: Evidence) -> Iterator[str]:
    chat = evidence.chat
    yield from (f"P8: {breach}" for breach in _heard(evidence))
    breaches = [*_told(list(_due(evidence)), _messages(chat.arrivals)), *_edits(chat), *_left(chat)]
    yield from (f"P10: {breach}" for breach in breaches)


def repeats(arrivals: list[Arrival]) -> set[int]:
    """The places of those that have the label, and did arrive before. Nothing is sent between two tries of a part."""
    texts = [arrival.text for arrival in arrivals]
    return {place for place in range(1, len(texts)) if texts[place] == LABEL + texts[place - 1].removeprefix(LABEL)}


def _heard(evidence: Evidence) -> Iterator[str]:
    places = {prompt: place for place, prompt in enumerate(evidence.chat.prompts)}
    taken: Counter[str] = Counter()
    sessions: dict[str, set[str]] = defaultdict(set)  # by conversation
    for session, log in evidence.logs.items():
        said = [one for one in log if isinstance(one, r.User | r.Steer) and one.reply_to]
        taken.update(one.content for one in said)
        conversations = {script.conversation_of(one.content) for one in said}
        for conversation in conversations:
            sessions[conversation].add(session)
        if len(conversations) > 1:
            yield f"{session} went on after `/new`"
        if (order := [places[one.content] for one in said if one.content in places]) != sorted(order):
            yield f"the messages to {session} were not taken in the order in which they were written"
    for prompt in places:
        if (count := taken.pop(prompt, 0)) != 1:
            yield f"the message {prompt!r} began or joined {count} turns"
    for prompt in taken:
        yield f"{prompt!r} was heard, which {'a stranger' if prompt in evidence.chat.intrusions else 'nobody'} wrote"
    yield from (f"the chat went to {sorted(ids)} with no `/new` between" for ids in sessions.values() if len(ids) > 1)


def _messages(arrivals: list[Arrival]) -> list[str]:
    """The gist of each, put together from its parts. A repeat without its label stays, and is one too many."""
    repeated = repeats(arrivals)
    texts: list[str] = []
    for text in (one.text.removeprefix(LABEL) for place, one in enumerate(arrivals) if place not in repeated):
        if texts and script.is_only_words(text):
            texts[-1] += f" {text}"
        else:
            texts.append(text)
    for pattern, stand_in in _VARYING.items():
        texts = [re.sub(pattern, stand_in, text, flags=re.DOTALL) for text in texts]
    return list(map(_gist, texts))


def _gist(*texts: str) -> str:
    return " ".join(" ".join(texts).split())


def _told(due: list[Due], messages: list[str]) -> Iterator[str]:
    arrived = Counter(messages)
    borne_out = Counter(one.gist for one in due)
    promised = {one.gist: one for one in due if one.is_promised}
    for gist in Counter(one.gist for one in due if one.is_promised) - arrived:
        yield f"{promised[gist].what} did not arrive whole: {gist[:200]!r}"
    for gist in arrived - borne_out:
        fault = "arrived again without the label" if gist in borne_out else "arrived that the logs do not bear out"
        yield f"a message {fault}: {gist[:200]!r}"
    places = {gist: place for place, gist in enumerate(messages) if arrived[gist] == borne_out[gist] == 1}
    latest: dict[str, int] = {}
    for one in due:
        if one.session and one.gist in places:
            if places[one.gist] < latest.get(one.session, 0):
                yield f"{one.what} arrived before an earlier message of its session"
            latest[one.session] = places[one.gist]


def _due(evidence: Evidence) -> Iterator[Due]:
    for session, log in evidence.logs.items():
        if any(user.reply_to or user.notify for user in of_kind(log, r.User)):
            yield from _due_of_session(evidence.chat, session, log)
    yield from [Due(RENEWED, "the reply to `/new`")] * evidence.chat.bare_renewals
    for name, owned in evidence.routines.items():
        for record in owned.log:
            is_pause = isinstance(record, rr.Paused) and record.by == "failures"
            if is_pause or (isinstance(record, rr.Finished) and (record.outcome, record.turn) == ("failed", 0)):
                yield Due(f"Routine {name}", "a routine's trouble", is_promised=False)


def _due_of_session(chat: Chat, session: str, log: Records) -> Iterator[Due]:
    user = r.User(content="")
    said = ""
    questions: dict[tuple[int, int], r.Question] = {}  # that are open, by their calls
    for record in log:
        where = f"record {record.seq} of {session}"
        match record:
            case r.User():
                user = record
            case r.Reply():
                said = record.text
            case r.Queued():
                yield Due(QUEUED, where, is_promised=False)
            case r.Park(awaits="time" | "job"):
                yield Due(_gist(said, WAITING), f"the wait at {where}", session, is_promised=False)
            case r.Park(awaits="model"):
                name = f"Routine {user.origin.routine}:" if user.origin else ""
                yield Due(_gist(name, WAITING), f"the outage at {where}", session, is_promised=False)
            case r.Question():
                questions[record.reply, record.index] = record
                yield Due(_question(record), f"the question at {where}", session)
            case r.CallRecord() if question := questions.pop((record.reply, record.index), None):
                yield from _outcome(chat, session, question, record)
            case r.End():
                for question in questions.values():
                    yield from _outcome(chat, session, question, record)
                questions.clear()
                yield _ending(session, log, user, said, record)
            case _:
                pass


def _question(question: r.Question) -> str:
    return _gist("The agent asks for permission.", question.reason, wording.whole_call(question.about))


def _outcome(chat: Chat, session: str, question: r.Question, closing: r.Record) -> Iterator[Due]:
    """The question's own message comes to show it, and a command gets a reply besides, however late it comes."""
    words = UNANSWERED
    if isinstance(closing, r.Answer):
        words = f"{'Allowed' if closing.verdict == 'allow' else 'Denied'} by {script.PERSON.first_name}"
    what = f"the outcome of question {question.seq} of {session}"
    yield Due(_gist(_question(question), f"{words}."), what, session)
    if (given := chat.answers.get(script.token_of(question.about.arguments))) and given.way == "command":
        yield Due(_gist(f"{words}:", wording.describe_call(question.about)), what)


def _ending(session: str, log: Records, user: r.User, said: str, end: r.End) -> Due:
    """A run is the only turn of its session."""
    answer = f"The turn failed. {end.problem}" if end.problem else said
    if user.origin is None:
        return Due(_gist(answer), f"the answer of turn {end.turn} of {session}", session)
    outcome = "failed" if end.problem else "is done"
    heading = f"Routine {user.origin.routine} {outcome} after {span(end.time - user.time)}:"
    spent = f"{wording.describe_spent(fold(log).usage)}."
    return Due(_gist(heading, spent, answer), f"the report of {session}", session)


def _edits(chat: Chat) -> Iterator[str]:
    for arrival in chat.arrivals:
        if arrival.replaces and script.token_of(arrival.replaces) != script.token_of(arrival.text):
            yield f"an outcome took the place of another message than its question: {arrival.text[:200]!r}"


def _left(chat: Chat) -> Iterator[str]:
    state = chat.state
    yield from (f"the mark {mark} is left" for mark in chat.marks)
    counts = {
        "messages that were not sent": len(state.outgoing),
        "messages that were given up": state.dropped,
        "open questions": len(state.open),
        "message that was not carried out": state.unhandled is not None,
    }
    yield from (f"the channel is left with {count:d} {what}" for what, count in counts.items() if count)
    yield from (f"the bot's token is in {path}" for path in chat.token_in)
