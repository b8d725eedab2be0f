"""What a session log holds. docs/log-format.md describes the same records for readers of the files.

Whatever must survive a crash is a record. Records refer to each other by `seq`, never by text.
"""

from typing import Any, Literal

from msgspec import Struct

from ..errors import Problem
from ..settings import Approval, Backend
from .usage import Totals, Usage

FORMAT = 2

StopReason = Literal["end_turn", "max_tokens", "max_turn_requests", "refusal", "cancelled"]
Verdict = Literal["allow", "allow_always", "deny", "deny_always", "expired"]
Status = Literal["ok", "error", "denied", "cancelled", "unknown"]
Remedy = Literal[
    "retry", "refresh", "drop_images", "compact", "shorten", "fall_back", "wait", "wait_for_key", "give_up", "none"
]
Awaited = Literal["time", "permission", "model", "key", "child", "job", "login"]
Trigger = Literal["schedule", "webhook", "manual"]
Rejected = Literal["prompt", "images", "reasoning"]


class Value(Struct, frozen=True, omit_defaults=True):
    """A part of a record."""


class Tool(Value, frozen=True):
    name: str
    description: str
    parameters: dict[str, Any]  # a JSON Schema
    read_only: bool = False  # as its MCP server says
    deferred: bool = False  # one of many, which the model is shown only once it has looked for it


class Login(Value, frozen=True):
    """An MCP server that takes no request until a person has logged in."""

    server: str
    reason: str
    stamp: str = ""  # of the login that it refused, if there was one
    url: str = ""  # if it is a session's own, which the settings do not name


class Call(Value, frozen=True):
    id: str  # the model's own, with a suffix if that was missing or already used in this session
    name: str
    arguments: str  # as the model wrote them, which need not be JSON
    opaque: dict[str, Any] | None = None  # the provider's own fields, returned only to the model that sent them


class Image(Value, frozen=True):
    blob: str
    mime: str


class Attachment(Value, frozen=True):
    """A text file that is sent with a message."""

    name: str
    text: str
    stamps: dict[str, str] = {}  # as in a result, if it is a file of this host


class Diff(Value, frozen=True):
    path: str
    old: str | None  # None for a new file
    new: str
    line: int = 1  # at which both begin. Of a large file, they hold only the part around the change


class Task(Value, frozen=True):
    text: str
    status: Literal["pending", "in_progress", "completed"] = "pending"


class Parent(Value, frozen=True):
    """The session that delegated to this one, and whose machine it shares."""

    session: str
    uid: str


class Allowance(Value, frozen=True):
    """What a session or a turn may spend, its children included."""

    tokens: int | None = None
    usd: float | None = None


class Rules(Value, frozen=True, forbid_unknown_fields=True):
    """A session's own, which hold beside those of the settings."""

    deny: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()


class Origin(Value, frozen=True):
    """The routine that sent a message."""

    routine: str
    trigger: Trigger
    slot: float


class Choice(Value, frozen=True):
    """A model as the settings had it when a turn began. Its address and key stay in the settings."""

    table: str = ""  # a name under [models], or "" for [model]
    server: str = ""  # a digest of the provider and the address
    settings: dict[str, Any] = {}  # those that shape a request, where they are not at their defaults
    keyed: bool = False  # whether they named a key


class Quirk(Value, frozen=True):
    """A change to its requests that a model's server asked for by refusing one."""

    model: str  # "<name> at <host>"
    name: str


class Span(Value, frozen=True):
    """A stretch of a turn in which it may have changed the workspace, as the ids of two snapshots."""

    before: str
    after: str
    began_ns: int = 0  # by the clock that dates files


class ChangedFile(Value, frozen=True):
    path: str  # from the workspace
    change: Literal["added", "changed", "deleted"]


