"""Sends what was posted: each chat's messages in order, and one part at a time.

A try is synced before it is made. If no outcome follows, the part is sent again under the same key, which a service
that takes keys recognises. Any other gets it with a label.
"""

import asyncio
import logging
from collections.abc import Container
from contextlib import suppress

from msgspec.structs import replace

from ....protocol.channels import records as r
from ....protocol.channels.state import Outgoing
from ....protocol.messages.remarks import Event
from .context import Context
from .decide import messages
from .interface import Sending, Service, ServiceError

MAX_BACKOFF_S = 60.0  # between two tries of a chat that refuses its messages
GIVE_UP_S = 7 * 86400  # the age at which a message that its chat refuses is dropped
NO_CHAT = "There is no chat for reports."

log = logging.getLogger(__name__)


class Sender:
    def __init__(self, context: Context[Service], sending: asyncio.Lock) -> None:
        self._context = context
        self._sending = sending
        self._clock = asyncio.get_running_loop().time
        self._backoffs: dict[str, tuple[float, float]] = {}  # of each chat that refuses: its end and its length

    async def run(self) -> None:
        context = self._context
        if (asked := context.state.backoff) and (left_s := asked.time + asked.wait_s - context.host.now()) > 0:
            context.troubles.note("sending", ServiceError("service", "The service has asked for a wait."))
            await asyncio.sleep(min(left_s, asked.wait_s))
        await context.keep("sending", self._send_next)

    async def _send_next(self) -> None:
        context = self._context
        now = self._clock()
        held = {chat: until for chat, (until, _) in self._backoffs.items() if until > now}
        if (outgoing := self._next(held)) is None:
            context.troubles.clear("sending")
            with suppress(TimeoutError):
                async with asyncio.timeout_at(min(held.values(), default=None)):
                    await context.log.changed()
            return
        chat = self._chat_of(outgoing)
        if records := messages.post_anew(outgoing, chat, context.service.traits):
            context.log.extend(records)
            return
        part = f"part {outgoing.sent + 1} of {len(outgoing.posted.parts)}"
        await context.service.connect()  # so that a service which is down leaves no try in doubt
        try:
            async with self._sending:
                await self._send(outgoing, chat)
        except ServiceError as error:
            if error.fault == "service":
                raise
            self._refused(outgoing, chat, error)
        else:
            log.info("to channel %s: %s", context.name, part, extra=self._about("message_sent", outgoing))
            self._backoffs.pop(chat, None)
            context.troubles.clear(f"chat {chat}")

    def _next(self, held: Container[str]) -> Outgoing | None:
        return next((one for one in self._context.state.outgoing.values() if self._chat_of(one) not in held), None)

    def _chat_of(self, outgoing: Outgoing) -> str:
        return outgoing.posted.chat or self._context.config.to

    def _about(self, event: Event, outgoing: Outgoing) -> dict[str, object]:
        posted = outgoing.posted
        fields = {"channel": self._context.name, "seconds": round(self._context.host.now() - posted.time, 3)}
        return {"event": event, "session": posted.session or None, "fields": fields}

    async def _send(self, outgoing: Outgoing, chat: str) -> None:
        """With its markup, or else as plain text. An edit that cannot be made becomes a message of its own."""
        context = self._context
        posted = outgoing.posted
        if context.config.hears and not chat:
            raise ServiceError("chat", NO_CHAT, f"Set `to` under [channels.{context.name}].")
        settled = context.state.question(posted.settles)
        replaces = settled.message if settled and settled.chat == chat else ""
        label = messages.label(outgoing, context.service.traits, context.service.login, context.host.now())
        part = posted.parts[outgoing.sent]
        sending = Sending(chat, f"{posted.key}.{outgoing.sent}", [*label, *part])
        if posted.asks and outgoing.is_at_last_part:
            sending = replace(sending, question=posted.key, may_allow=posted.asks.is_whole)
        forms = [replace(sending, blocks=part, replaces=replaces), sending] if replaces else [sending]
        for form in forms:
            try:
                return await self._try(posted.key, form)
            except ServiceError as error:
                if error.fault != "message":
                    raise
        return await self._try(posted.key, replace(sending, is_plain=True))

    async def _try(self, key: str, sending: Sending) -> None:
        context = self._context
        context.log.extend([r.Tried(key=key, chat=sending.chat, login=context.service.login)])
        await context.log.synced()
        try:
            context.log.extend([r.Sent(key=key, message=await context.service.send(sending))])
        except ServiceError as error:
            if not error.is_unsure:
                context.log.extend([r.Refused(key=key, wait_s=error.wait_s)])
                await context.log.synced()
            raise
        await context.log.synced()

    def _refused(self, outgoing: Outgoing, chat: str, error: ServiceError) -> None:
        """A message that the service will never take must not hold up its chat, nor a chat the others."""
        context = self._context
        if error.fault == "message" or context.host.now() > outgoing.posted.time + GIVE_UP_S:
            context.log.extend([r.Dropped(key=outgoing.posted.key, reason=error.problem.message)])
            about = self._about("message_dropped", outgoing)
            log.error("channel %s gave up a message: %s", context.name, error.problem.message, extra=about)
            context.troubles.clear(f"chat {chat}")
            return
        delay_s = min(2 * self._backoffs.get(chat, (0, 0.5))[1], MAX_BACKOFF_S)
        self._backoffs[chat] = self._clock() + delay_s, delay_s
        context.troubles.note(f"chat {chat}", error)
