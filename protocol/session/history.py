"""A session's active messages: the part that the model is sent, and a revision of the whole."""

from bisect import insort
from collections.abc import Iterable
from hashlib import blake2b

from msgspec import Struct

from ..text import fenced, one_line
from .records import Briefing, Check, Image, Reply, Result, Steer, Summary, Task, Undone, User
from .usage import estimate_tokens

MESSAGE_TOKENS = 8  # a message's own framing
IMAGE_TOKENS = 1500
# Past MAX_PICTURED exchanges with images, all but KEPT_PICTURED lose theirs at once, so that the prefix moves seldom.
MAX_PICTURED = 6
KEPT_PICTURED = 3
MAX_SHOWN_IMAGES = 20
MAX_STAMPS = 500
NEWS = "[A note from Perdure, not from the user. Since your last turn:]"
UNDONE = (
    "[A note from Perdure: the user undid the changes of an earlier turn, but not its commits or ignored files. "
    "These files went back: {files}.]"
)
REDONE = "[A note from Perdure: the user brought back changes that they had undone, to these files: {files}.]"
WITHDRAWN = "[A request was refused and is left out here. Calls were made for it, and may have changed the workspace.]"


class Exchange(Struct, omit_defaults=True):
    """A message with the results that answer its calls. It enters and leaves the context whole."""

    message: User | Steer | Reply | Check
    tokens: int
    results: list[Result] = []  # in the order of the calls, whichever finished first
    images_rejected: bool = False

    @property
    def images(self) -> list[Image]:
        own = [] if isinstance(self.message, Reply) else self.message.images
        return [*own, *(image for result in self.results for image in result.images)]


