"""A person who uses the stack through a chat alone, and a stranger in the same chat, who must never be heard.

Whether the work is over is read from the disk, since any request about a session would make a loop attend to it.
"""

import asyncio
import re
from collections.abc import Callable
from random import Random

from ....protocol.store import markers, untold
from ....protocol.store.channel_log import ChannelLog
from . import script
from .clients import DENIED, STUCK_S
from .evidence import Arrival, Evidence, Given, Way
from .folder import TrialFolder
from .script import CHANNEL, PERSON, STRANGER
from .telegram import Telegram

MAX_AT_ONCE = 3  # prompts
APART_S = 1.0  # the longest between two of those, so that most meet an open turn
RENEWED = 0.25  # the share of visits that begin with `/new`
INTRUDED = 0.3  # the share of prompts and of answers before which the stranger tries the same
WAYS: tuple[Way, ...] = ("button", "button twice", "command")
LOOK_S = 0.05

_CODE = re.compile(r"/allow (\w+)")


class Person:
    def __init__(self, folder: TrialFolder, evidence: Evidence, seed: int, telegram: Telegram) -> None:
        self._home = folder.home
        self._evidence = evidence
        self._chat = evidence.chat
        self._random = Random(f"{seed} person")
        self._telegram = telegram
        self._conversations = 1  # one for each session
        self._prompts = 0  # in the latest
        self._read = 0  # arrivals
        self._is_stuck = False

    async def converse(self, over: asyncio.Event) -> None:
        while not (over.is_set() or self._is_stuck):
            if self._prompts and self._random.random() < RENEWED:
                self._begin_anew()
            else:
                self._prompt()
            for _ in range(self._random.randrange(MAX_AT_ONCE)):
                await asyncio.sleep(self._random.uniform(0, APART_S))
                if not over.is_set():
                    self._prompt()
            await self._attend_until(self._is_idle, "P8: the chat is stuck")

    async def read_the_rest(self) -> None:
        """Once nothing else is going on that could report to the chat."""
        await self._attend_until(lambda: self._is_idle() and self._has_all(), "P10: the chat's messages are stuck")

    def _begin_anew(self) -> None:
        self._conversations += 1
        self._prompts = 0
        if self._random.random() < 0.5:
            self._prompt(command="/new ")
        else:
            self._chat.bare_renewals += 1
            self._telegram.write(PERSON, "/new")
            self._prompt()

    def _prompt(self, command: str = "") -> None:
        if self._random.random() < INTRUDED:
            self._chat.intrusions.append(script.prompt("t0", len(self._chat.intrusions)))
            self._telegram.write(STRANGER, self._chat.intrusions[-1])
        self._prompts += 1
        self._chat.prompts.append(script.prompt(f"t{self._conversations}", self._prompts))
        self._telegram.write(PERSON, command + self._chat.prompts[-1])

    async def _attend_until(self, is_over: Callable[[], bool], breach: str) -> None:
        try:
            async with asyncio.timeout(MAX_AT_ONCE * STUCK_S):
                while not self._is_stuck:
                    self._read_on()
                    if is_over():
                        return
                    await asyncio.sleep(LOOK_S)
        except TimeoutError:
            self._is_stuck = True
            self._evidence.troubles.append(breach)

    def _read_on(self) -> None:
        for arrival in self._chat.arrivals[self._read :]:
            if arrival.buttons:
                self._answer(arrival)
            elif arrival.text.endswith("as the model asked.") and not self._is_idle():
                self._prompt()  # to end the wait
        self._read = len(self._chat.arrivals)

    def _answer(self, question: Arrival) -> None:
        """At its first arrival, when the channel may not know that it has arrived."""
        if (token := script.token_of(question.text)) in self._chat.answers:
            return
        given = Given("deny" if self._random.random() < DENIED else "allow", self._random.choice(WAYS))
        verdict, way = self._chat.answers[token] = given
        opposite = "allow" if verdict == "deny" else "deny"
        if self._random.random() < INTRUDED:
            self._telegram.press(STRANGER, question, opposite)
        if way == "command":
            self._telegram.write(PERSON, f"/{verdict} {_CODE.findall(question.text)[-1]}")
        else:
            self._telegram.press(PERSON, question, verdict)
        if way == "button twice":  # the first must hold
            self._telegram.press(PERSON, question, self._random.choice((verdict, opposite)))

    def _is_idle(self) -> bool:
        """An update is confirmed only after its prompt is in a session's log."""
        return not (self._telegram.unconfirmed or any(map(script.is_of_chat, markers.sessions(self._home))))

    def _has_all(self) -> bool:
        """In this order, since a mark goes only after the channel's log has its message."""
        return not (untold.marks(self._home, CHANNEL) or ChannelLog(self._home, CHANNEL).state().outgoing)
