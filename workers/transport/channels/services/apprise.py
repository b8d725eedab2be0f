"""Whatever Apprise can reach: ntfy, e-mail, Slack and many more. It only sends, and its URL is its secret."""

import asyncio
import logging
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .....protocol.channels.records import Block
from .....protocol.settings import Channel
from .....protocol.settings.redact import conceal, mask, url_secrets
from .....protocol.text import one_line
from ..decide.messages import REPEAT
from ..decide.parts import GAP, as_plain, split
from ..interface import Fault, Sending, Service, ServiceError, Traits
from .server import ANSWER_S, MAX_REASON_CHARACTERS
from .tokens import read_token

if TYPE_CHECKING:
    from apprise import NotifyBase

TITLE = "Perdure"
MARGIN = 50  # that a piece leaves of its service's limit, for the title and a label
MIN_PIECE = 50
SUSPECT_FAILURES = 20  # of one piece: about four minutes
REFUSED = "A message could not be sent here, and is given up if it fails again. `perdure logs transport` says why."
JOINER = "\N{WORD JOINER}"  # it cannot be seen, and keeps a service from taking what it splits for a mention

_MENTION = re.compile(r"(?i)@(?=(everyone|here|channel|all|room)\b)|<(?=[!@])")


@dataclass
class _Progress:
    """Of the part that was last tried. After a kill it is not known, and every piece gets the label."""

    key: str
    pieces: list[str]
    unconfirmed: int  # the pieces before this one may have arrived
    sent: int = 0
    failures: int = 0  # of the next piece
    took_another: bool = False  # the service did, after those


class Apprise(Service):
    traits = Traits(part_units=100_000)  # a part goes in pieces, by each service's own limit
    _target: "NotifyBase"  # once it is connected

    def __init__(self, config: Channel) -> None:
        self._config = config
        self._url = ""
        self._progress: _Progress | None = None

    async def connect(self) -> None:
        self._url = await read_token(self._config)
        self._target = await asyncio.to_thread(self._make_target)
        self.account = str(self._target.service_name)

    async def send(self, sending: Sending) -> str:
        """A new try goes on at the piece that failed. From the first, it might meet the same rate limit for ever."""
        target = self._target
        label = REPEAT + GAP if sending.blocks[0] == Block(REPEAT) else ""
        if self._progress is None or self._progress.key != sending.key:
            text = _MENTION.sub(rf"\g<0>{JOINER}", as_plain(sending.blocks).removeprefix(label))
            pieces = [text] if "overflow=" in self._url else _pieces(text, target)
            self._progress = _Progress(sending.key, pieces, unconfirmed=len(pieces) if label else 0)
        progress = self._progress
        while progress.sent < len(progress.pieces):
            title = f"{TITLE} [{progress.sent + 1}/{len(progress.pieces)}]" if progress.pieces[1:] else TITLE
            text = progress.pieces[progress.sent]
            if progress.sent < progress.unconfirmed:
                text = REPEAT + GAP + text
            progress.unconfirmed = max(progress.unconfirmed, progress.sent + 1)
            if reason := await asyncio.to_thread(self._notify, target, title, text):
                raise ServiceError(await self._fault(target, progress), reason, is_unsure=True)
            progress.sent += 1
            progress.failures = 0
            progress.took_another = False
        self._progress = None
        return ""

    async def _fault(self, target: "NotifyBase", progress: _Progress) -> Fault:
        """Apprise does not say why a send failed. It is the message if that fails before and after another arrives."""
        if progress.took_another:
            return "message"
        progress.failures += 1
        if progress.failures >= SUSPECT_FAILURES:
            progress.took_another = not await asyncio.to_thread(self._notify, target, TITLE, REFUSED)
        return "service"

    async def close(self) -> None:
        pass

    def _make_target(self) -> "NotifyBase":
        """It blocks."""
        try:
            import apprise
        except ImportError:
            hint = "Install Perdure with its `apprise` extra, then run `perdure restart`."
            raise ServiceError("service", "Apprise is not installed.", hint) from None
        logger = logging.getLogger("apprise")  # its lines may quote the URL
        logger.propagate = False
        if (target := apprise.Apprise.instantiate(self._url)) is None:
            hint = "Apprise's documentation has each service's form, such as ntfys://example.com/topic."
            raise ServiceError("service", "Apprise does not understand the channel's URL.", hint)
        if "overflow=" not in self._url:
            target.overflow_mode = apprise.OverflowMode.SPLIT  # a piece can grow in the service's own markup
        return target

    def _notify(self, target: "NotifyBase", title: str, text: str) -> str:
        """Returns why it failed, if it did. Nobody knows whether anything arrived then. It blocks."""
        from apprise import Apprise

        with Apprise(target).notify(text, title, body_format="text", timeout=4 * ANSWER_S) as result:
            if result:
                return ""
            said = " ".join(entry.message for entry in result.logs()) or "It gave no reason."
        reason = one_line(conceal(mask(said, [self._url, *url_secrets(self._url)])))
        return f"Apprise could not send to {target.service_name}. {reason[:MAX_REASON_CHARACTERS]}"


def _pieces(text: str, target: "NotifyBase") -> list[str]:
    """Where the limit is in bytes, they are made smaller until all fit."""
    limit = room = max(target.body_maxlen - MARGIN, MIN_PIECE)
    while True:
        pieces = [as_plain(part) for part in split([Block(text)], limit)]
        if not target.maxlen_in_bytes or all(len(piece.encode()) <= room for piece in pieces):
            return pieces
        limit = limit * 3 // 4
