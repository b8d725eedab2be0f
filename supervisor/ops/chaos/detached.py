"""A client that leaves prompts in its session's inbox and does not stay, and looks in now and then as a person would.

It follows nothing, and a survey opens no session, so a turn that waits for long really leaves the loop's memory.
"""

import asyncio
import time
from contextlib import aclosing, closing

from ....protocol.errors import PerdureError
from ....protocol.messages import loop as m
from ....protocol.messages.events import Logged
from ....protocol.paths import new_key
from ....protocol.session import records as r
from ....protocol.wire.frames import Ok
from ....protocol.wire.link import expect
from ....protocol.wire.peer import Peer
from . import script
from .clients import STUCK_S, Client
from .evidence import Decided, Detached, Evidence, Kind
from .folder import TrialFolder

MAX_AT_ONCE = 4  # prompts
ALLOWED, UNWANTED = 0.3, 0.3  # the shares of prompts that allow every call, and that are taken back
HURRIED, STEERED = 0.7, 0.6  # the share of waits that it cuts short, and of those calls of `wait` by a steer
LOOK_S = 0.1
DELAYS_S = (0.0, 0.0, 0.2, 1.2)  # before it acts on a wait; the session has been put away by the last


class Absent(Client):
    def __init__(self, kind: Kind, number: int, folder: TrialFolder, evidence: Evidence, seed: int) -> None:
        super().__init__(kind, number, folder, evidence, seed)
        self.conversation = f"u{number}"
        self._sent: list[Detached] = []  # since the session was last idle

    async def take_turn(self, *, meddle: bool) -> None:
        self._since = time.time()
        self._sent = []
        count = self._random.randint(1, MAX_AT_ONCE) if meddle else 1
        async with asyncio.timeout(count * STUCK_S):
            if not self.turns:
                await self._open()
                await self._set_approval(ask=True)
            for _ in range(count):
                await self._submit()
            for sent in self._sent:
                if meddle and self._random.random() < UNWANTED:
                    await self._take_back(sent)
            await self._look_in_until_idle()

    async def _submit(self) -> None:
        """On a connection of its own, which is gone once the prompt is acknowledged."""
        self.turns += 1
        prompt = script.prompt(self.conversation, self.turns)
        sent = Detached(self.session, new_key(), prompt, self._draw_check(prompt))
        self._sent.append(sent)
        self._evidence.detached.append(sent)
        allow_all = self._random.random() < ALLOWED
        turn = m.Turn(
            self.session, sent.key, prompt, queue=True, unattended=True, allow_all=allow_all, check=sent.check
        )
        sender = Peer.at(self._folder.home, "loop")
        with closing(sender.link):
            async with aclosing(sender.stream(turn)) as events:
                first = expect(await anext(events), Logged).record
        sent.acknowledged = True
        sent.queued = first.seq if isinstance(first, r.Queued) else 0

    async def _take_back(self, sent: Detached) -> None:
        sent.unwanted = True
        if not sent.queued or self._random.random() < 0.3:
            await self._loop.call(m.CancelTurn(self.session, turn_key=sent.key), Ok)
            return
        try:
            await self._loop.call(m.Withdraw(self.session, new_key(), sent.queued), Ok)
        except PerdureError as error:
            if error.problem.type != "not_queued":
                raise
            sent.unwanted = False  # its turn has begun, and must go on
        else:
            sent.withdrawn = True

    async def _cancel_all(self) -> None:
        for sent in reversed(self._sent):
            sent.unwanted = True
            await self._loop.call(m.CancelTurn(self.session, turn_key=sent.key), Ok)

    async def _look_in_until_idle(self) -> None:
        noticed = 0  # the `seq` of the last park
        while True:
            turns = (await self._loop.call(m.Survey(), m.Activity)).turns
            turn = next((turn for turn in turns if turn.session == self.session), None)
            if turn is None:
                info = await self._describe(self.session)
                if not (info.run or info.queue):
                    return
            elif turn.waiting and turn.waiting.seq > noticed:
                noticed = turn.waiting.seq
                await self._act_on(turn.waiting)
            await asyncio.sleep(LOOK_S)

    async def _act_on(self, park: r.Park) -> None:
        if park.awaits != "permission" and self._random.random() >= HURRIED:
            return
        await asyncio.sleep(self._random.choice(DELAYS_S))
        if park.awaits == "permission":
            await self._answer(park)
        elif park.awaits in ("time", "job") and self._random.random() < STEERED:
            await self._steer(park)
        else:
            await self._wake_turn(park)

    async def _answer(self, park: r.Park) -> None:
        at_child = bool(park.child) and self._random.random() < 0.5
        session = park.child if at_child else self.session
        question = (await self._describe(session)).question
        if question is None or question.about in self._evidence.decided:
            return
        verdict = self._draw_verdict()
        own = "the parent" if question.relayed else "its session"
        self._evidence.decided[question.about] = Decided(verdict, "the child" if at_child else own)
        await self._loop.call(m.Decide(session, question.seq, verdict), Ok)

    async def _steer(self, park: r.Park) -> None:
        info = await self._describe(self.session)
        if info.waiting != park:
            return
        queued = {prompt.key for prompt in info.queue}
        running = next(sent for sent in reversed(self._sent) if sent.key not in queued and not sent.unwanted)
        try:
            words = script.steer(running.prompt)
            await self._loop.call(m.SteerTurn(self.session, new_key(), info.run, words), Ok)
        except PerdureError as error:
            if error.problem.type != "no_such_run":
                raise
        else:
            running.steers.append(words)

    async def _describe(self, session: str) -> m.SessionInfo:
        return await self._loop.call(m.Describe(session), m.SessionInfo)
