"""Requests to the loop worker. Each that changes state is safe to send twice."""

from collections.abc import Sequence
from typing import Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from ..errors import PerdureError
from ..session.records import AnyRecord, Attachment, Park, Question, Queued, Rules, Task, User, Verdict
from ..settings import Approval, Backend, Server
from ..wire.frames import Message
from .events import Cursor, Event, Meter

MAX_PROMPT_BYTES = 8 * 1024 * 1024
MAX_SYSTEM_BYTES = 512 * 1024
MAX_FILES = 64  # of text, which counts towards MAX_PROMPT_BYTES
MAX_IMAGES = 16
MAX_IMAGE_BYTES = 8 * 1024 * 1024
MAX_LABEL_CHARACTERS = 1024  # a key, title or chat id
MAX_SPEAKER_CHARACTERS = 64 * 1024
MAX_CHECK_CHARACTERS = 16 * 1024
MAX_REASON_CHARACTERS = 16 * 1024
MAX_QUEUED = 100  # prompts in one session's inbox
MAX_QUEUED_CHARACTERS = 16 * 1024 * 1024  # of them all
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_SIGNATURES = {b"\x89PNG\r\n\x1a\n": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif"}

Until = Literal["now", "idle", "ever"]


class Picture(Struct, frozen=True):
    """An image on its way to or from a blob."""

    mime: str
    data: bytes


class QueuedPrompt(Struct, frozen=True):
    number: int  # the `seq` of its record
    time: float
    key: str
    content: str
    speaker: str | None = None

    @classmethod
    def of(cls, queued: Queued) -> Self:
        prompt = queued.prompt
        return cls(queued.seq, queued.time, prompt.key, prompt.content, prompt.speaker)


class SessionInfo(Message, frozen=True):
    session: str
    uid: str
    workspace: str
    title: str
    chat: str
    turns: int
    revision: str
    seq: int  # of its last record
    meter: Meter
    model: str  # a name under [models], or "" for [model]
    approval: Approval
    plan: list[Task]
    run: str = ""  # of the open turn, whose number is `turns`; "" if there is none
    question: Question | None = None  # that is waiting for an answer
    waiting: Park | None = None  # what the open turn waits for
    queue: list[QueuedPrompt] = []  # oldest first
    model_name: str = ""  # that the next turn will ask for, whereas `meter` tells of the latest request
    context_tokens: int = 0  # that model's window, if the settings name it
    standing: dict[str, Verdict] = {}  # the answers for always, by their rules
    rules: Rules = Rules()


class Describe(Message, frozen=True):
    """-> SessionInfo"""

    session: str


class Open(Message, frozen=True):
    """Create the session unless it exists. -> SessionInfo

    With `exclusive`, one that exists and was not made under `key` is the error `session_exists`.
    """

    session: str
    key: str
    workspace: str
    exclusive: bool = False
    system: str | None = None  # in place of the default prompt
    appended: str = ""  # after that prompt
    title: str = ""
    chat: str = ""
    source: str = ""
    # Earlier turns to start from: user, steer, reply, result, partial and end records. They are numbered afresh,
    # so `seq` only has to tie a result to its reply; `time` is kept where it is set.
    past: list[AnyRecord] = []
    blobs: list[bytes] = []  # that `past` refers to
    subject: str = ""  # to make the title from, in place of the first prompt. It is cut once its secrets are masked


class Configure(Message, frozen=True):
    """Change a session's choices; None leaves one as it is. -> SessionInfo"""

    session: str
    key: str
    model: str | None = None
    approval: Approval | None = None
    servers: dict[str, Server] | None = None  # the session's own MCP servers; {} stops them
    workspace: str | None = None  # for a session whose folder has moved
    rules: Rules | None = None  # all of the session's own


class Following(Message, frozen=True, kw_only=True):
    """A request that is answered with events. Sent again, it goes on after the last one that arrived."""

    cursor: Cursor | None = None
    output: bool = False  # whether `Printed` is among them

    def after(self, answer: Message) -> Self:
        return replace(self, cursor=answer.cursor) if isinstance(answer, Event) else self


class Turn(Following, frozen=True):
    """Start a turn, or join the one that `key` started. -> events from its `user` record on, then Ended

    A prompt that has to queue is first answered with its `queued` record. A turn that failed is still answered with
    Ended. A Failure means that it never began, or that the log cannot be written.
    """

    session: str
    key: str
    content: str
    pictures: list[Picture] = []
    speaker: str | None = None
    expected_revision: str | None = None
    approval: Approval | None = None  # holds for this turn if it is stricter than the session's
    backend: Backend | None = None  # likewise
    queue: bool = False  # if the session is busy, wait in its inbox
    unattended: bool = False  # these three are the `user` record's
    allow_all: bool = False
    check: str = ""
    files: list[Attachment] = []
    environment: dict[str, str] = {}  # what `settings.environment` takes of the client's
    deny: list[str] = []  # the client's own rules, where they are not the stack's
    ask: list[str] = []
    notify: list[str] = []  # these two are the `user` record's too
    reply_to: str = ""  # such a prompt wakes the open turn, and leaves the inbox to join one that calls `wait`
    schema: str = ""  # as `session.output.schema_text` gives it


class Follow(Following, frozen=True):
    """-> the events after `cursor`, less those of rewound turns, then Ok

    Without a cursor it starts at the open turn's `user` record, or else at the end. `Cursor()` replays everything.
    `until` is "now" (what is durable), "idle" (no turn is open) or "ever".
    """

    session: str
    until: Until = "ever"


class SteerTurn(Message, frozen=True):
    """Add to the open turn, which must be the one with this `run`. -> Ok, or the error `no_such_run`"""

    session: str
    key: str
    run: str
    content: str
    pictures: list[Picture] = []
    speaker: str | None = None
    files: list[Attachment] = []


class CancelTurn(Message, frozen=True):
    """Stop the turn with this number, or the one that `turn_key` started. -> Ok, also if it has already ended

    If the prompt with that key is still queued, it is withdrawn.
    """

    session: str
    turn: int = 0
    turn_key: str = ""


class Decide(Message, frozen=True):
    """Answer the question with this `seq`. The first answer wins. -> Ok, also for a later one"""

    session: str
    question: int
    verdict: Verdict
    reason: str = ""  # for the model, with a denial
    unasked: bool = False  # the client denies it because it has nobody to ask


class ForgetAnswer(Message, frozen=True):
    """Take back the standing answer with this rule, or with None all. -> SessionInfo, or the error `no_such_rule`"""

    session: str
    key: str
    rule: str | None = None


class WakeTurn(Message, frozen=True):
    """End the wait that the `park` record with this `seq` began, and go on now. -> Ok, also if it is over

    A wait for a child passes it on. A wait for permission is the error `needs_answer`.
    """

    session: str
    park: int


class Withdraw(Message, frozen=True):
    """Take the prompt with this number out of the inbox. -> Ok, or the error `not_queued`"""

    session: str
    key: str
    number: int


class Compact(Message, frozen=True):
    """Summarise now. -> SessionInfo"""

    session: str
    key: str


class ForkSession(Message, frozen=True):
    """Copy the active turns (up to `to_turn`, if given) into the new session `target`. -> its SessionInfo"""

    session: str
    key: str
    target: str
    to_turn: int | None = None
    chat: str = ""


class RewindSession(Message, frozen=True):
    """Keep the turns up to `to_turn`; 0 keeps none. -> SessionInfo"""

    session: str
    key: str
    to_turn: int
    expected_revision: str | None = None


class DeleteSession(Message, frozen=True):
    """Delete the session and its children, if it still has this `uid`: its name may have been used again. -> Ok"""

    session: str
    uid: str


class ListModels(Message, frozen=True):
    """Ask the server of `[models.<model>]`, or of `[model]` for "", what it serves. -> ModelList"""

    model: str = ""


class ModelList(Message, frozen=True):
    names: list[str] = []  # newest first; empty if the server does not say, or may not be asked
    listed: bool = False  # whether the configured model is among them, under any of its spellings
    warning: str = ""  # if the configured model is to be shut down


class Survey(Message, frozen=True):
    """-> Activity"""


class OpenTurn(Struct, frozen=True):
    session: str
    turn: int
    since: float
    # "model", "tool <name>", "snapshot", "permission", "retry" or "resume"; "budget" while other requests hold the rest
    # of a budget, and "place" while `limits.max_turns` others run
    doing: str
    waiting: Park | None = None
    queued: int = 0  # prompts behind it
    running_since: float | None = None  # when it began or was last woken; None while it is parked


class Activity(Message, frozen=True):
    """The open turns, and what this loop has counted since it started."""

    turns: list[OpenTurn]
    counts: dict[str, float]  # turns_done, turns_cancelled, turns_failed, resumes, input_tokens, output_tokens, ...
    sync_seconds: dict[float, int]  # how many syncs took at most each time, and more than the one before
    sync_seconds_sum: float


def check_labels(key: str, *others: str, speaker: str | None = None) -> None:
    if len(speaker or "") > MAX_SPEAKER_CHARACTERS:
        raise PerdureError("too_large", f"The speaker is over {MAX_SPEAKER_CHARACTERS} characters.", "Use a name.")
    if not key:
        raise PerdureError("invalid_request", "A request that changes a session needs a key.")
    if any(len(label) > MAX_LABEL_CHARACTERS for label in (key, *others)):
        message = f"A key, title or chat id is over {MAX_LABEL_CHARACTERS} characters."
        raise PerdureError("too_large", message, "Use a shorter one.")


def check_prompt(content: str, pictures: list[Picture], files: Sequence[Attachment] = ()) -> None:
    """Clients call this before they create a session for the prompt; the loop calls it again."""
    if not pictures and not content.strip():
        raise PerdureError("invalid_request", "The prompt is empty.", "Say what you want done.")
    check_prompt_size(len(content.encode()) + sum(len(file.text.encode()) for file in files))
    check_attachments(pictures, files)


def check_attachments(pictures: list[Picture], files: Sequence[Attachment]) -> None:
    if len(files) > MAX_FILES or sum(len(file.text) for file in files) > MAX_PROMPT_BYTES:
        message = f"A prompt may hold {MAX_FILES} text files of {MAX_PROMPT_BYTES >> 20} MiB in all."
        raise PerdureError("too_large", message, "Attach fewer, or name them in the prompt for the model to read.")
    if not all(0 < len(file.name) <= MAX_LABEL_CHARACTERS for file in files):
        message = f"An attached file needs a name of 1 to {MAX_LABEL_CHARACTERS} characters."
        raise PerdureError("invalid_request", message, "Give it one, such as notes.txt.")
    if len(pictures) > MAX_IMAGES or any(len(picture.data) > MAX_IMAGE_BYTES for picture in pictures):
        message = f"A prompt may hold {MAX_IMAGES} images of up to {MAX_IMAGE_BYTES >> 20} MiB each."
        raise PerdureError("too_large", message, "Send fewer or smaller ones.")
    for picture in pictures:
        if picture.mime not in IMAGE_TYPES:
            message = f"An image of type {picture.mime[:80]!r} cannot be sent to a model."
            raise PerdureError("invalid_request", message, f"Use one of {', '.join(IMAGE_TYPES)}.")


def check_command(command: str) -> None:
    """For the check of a turn."""
    if not command.strip() or "\0" in command:
        raise PerdureError("invalid_request", "The check is not a command.", "Name one, such as `make test`.")
    if len(command) > MAX_CHECK_CHARACTERS:
        message = f"The check is over {MAX_CHECK_CHARACTERS} characters."
        raise PerdureError("too_large", message, "Put it in a script, and name that.")


def require_check(wanted: str | None, logged: User) -> None:
    """Or the turn would pass for one whose check had succeeded. A loop of an earlier release ignores the field."""
    if wanted and not logged.check:
        message = "The turn has no check: its key was first used without one, or the running stack is too old."
        raise PerdureError("check_failed", message, "Send a new key. After an upgrade, run `perdure restart`.")


def require_schema(wanted: str, logged: User) -> None:
    """Or an answer would pass for one that had been held to it."""
    if wanted and not logged.schema:
        message = "The turn has no schema: its key was first used without one, or the running stack is too old."
        raise PerdureError("invalid_request", message, "Send a new key. After an upgrade, run `perdure restart`.")


def check_prompt_size(size_bytes: int) -> None:
    if size_bytes > MAX_PROMPT_BYTES:
        message = f"The prompt is over the limit of {MAX_PROMPT_BYTES >> 20} MiB."
        raise PerdureError("too_large", message, "Put the text in a file in the workspace, and name the file.")


def picture_type(data: bytes) -> str | None:
    """By its bytes. A declared type is often wrong, and providers refuse an image for that."""
    if data.startswith(b"RIFF") and data[8:12] == b"WEBP":
        return "image/webp"
    return next((mime for signature, mime in _SIGNATURES.items() if data.startswith(signature)), None)
