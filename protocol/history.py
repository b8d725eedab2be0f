"""A session's active messages: the part that the model is sent, and a revision of the whole."""

from collections.abc import Iterable
from hashlib import blake2b

from msgspec import Struct

from .records import Reply, Result, Steer, Summary, Task, User
from .usage import estimate_tokens

MESSAGE_TOKENS = 8  # a message's own framing
IMAGE_TOKENS = 1500
# Past MAX_PICTURED rounds with images, all but KEPT_PICTURED lose theirs at once, so that the prefix moves seldom.
MAX_PICTURED, KEPT_PICTURED = 6, 3


class Exchange(Struct, omit_defaults=True):
    """A message with the results that answer its calls. It enters and leaves the context whole."""

    message: User | Steer | Reply
    tokens: int
    results: list[Result] = []


class History(Struct, omit_defaults=True):
    summary: str = ""  # of the exchanges that compaction removed
    exchanges: list[Exchange] = []
    pictured: list[int] = []  # the replies whose results still show their images
    plan: list[Task] = []
    tokens: int = 0  # an estimate for the summary and the exchanges
    # The revision. Compaction changes none of the three.
    count: int = 0
    last: int = 0
    digest: str = ""

    def add(self, message: User | Steer | Reply) -> None:
        tokens = self._count(message)
        self.exchanges.append(Exchange(message, tokens))

    def add_result(self, result: Result) -> None:
        tokens = self._count(result)
        if result.plan is not None:
            self.plan = result.plan
        if not self.exchanges or self.exchanges[-1].message.seq != result.reply:
            self.tokens -= tokens  # its reply was damaged, so the model is never sent it
            return
        self.exchanges[-1].results.append(result)
        self.exchanges[-1].tokens += tokens
        if result.images and result.reply not in self.pictured:
            self.pictured.append(result.reply)
            if len(self.pictured) > MAX_PICTURED:
                self._drop_old_images()

    def compact(self, summary: Summary) -> None:
        covered = set(summary.covers)
        self.summary = summary.text
        self.exchanges = [exchange for exchange in self.exchanges if exchange.message.seq not in covered]
        self.tokens = estimate_tokens(summary.text) + sum(exchange.tokens for exchange in self.exchanges)

    def _count(self, message: User | Steer | Reply | Result) -> int:
        form = "\0".join(_model_facing(message))
        tokens = tokens_of(message)
        self.tokens += tokens
        self.count += 1
        self.last = max(self.last, message.seq)
        self.digest = blake2b(f"{self.digest}{form}".encode(), digest_size=8).hexdigest()
        return tokens

    def _drop_old_images(self) -> None:
        dropped, self.pictured = self.pictured[:-KEPT_PICTURED], self.pictured[-KEPT_PICTURED:]
        for exchange in self.exchanges:
            if exchange.message.seq in dropped:
                freed = IMAGE_TOKENS * sum(len(result.images) for result in exchange.results)
                exchange.tokens -= freed
                self.tokens -= freed


def text_for_model(message: User | Steer | Reply | Result) -> str:
    if isinstance(message, User | Reply) and message.sent_as is not None:
        return message.sent_as
    return message.content if isinstance(message, User | Steer) else message.text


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