class Record(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind", tag=str.lower):
    seq: int = 0  # counts from 1 through all segments
    time: float = 0.0  # seconds since 1970
    turn: int = 0  # 0 outside a turn


class Start(Record, frozen=True, kw_only=True):
    """The first record. `system` and `tools` are the baseline, frozen so that the prompt's prefix never moves."""

    format: int
    uid: str
    workspace: str
    system: str
    tools: list[Tool]
    key: str = ""
    title: str = ""
    chat: str = ""  # the id that an HTTP client knows this conversation by
    source: str = ""  # "fork:<session>" or "import:<name>"
    parent: Parent | None = None
    notices: list[str] = []  # of format 1: what was left out of the baseline


class Change(Record, frozen=True, kw_only=True):
    """A choice that holds from here on. None leaves a choice as it was."""

    key: str = ""
    model: str | None = None  # a name under [models], or "" for [model]
    approval: Approval | None = None
    tools: list[Tool] | None = None
    servers: bool | None = None  # whether the vm worker keeps MCP servers for this session
    workspace: str | None = None
    standing: dict[str, Verdict] | None = None  # all the standing answers
    rules: Rules | None = None


class Briefing(Record, frozen=True, kw_only=True):
    """What the model is told of its surroundings, as far as that has changed since the last turn.

    The first goes into the system prompt. A later one is a note before the turn's prompt, so the prefix stays.
    """

    topics: dict[str, str] = {}  # each with its paragraph, or with "" if that no longer holds
    notices: list[str] = []  # all that stand, so that the user is told each once


class Notice(Record, frozen=True, kw_only=True):
    """Something that the user should know and the model need not."""

    text: str


class User(Record, frozen=True, kw_only=True):
    """Opens a turn."""

    content: str
    speaker: str | None = None
    images: list[Image] = []
    sent_as: str | None = None  # the model-facing form, where it differs from `content`
    key: str = ""
    run: str = ""
    approval: Approval | None = None  # the client's own; the stricter of it and the stack's holds
    backend: Backend | None = None  # likewise
    allowance: Allowance | None = None  # in place of the settings' limits for a session
    models: list[Choice] = []  # the turn's model, then its fallbacks
    unattended: bool = False  # nobody is expected to watch, so its questions stay open for days
    allow_all: bool = False  # whoever sent it has answered the mode's questions in advance
    check: str = ""  # a command that must succeed before the turn is done
    queued: int = 0  # the `seq` of the record that held it in the inbox
    files: list[Attachment] = []
    environment: dict[str, str] = {}  # for commands from here on, if the terminal that asked has another
    deny: list[str] = []  # the client's own rules, which hold beside the stack's
    ask: list[str] = []
    origin: Origin | None = None
    budget: Allowance | None = None  # for this turn alone, beside the limits of the session and the day
    reply_to: str = ""  # the address of the chat that it came from, which gets the answer
    notify: list[str] = []  # the addresses that get its questions and a report
    schema: str = ""  # a JSON Schema that the answer must fit


class Queued(Record, frozen=True, kw_only=True):
    """A prompt that must wait its turn. It stays in the inbox until a `user`, `steer` or `withdrawn` names it."""

    prompt: User
    model: str = ""  # the session's choice at this time, which a later prompt's must not change


class Withdrawn(Record, frozen=True, kw_only=True):
    """A queued prompt will not become a turn."""

    queued: int
    reason: str
    key: str = ""


class Steer(Record, frozen=True, kw_only=True):
    """Words added to a running turn. They enter the context at its next new round."""

    content: str
    speaker: str | None = None
    images: list[Image] = []
    key: str = ""
    files: list[Attachment] = []
    origin: Origin | None = None
    reply_to: str = ""
    queued: int = 0  # these two are as in a `user` record


class Request(Record, frozen=True, kw_only=True):
    """Synced before the model is asked. Until a record settles it, it counts as an unreported round."""

    model: str
    purpose: Literal["reply", "summary"] = "reply"
    window: int = 0
    estimate: int = 0  # tokens, which budgets count if no usage is ever reported
    estimate_usd: float = 0.0
    max_output: int = 0  # tokens, where a budget has little left
    quirks: list[Quirk] = []  # that other sessions have learned, and that hold for this one from here on


class Reply(Record, frozen=True, kw_only=True):
    request: int = 0  # 0 in imported and forked history, which this session did not pay for
    model: str = ""
    text: str = ""
    thought: str = ""
    calls: list[Call] = []
    stop: Literal["end_turn", "max_tokens", "refusal"] = "end_turn"
    usage: Usage | None = None
    opaque: dict[str, Any] | None = None  # such as signed thinking; returned only to `model`
    sent_as: str | None = None
    speaker: str | None = None  # in imported history
    refusal: str = ""  # the provider's reason, if `stop` is "refusal"


class Check(Reply, frozen=True, kw_only=True):
    """The turn's check, as a call that Perdure makes in the model's place. From here on it is a call like any other."""


class Partial(Record, frozen=True, kw_only=True):
    """What had streamed when a request ended without a reply."""

    request: int = 0
    text: str = ""
    thought: str = ""


class Miss(Record, frozen=True, kw_only=True):
    """A request that gave no usable reply, and what was decided about it."""

    request: int
    problem: Problem
    remedy: Remedy
    reached: Literal["refused", "cut", "finished"] = "cut"  # a refusal costs nothing; a cut may have cost anything
    usage: Usage | None = None
    retry_at: float = 0.0
    limit: int = 0  # tokens: the context to stay under for "compact", the output for "shorten"
    nudge: str = ""  # what the model is told about a reply that could not be used
    quirk: Quirk | None = None
    rejected: Rejected | None = None  # the part of the context that the provider would not take
    passing: bool = False  # whether the same request may work later
    asked_s: float = 0.0  # how long the server asked to be left alone
    skip: int = 0  # for "fall_back" and "wait": the models to pass over, since their servers named a later time


class Summary(Record, frozen=True, kw_only=True):
    """A compaction: `text` takes the place of the earlier summary and of the exchanges in `covers`."""

    request: int = 0
    text: str
    covers: list[int]
    revision: str = ""  # of the history that it was made from
    usage: Usage | None = None
    key: str = ""


class CallRecord(Record, frozen=True, kw_only=True):
    """About one call, named by its reply's `seq` and its place in that reply."""

    reply: int
    index: int


class Question(CallRecord, frozen=True, kw_only=True):
    """Permission is needed. `about` is the call itself, or a child session's call if this one delegates."""

    about: Call
    reason: str
    expires: float
    relayed: int = 0  # the `seq` of the child's own question
    rules: list[str] | None = None  # that "allow_always" stores. None in format 1, where both store the whole tool
    deny_rules: list[str] = []  # that "deny_always" stores
    hosts: list[str] = []  # that allowing it lets the call reach
    needs_person: bool = False  # a client that allows every call must not answer it by itself
    diff: Diff | None = None  # what the call would do to a file
    digest: str = ""  # of that file as it was. If it has changed since, the call fails

    def stored_by(self, verdict: Verdict) -> list[str]:
        """The rules for which such an answer would go on to hold."""
        if verdict not in ("allow_always", "deny_always"):
            return []
        if self.rules is None:
            return [self.about.name]
        return self.rules if verdict == "allow_always" else self.deny_rules


class Answer(CallRecord, frozen=True, kw_only=True):
    question: int
    verdict: Verdict
    reason: str = ""  # for the model, with a denial
    unasked: bool = False  # a client denied it because it had nobody to ask


class Dispatch(CallRecord, frozen=True, kw_only=True):
    """Synced before the call starts. It may be asked for again in this epoch, and in no other."""

    epoch: str = ""
    backend: Backend | None = None  # None for a call that needs no machine
    screen: bool = False


class Result(CallRecord, frozen=True, kw_only=True):
    status: Status
    text: str
    images: list[Image] = []
    blob: str = ""  # more of the output than `text` holds
    diff: Diff | None = None
    facts: dict[str, Any] = {}  # exit_code, seconds, path, bytes, width, height, session, job, network, rule, ...
    plan: list[Task] | None = None  # the whole plan, if this call changed it
    spent: Totals | None = None  # by a child session
    stamps: dict[str, str] = {}  # of each file as the model now knows it, by its real path
    loaded: list[str] | None = None  # all the deferred tools that the model is shown, if this call changed them


class Snapshot(Record, frozen=True, kw_only=True):
    """The workspace before a round changes it, or if it `closes` that span, afterwards."""

    closes: bool = False
    id: str = ""
    file_time_ns: int = 0  # when it was taken, by the clock that dates files
    problem: str = ""  # why there is none
    files: list[ChangedFile] = []  # that differ from the snapshot that opened the span. The log outlasts both
    unnamed: int = 0  # how many more do


class Undo(Record, frozen=True, kw_only=True):
    """Synced before a turn's changes are taken back. Until `undone` follows, the session is busy with that."""

    undoes: int  # the turn
    spans: list[Span]
    key: str = ""
    redo: bool = False  # it takes back that turn's undo, so the spans run backwards


class Undone(Record, frozen=True, kw_only=True):
    """What came of the latest `undo`. Each list names a bounded number of files, and then says how many more."""

    undoes: int
    restored: list[str] = []
    removed: list[str] = []
    kept: list[str] = []  # each with the reason
    uncovered: list[str] = []  # likewise: what snapshots leave out
    snapshot: str = ""  # that was taken first
    redo: bool = False
    problem: Problem | None = None

    @property
    def files(self) -> list[str]:
        """Those that it changed."""
        return self.restored + self.removed


class Park(Record, frozen=True, kw_only=True):
    """The turn waits, and holds nothing meanwhile. The next record of `EndsWait` ends that."""

    awaits: Awaited
    since: float  # earlier than `time` where one outage takes many tries
    until: float = 0.0  # 0 for no end
    about: str = ""  # the call in question, or what the server said
    child: str = ""  # the session whose news ends the wait
    others: list[str] = []  # more of those
    job: int = 0  # whose end does
    login: Login | None = None  # that the turn needs, or one of its children


class Wake(Record, frozen=True, kw_only=True):
    """A parked turn tries again."""

    early: bool = False  # because a person said so


class Cancel(Record, frozen=True, kw_only=True):
    """The turn is to stop."""


class Resume(Record, frozen=True, kw_only=True):
    """A new loop is about to go on with the turn. Counted first, in case the turn is what killed the last one."""

    group: int = 0  # for a suspect, the most suspects that are tried with it, itself included


class Pardon(Record, frozen=True, kw_only=True):
    """The turn's resumes no longer count against it: its loop lived on, or was stopped on purpose."""


class End(Record, frozen=True, kw_only=True):
    """Closes a turn. A failed turn has a `problem` and no `stop_reason`."""

    outcome: Literal["done", "cancelled", "failed"]
    stop_reason: StopReason | None = None
    problem: Problem | None = None
    refusal: str = ""  # why the provider refused the turn. If set, the turn leaves the model's context


class Rewind(Record, frozen=True, kw_only=True):
    """Makes the turns after `to_turn` inactive. It holds the history left, so a fold needs no earlier segment."""

    to_turn: int
    history: dict[str, Any] = {}
    key: str = ""
    version: int = 0  # of the state that `history` is a part of


class Checkpoint(Record, frozen=True, kw_only=True):
    """Opens every segment but the first, with the fold of all that came before it."""

    format: int
    state: dict[str, Any]
    version: int = 0  # of the state


AnyRecord = (
    Start | Change | Notice | User | Steer | Request | Reply | Partial | Miss | Summary | Question | Answer
    | Dispatch | Result | Cancel | Resume | Pardon | End | Rewind | Checkpoint | Queued | Withdrawn | Check | Park
    | Wake | Briefing | Snapshot | Undo | Undone
)  # fmt: skip
EndsWait = Wake | Answer | Result | Cancel | End


class Damage(Struct, frozen=True):
    """A place in a segment where a record should be. It is never stored: readers find it."""

    offset: int
    reason: str
    lines: int = 0  # 0 where records are missing without a trace
    turn: int = 0  # the highest turn number that can still be made out


Entry = AnyRecord | Damage
