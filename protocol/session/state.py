"""All that is known of a session, as the fold leaves it. A checkpoint stores exactly this."""

from msgspec import Struct, field

from ..settings import Approval, Backend
from .history import History
from .records import (
    Answer,
    Call,
    CallRecord,
    Check,
    Dispatch,
    End,
    Miss,
    Park,
    Question,
    Queued,
    Quirk,
    Reply,
    Request,
    Result,
    Rules,
    Snapshot,
    Start,
    Steer,
    Tool,
    Undo,
    User,
    Verdict,
)
from .usage import Totals

# Raise it when a field here or in `History` changes, or the same records come to fold into another state.
VERSION = 7
MAX_KEYS = 1000  # a key is recognised until this many newer ones follow it in its session
MAX_CALL_IDS = 1000
MAX_QUIRKS = 64
MAX_NOTICES = 64
MAX_STANDING = 256  # of each kind. The oldest "always" gives way; no further "never" is offered
MAX_CYCLE = 4  # rounds
MAX_DAYS = 4  # whose spending is kept apart; more than one matters only if the clock jumps
MAX_STRIKES = 5  # a turn with more is given up


class Outage(Struct, omit_defaults=True):
    """A round's time without a model. A lap is one pass over the turn's model and its fallbacks.

    Its length is added up from the waits and the attempts, so neither a clock that jumps nor a stack that was down
    uses up the turn's patience.
    """

    since: float
    lasted_s: float = 0.0
    laps: int = 0
    hopeful: bool = False  # this lap has passed over a model that may work later
    resting: dict[int, float] = {}  # each model whose server named a time, by its place, with that time as a `lasted_s`


class Round(Struct, omit_defaults=True):
    """The attempts at one reply, summaries made on the way included. A reply starts a fresh round."""

    asked: bool = False  # once true, steers wait for the next round, so that a retry has the same bytes
    max_output: int = 0  # of its first request, for the same reason
    streaming: int = 0  # the request whose text, if it has any, is still only in the spool
    misses: list[Miss] = []
    delay: Miss | None = None  # whose wait must come before the next request
    outage: Outage | None = None
    cap_is_stale: bool = False  # after a long wait, in which others may have spent the budget behind `max_output`


class OpenCall(Struct, omit_defaults=True):
    """A call that has no result yet, and how far it has come."""

    reply: int  # the `seq` of the reply that made it
    index: int  # its place in that reply
    call: Call
    question: Question | None = None
    answer: Answer | None = None
    dispatch: Dispatch | None = None
    is_on_new_machine: bool = False  # and the model has not been told that its last one is gone
    has_waited: bool = False  # for a job

    @property
    def open_question(self) -> Question | None:
        return self.question if self.answer is None else None


