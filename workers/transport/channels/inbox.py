"""Takes messages from a service, one at a time, and has each carried out once.

What a message asks for is decided when it is heard, and logged. `/allow` and `/stop` mean something else a moment
later, so after a crash it is the record that is carried out again, and never the message.
"""

import asyncio
from contextlib import aclosing, suppress
from typing import assert_never

from msgspec.structs import replace

from ....protocol.channels import records as r
from ....protocol.errors import PerdureError, storage_error
from ....protocol.messages import loop as m
from ....protocol.messages.attached import Attached, attach, check_size
from ....protocol.messages.channels import News
from ....protocol.messages.events import Logged
from ....protocol.session.records import Attachment, Queued
from ....protocol.settings.channels import Address
from ....protocol.wire.frames import Ok
from .activity import Activity
from .context import Context
from .decide import commands, replies
from .interface import ChatService, Incoming, ServiceError

POLL_S = 30.0
RECOVERY_POLL_S = 5.0  # after a failure: long enough to meet a rival for the same messages, and soon over
MIN_POLL_S = 0.25  # for a server that does not wait
UNCONFIRMED_S = 120.0  # that a reply waits for the id of a message which is still being sent
DOWNLOAD_TRIES = 3  # while the service is up
PASSING = ("storage", "crash_loop")  # the loop's errors after which the same is tried again
LOOP_TRIES = 20  # while the loop's disk fails: about four minutes


