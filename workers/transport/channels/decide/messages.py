"""What is posted for a piece of news, and what a part is sent with."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from .....protocol.channels import records as r
from .....protocol.channels.records import digest
from .....protocol.channels.state import ChannelState, Outgoing, Question
from .....protocol.messages.channels import News
from .....protocol.settings import Http
from .....protocol.views.wording import clock_time
from ..interface import SPARE_UNITS, Traits
from .parts import as_plain, split, units
from .replies import outcome

MAX_OUTGOING = 5000  # messages in a channel's log. More wait in their sessions' logs
MAX_OUTGOING_CHARACTERS = 16 * 1024 * 1024  # of them all
CODE_CHARACTERS = 4
DEATHS = 5  # in a row, each soon after the worker's start
STEADY_S = 10.0  # a worker that has lived this long has recovered
ALERT_APART_S = 6 * 3600  # two alerts about one worker
REPEAT = "(This may be a repeat.)"


class Operator(NamedTuple):
    """How a question is answered where nobody listens."""

    http: Http
    profile: str


def is_full(state: ChannelState) -> bool:
    parts = (part for one in state.outgoing.values() for part in one.posted.parts)
    sizes = (len(block.text) for part in parts for block in part)
    return len(state.outgoing) >= MAX_OUTGOING or sum(sizes) >= MAX_OUTGOING_CHARACTERS


def posts(state: ChannelState, news: News, traits: Traits, operator: Operator, now: float) -> list[r.AnyRecord]:
    """Nothing for news that has been posted."""
    settled = [question for question in state.open.values() if question.asks.id in news.settles]
    records: list[r.AnyRecord] = [post for question in settled for post in _settle(state, question, news, traits)]
    if state.has_posted(news.key) or not (parts := split(news.blocks, traits.part_units)):
        return records
    code = ""
    if news.asks:
        code = _code(state, news.key)
        until = f"It is open until {clock_time(news.asks.expires, now)}."
        how = _how_here(news.asks, code, traits) if traits.sign else _how_elsewhere(news.asks, operator)
        parts[-1].append(r.Block(f"{until}\n{how}"))
    posted = r.Posted(key=news.key, chat=news.chat, parts=parts, session=news.session, asks=news.asks, code=code)
    return [*records, posted]


def post_anew(outgoing: Outgoing, chat: str, traits: Traits) -> list[r.AnyRecord]:
    """If the settings have changed under it: it was begun in another chat, or cut for another kind of service."""
    parts = outgoing.posted.parts
    if units(as_plain(parts[outgoing.sent])) > traits.part_units + SPARE_UNITS:
        return [replace(outgoing.posted, parts=[piece for part in parts for piece in split(part, traits.part_units)])]
    return [outgoing.posted] if outgoing.sent and outgoing.chat != chat else []


def label(outgoing: Outgoing, traits: Traits, login: str, now: float) -> list[r.Block]:
    """For its next part, if an earlier try may have arrived and the service would not know."""
    first = outgoing.first_unconfirmed
    is_known = first and first.login == login and max(0, now - first.time) < traits.keeps_keys_s
    return [r.Block(REPEAT)] if first and not is_known else []


def of_worker(name: str, deaths: int, since: float | None, last_exit: str | None, now: float) -> News | None:
    if deaths < DEATHS or (since and now - since > STEADY_S):
        return None
    text = f"The {name} worker keeps dying: {deaths} times in a row, the last with {last_exit}.\nperdure logs {name}"
    return News(digest("dying", name, now // ALERT_APART_S), "", [r.Block(text)])


def _settle(state: ChannelState, question: Question, news: News, traits: Traits) -> Iterator[r.Posted]:
    """The question's own message comes to show the outcome. An edit is easily missed, so a command gets a reply too."""
    words = outcome(question, news.verdict)
    session = question.asks.id.session
    line = [r.Block(f"{words}: {question.asks.about}")]
    edited = [*question.last[:-1], r.Block(f"{words}.")] if traits.sign else line
    key = digest("settled", question.key)
    yield r.Posted(
        key=key, chat=question.to, parts=[edited], session=session, settles=question.key, verdict=news.verdict
    )
    if question.answer and question.answer.typed_in and not state.has_posted(digest(key)):
        yield r.Posted(key=digest(key), chat=question.answer.typed_in, parts=[line], session=session)


def _code(state: ChannelState, key: str) -> str:
    taken = {question.code for question in state.questions()}
    return next((key[:size] for size in range(CODE_CHARACTERS, len(key)) if key[:size] not in taken), key)


def _how_here(asks: r.Asking, code: str, traits: Traits) -> str:
    deny = f"{traits.sign}deny {code} REASON"
    return f"{traits.quick_answer}, or send {traits.sign}allow {code} or {deny}" if asks.is_whole else f"Send {deny}"


def _how_elsewhere(asks: r.Asking, operator: Operator) -> str:
    """The link has no token, since the service would keep it."""
    http = operator.http
    profile = f" --profile {operator.profile}" if operator.profile else ""
    command = f"perdure{profile} answer --question {asks.id.seq} {asks.id.session}"
    console = http.public_url.rstrip("/") or f"http://127.0.0.1:{http.port}"
    link = [f"{console}/#/sessions/{asks.id.session}"] if http.port else []
    return "\n".join([*link, f"{command} allow", f"{command} deny REASON"])
