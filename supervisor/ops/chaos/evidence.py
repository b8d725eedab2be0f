"""What a trial gathers outside the stack, for the audit to hold against what the stack wrote."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ....protocol.channels.state import ChannelState
from ....protocol.messages.jobs import Job
from ....protocol.messages.snapshots import Changes
from ....protocol.routines import records as rr
from ....protocol.session import records as r
from ....protocol.store.facts import Ledger
from ....protocol.store.process_log import Line

Kind = Literal["acp v1", "acp v2", "acp buzz", "run", "direct", "detached", "undo"]
Way = Literal["button", "button twice", "command"]  # of answering a question in the chat
Files = dict[str, str]  # the text of each, by its path in the workspace

# How a link words the `crash_loop` of a request.
GIVING_UP = re.compile(r"The (\w+) worker died (\d+) times in a row")


class Results(NamedTuple):
    """What a request held of one reply's calls."""

    reply: str  # its text
    calls: list[tuple[str, str]]  # each result in order: the arguments of the call that it names, and its text


@dataclass
class Served:
    """One request, as the model's ledger has it. Times here are seconds since 1970, like those of records."""

    conversation: str
    place: tuple[int, int] | None  # turn and round; None for a summary
    digest: str
    arrived: float
    usage: tuple[int, int] = (0, 0)  # input and output
    steers: tuple[str, ...] = ()  # of this turn, that the request held
    refused: bool = False
    finished: bool = False  # all of the answer was written to the connection
    nudged: bool = False  # it ends with the nudge that follows an empty reply
    results: Results | None = None
    undo_notes: list[str] = field(default_factory=list)


@dataclass
class Seen:
    """One turn, as its client saw it."""

    kind: Kind
    session: str
    number: int
    prompt: str
    messages: list[str] = field(default_factory=list)  # the text shown, cut wherever the client was told to cut it
    events: list[str] = field(default_factory=list)
    usage: list[tuple[int, int]] = field(default_factory=list)
    verdicts: list[tuple[int, r.Verdict]] = field(default_factory=list)  # by the question's `seq`
    steers: list[str] = field(default_factory=list)  # that were acknowledged
    cancelled: float | None = None  # when a cancel was acknowledged
    ending: str = ""  # a stop reason, or an error's message
    check: str = ""
    printed: dict[str, list[str]] = field(default_factory=dict)  # the lines of running commands, by their tokens
    reconnections: int = 0  # by choice, in the midst of those


@dataclass
class Review:
    """What a client with a folder of its own found there around one turn, and around the undo of it."""

    session: str
    turn: int
    before: Files
    after: Files
    diff: Changes
    edited: Files = field(default_factory=dict)  # by hand, between the diff and the undo
    report: r.Undone | None = None  # unless the client left without waiting for it
    undone: Files | None = None  # once the undo was over

    @property
    def changed(self) -> list[str]:
        return sorted({path for path, _ in self.before.items() ^ self.after.items()})


@dataclass
class Detached:
    """One prompt that was sent to run unattended, behind whatever its session had to do."""

    session: str
    key: str
    prompt: str
    check: str = ""
    acknowledged: bool = False
    queued: int = 0  # its number in the inbox, unless its turn began at once
    unwanted: bool = False  # its withdrawal or its cancel was asked for
    withdrawn: bool = False  # a withdrawal was acknowledged
    steers: list[str] = field(default_factory=list)  # that were acknowledged


class Decided(NamedTuple):
    """The answer that was given to a question of an unattended turn."""

    verdict: r.Verdict
    at: str  # "its session", or for a child's question "the parent" or "the child"


class Forgotten(NamedTuple):
    """A standing answer that was taken back between two turns, with all that the session had around that."""

    session: str
    key: str
    rule: str | None  # None for all
    before: dict[str, r.Verdict]
    after: dict[str, r.Verdict]


@dataclass
class Download:
    """One request to a web server of the trial's."""

    token: str
    is_listed: bool = True
    is_open: bool = True
    struck: set[str] = field(default_factory=set)  # the roles that were signalled while it was open


class Acknowledgement(NamedTuple):
    key: str  # of the run
    is_repeat: bool