class Inbox:
    def __init__(self, context: Context[ChatService], activity: Activity) -> None:
        self.has_listened = False
        self._context = context
        self._activity = activity
        self._loop = context.host.loop
        self._cursor = context.state.cursor
        self._tries = 0  # of the message that is being carried out

    async def run(self) -> None:
        await self._context.keep("listening", self._listen)

    async def _listen(self) -> None:
        context = self._context
        clock = asyncio.get_running_loop().time
        await self._handle()
        await context.service.connect()
        began = clock()
        wait_s = POLL_S if self.has_listened else 0.0
        if "listening" in context.troubles.reasons:
            wait_s = RECOVERY_POLL_S
        batch = await context.service.receive(self._cursor, wait_s)
        received = context.host.now()
        for incoming in batch.incoming:
            await self._hear(incoming, received)
        if batch.cursor != context.state.cursor and (batch.incoming or batch.is_first):
            context.log.extend([r.Reached(cursor=batch.cursor)])
        await context.log.synced()
        if wait_s and batch.cursor == self._cursor:
            await asyncio.sleep(began + MIN_POLL_S - clock())
        self._cursor = batch.cursor
        self.has_listened = True

    async def _hear(self, incoming: Incoming, received: float) -> None:
        context = self._context
        if incoming.sender not in context.config.allow:
            context.log.extend(commands.ignore(context.state, incoming))
            return
        if incoming.key not in context.state.heard:
            with suppress(TimeoutError):
                async with asyncio.timeout(UNCONFIRMED_S):
                    while commands.may_be_about_a_try(context.state, incoming):
                        await context.log.changed()
            heard = commands.hear(context.name, context.service.traits.sign, context.state, incoming, received)
            if isinstance(heard.action, r.Stop):
                heard = replace(heard, action=await self._aimed(heard.action))
            words = replies.to_press(context.state, incoming.button[0]) if incoming.button else ""
            context.log.extend([heard])
            await self._handle()
            if incoming.press:
                with suppress(ServiceError):
                    await context.service.acknowledge(incoming.press, words)

    async def _aimed(self, stop: r.Stop) -> r.AnyAction:
        """At the turn that is open now."""
        try:
            info = await self._describe(stop.session)
        except PerdureError as error:
            return r.Say(replies.skipped(error.problem))
        return replace(stop, turn=info.turns) if info and info.run else stop

    async def _handle(self) -> None:
        context = self._context
        if (heard := context.state.unhandled) is None:
            return
        await context.log.synced()
        skipped = ""
        try:
            await self._carry_out(heard)
        except PerdureError as error:
            if context.log.problem or await self._is_worth_another_try(error):
                raise
            skipped = error.problem.message
            self._reply(heard, replies.skipped(error.problem))
        self._tries = 0
        await context.log.synced()  # or a power loss could take the reply, and leave what follows
        context.log.extend([r.Handled(key=heard.key, skipped=skipped)])
        await context.log.synced()

    async def _is_worth_another_try(self, error: PerdureError) -> bool:
        """A download is tried for as long as the whole service is down. Only then is it the file that is at fault."""
        if isinstance(error, ServiceError):
            await self._context.service.connect()
            self._tries += 1
            return error.fault == "service" and self._tries < DOWNLOAD_TRIES
        self._tries += 1
        return error.problem.type in PASSING and self._tries < LOOP_TRIES

    async def _carry_out(self, heard: r.Heard) -> None:
        state = self._context.state
        match action := heard.action:
            case r.Prompt():
                await self._prompt(heard, action)
            case r.Answer():
                if question := state.open.get(action.question):
                    await self._answer(heard, action, question.asks.id)
            case r.Stop():
                self._reply(heard, replies.to_stop(action), action.session)
                if action.turn:
                    await self._loop.call(m.CancelTurn(action.session, action.turn), Ok)
            case r.Status():
                info = await self._describe(action.session)
                words = replies.status(state, heard.chat, info, self._context.host.now())
                self._reply(heard, words, action.session if info else "")
            case r.Say():
                self._reply(heard, action.text)
            case _:
                assert_never(action)

    async def _prompt(self, heard: r.Heard, prompt: r.Prompt) -> None:
        context = self._context
        files = [await self._download(file) for file in prompt.files]
        key = commands.key_of(context.name, heard.key)
        turn = m.Turn(
            prompt.session,
            key,
            prompt.content,
            pictures=[file for file in files if isinstance(file, m.Picture)],
            files=[file for file in files if isinstance(file, Attachment)],
            speaker=prompt.speaker,
            queue=True,
            unattended=True,
            reply_to=str(Address(context.name, heard.chat)),
        )
        try:
            is_queued = await self._submit(turn)
        except PerdureError as error:
            if error.problem.type != "no_such_session" or not prompt.is_own:
                raise
            opening = m.Open(prompt.session, f"{key}:open", self._workspace(), source=f"channel:{context.name}")
            await self._loop.call(opening, m.SessionInfo)
            is_queued = await self._submit(turn)
        self._activity.look(prompt.session, heard.chat)
        if is_queued and (info := await self._describe(prompt.session)):
            words = replies.to_queued(context.state, info, key, context.service.traits.sign, context.host.now())
            self._reply(heard, words, prompt.session)

    async def _submit(self, turn: m.Turn) -> bool:
        """Returns once it is in the session's log, and whether it is queued there."""
        try:
            async with aclosing(self._loop.stream(turn)) as events:
                first = await anext(events)
        except PerdureError as error:
            if error.problem.type != "withdrawn":  # since an earlier try. The session tells of that itself
                raise
            return False
        return isinstance(first, Logged) and isinstance(first.record, Queued)

    async def _answer(self, heard: r.Heard, answer: r.Answer, question: r.QuestionId) -> None:
        """The session tells how its question was settled, unless it has been deleted since it asked."""
        if (info := await self._describe(question.session)) and info.uid == question.uid:
            await self._loop.call(m.Decide(question.session, question.seq, answer.verdict, answer.reason), Ok)
        else:
            self._context.post(News(heard.key, heard.chat, settles=[question]))

    async def _download(self, file: r.RemoteFile) -> Attached:
        check_size(file.name, file.size)
        return attach(file.name, await self._context.service.download(file))

    async def _describe(self, session: str) -> m.SessionInfo | None:
        try:
            return await self._loop.call(m.Describe(session), m.SessionInfo)
        except PerdureError as error:
            if error.problem.type in PASSING:
                raise
            return None

    def _workspace(self) -> str:
        context = self._context
        if context.config.workspace:
            return context.config.workspace
        folder = context.host.home.root / "workspaces" / f"channel.{context.name}"
        try:
            for one in (folder.parent, folder):
                context.host.disk.make_folder(one)
        except OSError as error:
            raise storage_error("create a workspace", error) from error
        return str(folder)

    def _reply(self, heard: r.Heard, text: str, session: str = "") -> None:
        if text:
            self._context.post(News(r.digest(heard.key, heard.time), heard.chat, [r.Block(text)], session))
