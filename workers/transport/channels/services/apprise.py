"""Whatever Apprise can reach: ntfy, e-mail, Slack and many more. It only sends, and its URL is its secret."""

import asyncio
import logging
import re

from .....protocol.settings import Channel
from .....protocol.settings.redact import conceal, mask, url_secrets
from .....protocol.text import one_line
from ..decide.messages import Manner
from ..decide.parts import as_plain
from .interface import Sending, Service, ServiceError, read_token
from .server import ANSWER_S, MAX_REASON_CHARACTERS

TITLE = "Perdure"
JOINER = "\N{WORD JOINER}"  # it cannot be seen, and keeps a service from taking what it splits for a mention

_MENTION = re.compile(r"(?i)@(?=(everyone|here|channel|all|room)\b)|<(?=[!@])")


class Apprise(Service):
    manner = Manner(part_units=100_000)  # Apprise splits further, by each service's own limit

    def __init__(self, config: Channel) -> None:
        self._config = config
        self._url = ""

    async def connect(self) -> None:
        self._url = await read_token(self._config, self._config.url)
        self.account = await asyncio.to_thread(self._notify, "")

    async def send(self, sending: Sending) -> str:
        await asyncio.to_thread(self._notify, _MENTION.sub(rf"\g<0>{JOINER}", as_plain(sending.blocks)))
        return ""

    async def close(self) -> None:
        pass

    def _notify(self, text: str) -> str:
        """Returns the name of the service, and with no text does no more. It blocks."""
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
        if text:
            if "overflow=" not in self._url:
                target.overflow_mode = apprise.OverflowMode.SPLIT
            with apprise.Apprise(target).notify(text, TITLE, body_format="text", timeout=4 * ANSWER_S) as result:
                if not result:  # Apprise cannot tell whether anything arrived
                    said = " ".join(entry.message for entry in result.logs()) or "It gave no reason."
                    reason = one_line(conceal(mask(said, [self._url, *url_secrets(self._url)])))
                    message = f"Apprise could not send to {target.service_name}. {reason[:MAX_REASON_CHARACTERS]}"
                    raise ServiceError("service", message, is_unsure=True)
        return str(target.service_name)