@dataclass
class Delivery:
    """One event for a webhook, however often it was sent."""

    id: str
    task: str  # in its payload
    signature: Literal["GitHub", "Standard Webhooks"]
    acknowledgements: list[Acknowledgement] = field(default_factory=list)
    unanswered: int = 0  # attempts


class Span(NamedTuple):
    """The times between which a request took effect."""

    asked: float
    answered: float


@dataclass
class Owned:
    """One routine, with the requests about it that were acknowledged."""

    has_slots: bool = True  # one in every second
    parallel: int = 1
    added: Span | None = None
    removed: Span | None = None
    by_hand: list[str] = field(default_factory=list)  # the keys of those runs
    switches: list[str] = field(default_factory=list)  # the keys of its pauses and resumes
    deliveries: list[Delivery] = field(default_factory=list)
    log: list[rr.AnyRecord] = field(default_factory=list)  # read once the stack is down


class Arrival(NamedTuple):
    """One send or edit of the bot's that the chat took, whatever became of the response."""

    message: int
    text: str
    buttons: dict[str, str]  # what each brings back, by its verdict
    replaces: str = ""  # the text that the message had, if this is an edit


class Given(NamedTuple):
    """The answer that a question got in the chat."""

    verdict: r.Verdict
    way: Way


@dataclass
class Chat:
    """What was written in the channel's chat, and what arrived there, each in order."""

    prompts: list[str] = field(default_factory=list)
    intrusions: list[str] = field(default_factory=list)  # the stranger's prompts
    bare_renewals: int = 0  # `/new` with no prompt after it
    answers: dict[str, Given] = field(default_factory=dict)  # by the token of the call
    arrivals: list[Arrival] = field(default_factory=list)
    # Read once the stack is down.
    state: ChannelState = field(default_factory=ChannelState)
    marks: list[str] = field(default_factory=list)
    token_in: list[str] = field(default_factory=list)  # the logs that hold the bot's token


class GivenUp(NamedTuple):
    """A client's request that failed for meeting nothing but deaths. It is no breach if they really happened."""

    message: str
    since: float
    until: float


HOSTS = {"proxy": "proxy", "mcp": "MCP host"}  # each role, with what the process log calls it


class HostSignal(NamedTuple):
    role: str
    time: float  # just before it
    kills: bool  # or else it stops


@dataclass
class Evidence:
    served: list[Served] = field(default_factory=list)
    seen: list[Seen] = field(default_factory=list)
    detached: list[Detached] = field(default_factory=list)  # in the order of their sending
    decided: dict[r.Call, Decided] = field(default_factory=dict)  # by the call, which a child and its parent share
    # The parks that a client asked to end, by session and `seq`, and when that was acknowledged.
    woken: dict[tuple[str, int], float] = field(default_factory=dict)
    put_away: set[tuple[str, int]] = field(default_factory=set)  # likewise, those that were seen in a parked marker
    reviews: list[Review] = field(default_factory=list)
    jobs: dict[str, list[Job]] = field(default_factory=dict)  # by session, as they were listed after the last turn
    troubles: list[str] = field(default_factory=list)  # breaches that were plain as they happened
    given_up: list[GivenUp] = field(default_factory=list)
    struck_epochs: set[str] = field(default_factory=set)  # of the machines whose guest was signalled
    host_signals: list[HostSignal] = field(default_factory=list)
    downloads: list[Download] = field(default_factory=list)
    traces: list[bytes] = field(default_factory=list)  # the bodies that the collector got
    forgotten: list[Forgotten] = field(default_factory=list)
    routines: dict[str, Owned] = field(default_factory=dict)  # by name
    chat: Chat = field(default_factory=Chat)
    # Read once the stack is down.
    logs: dict[str, list[r.AnyRecord]] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    effects: Counter[str] = field(default_factory=Counter)
    check_runs: Counter[str] = field(default_factory=Counter)
    facts: Ledger = field(default_factory=Ledger)
    process_log: list[Line] = field(default_factory=list)
    leftovers: list[str] = field(default_factory=list)


class Trouble(Exception):
    """A client cannot go on, which is itself a breach."""