class Turn(Struct, omit_defaults=True):
    user: User
    end: End | None = None
    cancelled: bool = False
    damaged: bool = False
    strikes: int = 0  # resumes since it last made progress
    unread: list[Steer] = []

    rounds: int = 0  # replies so far
    round: Round = field(default_factory=Round)
    fallbacks: int = 0  # models given up on
    window_limit: int = 0  # learned from a refusal, in tokens; 0 for none
    output_limit: int = 0  # likewise
    usage: Totals = Totals()
    reported: bool = False  # whether any provider reported usage in this turn

    reply: Reply | None = None  # the latest
    # The open calls are listed, not the finished ones, so that whatever is lost can never make a call run again.
    open_calls: list[OpenCall] = []
    calls: dict[str, int] = {}  # how often each tool was called
    backend: Backend | None = None  # of the machine that the turn began on
    screen: bool = False
    doings: list[str] = []  # a digest of the calls and results of each of the latest rounds, newest first
    echoes: list[int] = []  # for each of those distances, how many rounds in a row equalled the one that far back
    follows: str = ""  # the type of the problem that the turn before ended with
    notices: list[str] = []  # the latest, so that none is given twice

    lost_prompt: int = 0  # if its `user` record is damaged, the queued prompt that this must have been
    parked: Park | None = None
    woken: float = 0.0  # when it last stopped being parked
    woken_early: bool = False  # by a person, who wants it tried whatever the settings seem to say
    resumed: bool = False  # by another loop, at any time
    group: int = 0  # of its latest resume
    last_answer: Answer | None = None  # for a parent that has put the same question to its own clients
    check: Check | None = None  # the latest, until the model replies again
    check_result: Result | None = None
    checks: int = 0  # since the model last made a call
    snapshot: Snapshot | None = None  # that opened the span which it is in
    jobs: list[int] = []  # that were running when it last heard of them, and may change the workspace at any time
    steered_from: list[str] = []  # the address of each chat that has added to it

    @property
    def chats(self) -> list[str]:
        """The addresses that get its answer."""
        return [self.user.reply_to, *self.steered_from] if self.user.reply_to else self.steered_from

    @property
    def caller(self) -> Reply | None:
        """The record that made the latest calls."""
        return self.check or self.reply

    @property
    def repeats(self) -> int:
        """How often in a row the same round, or the same cycle of rounds, has come."""
        return max((1 + echoes // period for period, echoes in enumerate(self.echoes, 1)), default=0)

    @property
    def open_question(self) -> Question | None:
        return next((call.open_question for call in self.open_calls if call.open_question), None)

    def is_asking(self, question: int) -> bool:
        """Whether the question with this `seq` still waits for its answer."""
        return any(call.open_question and call.open_question.seq == question for call in self.open_calls)

    def open_call(self, record: CallRecord) -> OpenCall | None:
        """The one that a record is about."""
        return next(
            (call for call in self.open_calls if (call.reply, call.index) == (record.reply, record.index)), None
        )

    # For programs written against the first release, in which a turn knew only its first open call.

    @property
    def answered(self) -> int:
        return len(self.reply.calls) - len(self.open_calls) if self.reply else 0

    @property
    def call(self) -> Call | None:
        return self.open_calls[0].call if self.open_calls else None

    @property
    def question(self) -> Question | None:
        return self.open_calls[0].question if self.open_calls else None

    @property
    def answer(self) -> Answer | None:
        return self.open_calls[0].answer if self.open_calls else None

    @property
    def dispatch(self) -> Dispatch | None:
        return self.open_calls[0].dispatch if self.open_calls else None


class State(Struct, omit_defaults=True):
    start: Start | None = None  # None only if that record is damaged
    seq: int = 0
    updated: float = 0.0
    title: str = ""
    turns: int = 0
    turn: Turn | None = None  # the latest, open or not
    rewound: list[tuple[int, int]] = []  # the first and last of each run of inactive turns
    history: History = field(default_factory=History)

    usage: Totals = Totals()
    day: int = 0  # of the latest request, counted from 1970 in UTC
    day_usage: Totals = Totals()  # of that day's requests, without those of child sessions
    unsettled: dict[int, Request] = {}
    request: Request | None = None  # the latest
    baseline_tokens: int = 0  # an estimate
    surplus_tokens: int = 0  # the provider's latest count of the context less our estimate of it

    model: str = ""
    approval: Approval | None = None
    tools: list[Tool] = []
    servers: bool = False
    standing: dict[str, Verdict] = {}  # "always" answers, by their rules
    blind: list[str] = []  # the models that refused images

    keys: dict[str, int] = {}  # each key with the `seq` of its effect, oldest first
    call_ids: dict[str, int] = {}

    quirks: list[Quirk] = []
    reasoning_from: int = 0  # a provider refused reasoning from before this `seq`, so none of that is sent back

    inbox: list[Queued] = []  # oldest first
    days: dict[int, Totals] = {}  # like `day_usage`, for each of the days that were last spent on

    environment: dict[str, str] = {}  # of the terminal that last asked
    notices: list[str] = []  # of the latest briefing
    epoch: str = ""  # of the machine that the model counts on
    backend: Backend | None = None  # of the latest machine
    undo: Undo | None = None  # that has not finished
    rules: Rules = Rules()

    @property
    def system(self) -> str:
        """The whole system prompt."""
        return "\n\n".join(filter(None, (self.start.system if self.start else "", self.history.surroundings)))

    @property
    def shown_tools(self) -> list[Tool]:
        """Those that a request holds. The model may call the other deferred ones too, if it knows how."""
        deferred = {tool.name: tool for tool in self.tools if tool.deferred}
        loaded = (deferred[name] for name in self.history.loaded if name in deferred)
        return [*(tool for tool in self.tools if not tool.deferred), *loaded] if deferred else self.tools

    @property
    def open_turn(self) -> Turn | None:
        return self.turn if self.turn and self.turn.end is None else None

    @property
    def has_work(self) -> bool:
        return bool(self.open_turn or self.inbox or self.undo)

    @property
    def parked(self) -> Park | None:
        return self.open_turn.parked if self.open_turn else None

    def queued(self, key: str) -> Queued | None:
        return next((queued for queued in self.inbox if queued.prompt.key == key), None)

    @property
    def fill(self) -> int:
        """The size of the context in tokens: as last reported, plus an estimate for what came since."""
        return self.baseline_tokens + self.history.tokens + self.surplus_tokens

    def revision(self, session: str) -> str:
        return f"{session}:{self.history.count}:{self.history.last}:{self.history.digest}"

    def is_active(self, turn: int) -> bool:
        return not any(first <= turn <= last for first, last in self.rewound)
