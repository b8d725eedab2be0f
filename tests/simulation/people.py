"""The workload of chats: people who write, give every command and answer questions in every way, and a stranger.

They know only what their chat shows them, and write down what they meant by each thing that they did.
"""

import asyncio
import re
from random import Random
from typing import NamedTuple

from perdure.protocol.channels.records import RemoteFile
from perdure.workers.transport.channels.interface import Incoming

from .chats import GONE, Arrival
from .transport import CHAT, NEWCOMER
from .world import EPOCH

STRANGER = "eve"
ROUNDS = ("", "", "run", "run", "run run", "run run", "run,run", "recite", "wait", "plan wait", "plan wait")
ROUNDS += ("delegate", "schedule", "start join")
WHIMS = ("", "", "", "", "stop", "stop", "stop twice", "new", "new with a prompt", "status", "help", "file", "stranger")
WAYS = ("code", "code", "quick", "quick", "quick twice", "reply", "bare", "bare twice", "bare twice", "stranger")
WAYS += ("never",)
PAUSES_S = (0.0, 0.0, 0.03, 0.15, 0.5, 3.0)


class Act(NamedTuple):
    kind: str  # "prompt", "new", "stop", "status", "help", or the way in which it answers a question
    incoming: Incoming
    time: float  # by the clock that never jumps
    seen: int  # how many arrivals the service had had by then
    prompt: str = ""
    verdict: str = ""
    about: Arrival | None = None  # the question that it is meant for, or the message that it replies to


class Person:
    def __init__(self, world, name, chat):
        self.acts = []
        self._world = world
        self._name = name
        self._chat = chat
        self._server = world.transport.servers[CHAT]
        self._sign = self._server.traits.sign
        self._random = Random(f"{world.schedule.seed} {name}")  # the workload does not depend on the fault
        self._mood = Random(f"{world.schedule.seed} {name} reads")
        self._server.readers.append(self._read)

    async def work(self):
        random = self._random
        await asyncio.sleep(random.choice((0.0, 0.1, 0.1)))
        for number in range(random.choice((1, 2, 2, 3))):
            name = f"{self._name}{number}" + "-wordy" * (random.random() < 0.3)
            prompt = f"{name} {random.choice(ROUNDS)};"
            whim = random.choice(WHIMS)
            if whim == "new with a prompt":
                self._write("new", f"{self._sign}new {prompt}", prompt=prompt)
            else:
                files = [RemoteFile(name, random.choice(("notes.txt", GONE)))] * (whim == "file")
                self._write("prompt", prompt, prompt=prompt, files=files)
            await asyncio.sleep(random.choice(PAUSES_S))
            self._do(whim, name)

    def _do(self, whim, name):
        if whim == "stranger":
            prompt = f"{STRANGER}-{name} run;"
            self._write("prompt", prompt, prompt=prompt, sender=STRANGER)
            self._write("stop", f"{self._sign}stop", sender=STRANGER)
        elif whim in ("stop", "new", "status", "help"):
            self._write(whim, f"{self._sign}{whim}")
        elif whim == "stop twice":
            self._do("stop", name)
            self._do("stop", name)

    def _read(self, arrival):
        if arrival.sending.chat == self._chat and arrival.sending.question:
            way, _, twice = self._mood.choice(WAYS).partition(" ")
            verdict = self._mood.choice(("allow", "allow", "deny"))
            delay_s = self._mood.choice((0.02, 0.02, 0.3, 1.0, 4.5))
            self._world.loop.call_later(delay_s, self._answer, arrival, way, verdict)
            if twice:
                self._world.loop.call_later(
                    delay_s + self._mood.choice((0, 0.01, 0.03)), self._answer, arrival, way, verdict
                )

    def _answer(self, question, way, verdict):
        command = f"{self._sign}{verdict}"
        code = re.search(r"deny (\w+)", question.text)[1]
        meant = {"verdict": verdict, "about": question}
        if way in ("code", "stranger"):
            self._write("code", f"{command} {code}", sender=STRANGER * (way == "stranger"), **meant)
        elif way == "reply":
            self._write(way, command, to=question.id, **meant)
        elif way == "bare":
            self._write(way, command, **meant)
        elif way == "quick" and self._server.kind == "matrix":
            self._write("reaction", to=question.id, reaction="👍" if verdict == "allow" else "👎", **meant)
        elif way == "quick":
            self._write("button", button=(question.sending.question, verdict), press="press", **meant)

    def _write(self, kind, text="", *, prompt="", verdict="", about=None, sender="", to="", **more):
        now = self._world.loop.time()
        incoming = Incoming(
            key=f"e{len(self._server.written)}",
            sender=sender or self._name,
            chat=self._chat,
            time=0.0 if kind == "button" else EPOCH + now,
            text=text,
            about=[to] * bool(to),
            **more,
        )
        self.acts.append(Act(kind, incoming, now, len(self._server.arrivals), prompt, verdict, about))
        self._server.write(incoming)


class Operator(Person):
    """Reads the reports, may reply to one, and may change the channel's settings."""

    def __init__(self, world):
        super().__init__(world, "operator", world.transport.report_chats[0])
        self._will_reply = self._random.random() < 0.4

    async def work(self):
        transport = self._world.transport
        if transport.moves_reports or self._random.random() < 0.3:
            await asyncio.sleep(self._random.uniform(0, self._random.choice((0.02, 0.3, 0.3, 3))))
            transport.change_settings()
            await asyncio.sleep(0.001)
            prompt = f"{NEWCOMER} ;"
            self._write("prompt", prompt, prompt=prompt, sender=NEWCOMER)

    def _read(self, arrival):
        super()._read(arrival)
        if self._will_reply and arrival.sending.chat == self._chat and arrival.text.startswith(("Routine", "Session")):
            self._will_reply = False
            self._world.loop.call_later(self._mood.choice((0.02, 0.5)), self._reply, arrival)

    def _reply(self, report):
        prompt = "operator0 ;"
        self._write("prompt", prompt, prompt=prompt, about=report, to=report.id)
