"""Whatever Apprise can reach: ntfy, e-mail, Slack and many more. It only sends, and its URL is its secret."""

import asyncio
import logging
import re
from typing import TYPE_CHECKING

from .....protocol.channels.records import Block
from .....protocol.settings import Channel
from .....protocol.settings.redact import conceal, mask, url_secrets
from .....protocol.text import one_line
from ..decide.messages import REPEAT, Manner
from ..decide.parts import GAP, as_plain, split
from .interface import Sending, Service, ServiceError, read_token
from .server import ANSWER_S, MAX_REASON_CHARACTERS

if TYPE_CHECKING:
    from apprise import NotifyBase

TITLE = "Perdure"
MARGIN = 50  # that a piece leaves of its service's limit, for the title and a label
MIN_PIECE = 50
JOINER = "\N{WORD JOINER}"  # it cannot be seen, and keeps a service from taking what it splits for a mention

_MENTION = re.compile(r"(?i)@(?=(everyone|here|channel|all|room)\b)|<(?=[!@])")


class Apprise(Service):
    manner = Manner(part_units=100_000)  # a part goes in pieces, by each service's own limit

    def __init__(self, config: Channel) -> None:
        self._config = config
        self._url = ""
        self._key = ""  # of the part that was last tried
        self._left: list[tuple[str, str]] = []  # the title and text of each of its pieces that has yet to arrive

    async def connect(self) -> None:
        self._url = await read_token(self._config, self._config.url)
        self.account = str((await asyncio.to_thread(self._target)).service_name)

    async def send(self, sending: Sending) -> str:
        """A new try goes on at the piece that failed. From the first, it might meet the same rate limit for ever."""
        target = await asyncio.to_thread(self._target)
        label = REPEAT + GAP if sending.blocks[0] == Block(REPEAT) else ""
        if sending.key != self._key or not self._left:
            text = _MENTION.sub(rf"\g<0>{JOINER}", as_plain(sending.blocks).removeprefix(label))
            self._left = _titled([text] if "overflow=" in self._url else _pieces(text, target))
            self._key = sending.key
        while self._left:
            title, text = self._left[0]
            await asyncio.to_thread(self._notify, target, title, label + text)
            del self._left[0]
            label = ""
        return ""

    async def close(self) -> None:
        pass

    def _target(self) -> "NotifyBase":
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

    def _notify(self, target: "NotifyBase", title: str, text: str) -> None:
        """It blocks."""
        from apprise import Apprise

        with Apprise(target).notify(text, title, body_format="text", timeout=4 * ANSWER_S) as result:
            if not result:  # Apprise cannot tell whether anything arrived
                said = " ".join(entry.message for entry in result.logs()) or "It gave no reason."
                reason = one_line(conceal(mask(said, [self._url, *url_secrets(self._url)])))
                message = f"Apprise could not send to {target.service_name}. {reason[:MAX_REASON_CHARACTERS]}"
                raise ServiceError("service", message, is_unsure=True)


def _pieces(text: str, target: "NotifyBase") -> list[str]:
    """Where the limit is in bytes, they are made smaller until all fit."""
    limit = room = max(target.body_maxlen - MARGIN, MIN_PIECE)
    while True:
        pieces = [as_plain(part) for part in split([Block(text)], limit)]
        if not target.maxlen_in_bytes or all(len(piece.encode()) <= room for piece in pieces):
            return pieces
        limit = limit * 3 // 4


def _titled(pieces: list[str]) -> list[tuple[str, str]]:
    if len(pieces) == 1:
        return [(TITLE, pieces[0])]
    return [(f"{TITLE} [{number}/{len(pieces)}]", piece) for number, piece in enumerate(pieces, 1)]