class History(Struct, omit_defaults=True):
    summary: str = ""  # of the exchanges that compaction removed
    exchanges: list[Exchange] = []  # a change to any but the last makes a new list, which is how it is noticed
    pictured: list[int] = []  # the exchanges that still show their images
    plan: list[Task] = []
    tokens: int = 0  # an estimate for the summary and the exchanges
    # The revision. Compaction changes none of the three.
    count: int = 0
    last: int = 0
    digest: str = ""
    # What the model knows besides its messages. It is kept here, so that a rewind takes it back too.
    topics: dict[str, str] = {}  # of its briefings
    surroundings: str = ""  # the topics as they stand in the system prompt; notes have told it of later changes
    stamps: dict[str, str] = {}  # of the files that it last read or wrote, by real path
    job_lines: dict[str, int] = {}  # how much of each job's output it has seen
    loaded: list[str] = []  # the deferred tools that it is shown, oldest first

    def add(self, message: User | Steer | Reply) -> None:
        tokens = self._count(message)
        self.exchanges.append(Exchange(message, tokens))
        for file in [] if isinstance(message, Reply) else message.files:
            self._stamp(file.stamps)
        if not isinstance(message, Reply) and message.images:
            self._show_images(message.seq)

    def add_nudge(self, nudge: Steer) -> None:
        """Words of Perdure's own. They are no message of the session, so the revision stays."""
        self.exchanges.append(Exchange(nudge, tokens_of(nudge)))
        self.tokens += self.exchanges[-1].tokens

    def brief(self, briefing: Briefing) -> None:
        is_first = not self.topics
        self.topics = {topic: text for topic, text in (self.topics | briefing.topics).items() if text}
        if is_first:
            self._restate()
        elif briefing.topics:
            news = (text or f"What you were told of {name} no longer holds." for name, text in briefing.topics.items())
            note = Steer(seq=briefing.seq, time=briefing.time, turn=briefing.turn, content="\n\n".join([NEWS, *news]))
            self.add_nudge(note)
            if len(self.exchanges) > 1 and self.exchanges[-2].message.turn == briefing.turn:
                self.exchanges.insert(-1, self.exchanges.pop())  # no request has had the prompt yet, so it can move

    def tell_of(self, undone: Undone, last_turn: int) -> None:
        if undone.files:
            words = (REDONE if undone.redo else UNDONE).format(files=", ".join(undone.files))
            self.add_nudge(Steer(seq=undone.seq, time=undone.time, turn=last_turn, content=words))

    def add_result(self, result: Result) -> None:
        tokens = self._count(result)
        self._stamp(result.stamps)
        if "job" in result.facts:
            self.job_lines[str(result.facts["job"])] = result.facts.get("lines", 0)
        if result.plan is not None:
            self.plan = result.plan
        if result.loaded is not None:
            self.loaded = result.loaded
        if not self.exchanges or self.exchanges[-1].message.seq != result.reply:
            self.tokens -= tokens  # its reply was damaged, so the model is never sent it
            return
        insort(self.exchanges[-1].results, result, key=lambda result: result.index)
        self.exchanges[-1].tokens += tokens
        if result.images:
            self._show_images(result.reply)

    def compact(self, summary: Summary) -> None:
        covered = set(summary.covers)
        self.summary = summary.text
        self._keep([exchange for exchange in self.exchanges if exchange.message.seq not in covered])

    def withdraw(self, turn: int) -> None:
        """Take a refused turn out, or the provider would refuse every later one too."""
        kept = [exchange for exchange in self.exchanges if exchange.message.turn != turn]
        gone = [exchange for exchange in self.exchanges if exchange.message.turn == turn]
        if any(result.status in ("ok", "error", "unknown") for exchange in gone for result in exchange.results):
            note = User(seq=gone[0].message.seq, turn=turn, content=WITHDRAWN)
            kept.append(Exchange(note, tokens_of(note)))
        self._keep(kept)

    def reject_images(self) -> None:
        """A provider does not say which image it refused, so all that it was sent go. Later ones are shown."""
        for exchange in self.shown():
            exchange.images_rejected = True
            self._drop_images(exchange)

    def shown(self) -> list[Exchange]:
        """The exchanges whose images the model is sent, oldest first."""
        if not self.pictured:
            return []
        return [one for one in self.exchanges if one.message.seq in self.pictured and one.images]

    def upgrade_from(self, version: int) -> None:
        """For a history that was stored. In version 0, prompts showed their images for ever and were not listed."""
        prompts = [one.message.seq for one in self.exchanges if not isinstance(one.message, Reply) and one.images]
        if prompts and version == 0:
            self._show_images(*prompts)

    def _keep(self, exchanges: list[Exchange]) -> None:
        self.exchanges = exchanges
        self.tokens = estimate_tokens(self.summary) + sum(exchange.tokens for exchange in exchanges)
        self._restate()  # since a note may have gone

    def _stamp(self, stamps: dict[str, str]) -> None:
        for path, stamp in stamps.items():
            self.stamps.pop(path, None)
            self.stamps[path] = stamp
            if len(self.stamps) > MAX_STAMPS:
                del self.stamps[next(iter(self.stamps))]

    def _restate(self) -> None:
        self.surroundings = "\n\n".join(self.topics.values())

    def _count(self, message: User | Steer | Reply | Result) -> int:
        form = "\0".join(_model_facing(message))
        tokens = tokens_of(message)
        self.tokens += tokens
        self.count += 1
        self.last = max(self.last, message.seq)
        self.digest = blake2b(f"{self.digest}{form}".encode(), digest_size=8).hexdigest()
        return tokens

    def _show_images(self, *exchanges: int) -> None:
        """The oldest images make room, except that those of the turn's own prompt go last."""
        self.pictured += exchanges
        shown = self.shown()
        self.pictured = [exchange.message.seq for exchange in shown]
        *older, latest = shown
        older.sort(key=lambda one: isinstance(one.message, User) and one.message.turn == latest.message.turn)
        most = KEPT_PICTURED if len(shown) > MAX_PICTURED else MAX_PICTURED
        images = sum(len(exchange.images) for exchange in shown)
        while older and (len(older) >= most or images > MAX_SHOWN_IMAGES):
            images -= len(older[0].images)
            self._drop_images(older.pop(0))

    def _drop_images(self, exchange: Exchange) -> None:
        self.pictured = [seq for seq in self.pictured if seq != exchange.message.seq]
        self.exchanges = list(self.exchanges)
        exchange.tokens -= IMAGE_TOKENS * len(exchange.images)
        self.tokens -= IMAGE_TOKENS * len(exchange.images)


def text_for_model(message: User | Steer | Reply | Result) -> str:
    if isinstance(message, User | Reply) and message.sent_as is not None:
        return message.sent_as
    if not isinstance(message, User | Steer):
        return message.text
    files = (f"Attached file {one_line(file.name)}:\n" + fenced(file.text.removesuffix("\n")) for file in message.files)
    return "\n\n".join([message.content, *files])


def tokens_of(message: User | Steer | Reply | Result) -> int:
    images = 0 if isinstance(message, Reply) else len(message.images)
    return sum(map(estimate_tokens, _model_facing(message))) + MESSAGE_TOKENS + IMAGE_TOKENS * images


def _model_facing(message: User | Steer | Reply | Result) -> Iterable[str]:
    yield type(message).__name__
    yield text_for_model(message)
    if isinstance(message, Reply):
        yield from (f"{call.id} {call.name} {call.arguments}" for call in message.calls)
    else:
        yield from (image.blob for image in message.images)
