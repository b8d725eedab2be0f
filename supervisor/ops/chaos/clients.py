"""The users of the stack. Each takes turns in one session, meddles with some, and notes all that it is told."""

import asyncio
import math
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from pathlib import Path
from random import Random

from ....protocol.errors import PerdureError
from ....protocol.messages import loop as m
from ....protocol.messages.events import Ended, Event, Logged, Printed, Said
from ....protocol.paths import new_key
from ....protocol.session import records as r
from ....protocol.settings import Server
from ....protocol.wire.frames import Ok
from ....protocol.wire.link import expect
from ....protocol.wire.peer import Peer
from . import script
from .evidence import GIVING_UP, Evidence, Forgotten, GivenUp, Kind, Seen, Trouble
from .folder import TrialFolder

STUCK_S = 120.0  # for one turn
STEERED, CANCELLED, RECONFIGURED, DENIED = 0.2, 0.1, 0.2, 0.2  # shares of turns, and of questions
CHECKED, HURRIED = 0.2, 0.4  # the share of turns that have a check, and of waits that a client cuts short
RECONNECTED = 0.3  # the share of a command's pieces of output after which a direct client asks anew
ALWAYS, FORGOTTEN = 0.4, 0.6  # the shares of its yeses that stand, and of its turns that first take one back
MEDDLE_S = 0.4  # the latest that a steer or cancel follows the first sign of its turn


class Client(ABC):
    def __init__(self, kind: Kind, number: int, folder: TrialFolder, evidence: Evidence, seed: int) -> None:
        self.kind = kind
        self.conversation = f"c{number}"
        self.session = f"chaos{number}"
        self.turns = 0
        self._folder = folder
        self._workspace = folder.workspace
        self._evidence = evidence
        self._random = Random(f"{seed} client {number}")
        self._loop = Peer.at(folder.home, "loop")
        self._since = time.time()  # when the latest turn was asked for

    async def converse(self, over: asyncio.Event, pause_s: float) -> None:
        """Until `over`, and then for one turn more, to show that the connection still serves."""
        try:
            async with self.connected():
                while not over.is_set():
                    await self.take_turn(meddle=True)
                    await asyncio.sleep(self._random.uniform(0, 2 * pause_s))
                await self.take_turn(meddle=False)
        except (Trouble, PerdureError) as error:
            if GIVING_UP.search(str(error)):
                self._evidence.given_up.append(GivenUp(str(error), self._since, time.time()))
            else:
                self._evidence.troubles.append(f"P6: the {self.kind} client of {self.session} had to stop: {error}")
            await self._give_up()
        except TimeoutError:
            self._evidence.troubles.append(f"P2: turn {self.turns} of {self.session} ({self.kind}) is stuck")
        finally:
            self.close()

    def close(self) -> None:
        self._loop.link.close()

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        yield

    @abstractmethod
    async def take_turn(self, *, meddle: bool) -> None:
        """Give the session work, and return once that is over."""

    @abstractmethod
    async def _cancel_all(self) -> None: ...

    async def _give_up(self) -> None:
        """End the work that this client leaves, which might otherwise wait for an answer from it."""
        with suppress(PerdureError, TimeoutError):  # the audit finds a turn that has no ending
            async with asyncio.timeout(STUCK_S):
                await self._cancel_all()
                await self._loop.call(m.Follow(self.session, "idle"), Ok)

    async def _open(self) -> None:
        opening = m.Open(self.session, new_key(), str(self._workspace), exclusive=True)
        await self._loop.call(opening, m.SessionInfo)

    async def _set_approval(self, *, ask: bool) -> None:
        await self._loop.call(m.Configure(self.session, new_key(), approval="ask" if ask else "allow"), m.SessionInfo)

    async def _wake_turn(self, park: r.Park) -> None:
        self._evidence.woken[self.session, park.seq] = math.inf
        try:
            await self._loop.call(m.WakeTurn(self.session, park.seq), Ok)
        except PerdureError as error:
            if error.problem.type != "needs_answer" or not park.child:  # which may have asked something meanwhile
                raise
        self._evidence.woken[self.session, park.seq] = time.time()

    def _draw_verdict(self) -> r.Verdict:
        return "deny" if self._random.random() < DENIED else "allow"

    def _draw_check(self, prompt: str) -> str:
        return script.check(prompt) if self._random.random() < CHECKED else ""


class Watcher(Client):
    """Follows each of its turns from the prompt to the end."""

    _reconfigured = RECONFIGURED

    def __init__(self, kind: Kind, number: int, folder: TrialFolder, evidence: Evidence, seed: int) -> None:
        super().__init__(kind, number, folder, evidence, seed)
        self._begun = asyncio.Event()

    async def take_turn(self, *, meddle: bool) -> None:
        self.turns = self.turns + 1
        self._since = time.time()
        self._begun.clear()
        seen = Seen(self.kind, self.session, self.turns, script.prompt(self.conversation, self.turns))
        if meddle and not self.kind.startswith("acp"):  # ACP has no way to name one
            seen.check = self._draw_check(seen.prompt)
        async with asyncio.timeout(STUCK_S):
            if meddle and self.turns > 1 and self._random.random() < self._reconfigured:
                await self._set_approval(ask=self._random.random() < 0.5)
                if not (await self._loop.call(m.ListModels(), m.ModelList)).names:
                    raise Trouble("the model's server lists a model, and the client was told of none")
            meddling = asyncio.create_task(self._meddle(seen, self._random.random() if meddle else 1.0))
            try:
                await self._prompt(seen)
                self._begun.set()
                await meddling
            finally:
                meddling.cancel()
        if GIVING_UP.search(seen.ending):
            raise Trouble(seen.ending)
        self._evidence.seen.append(seen)

    async def _cancel_all(self) -> None:
        await self._loop.call(m.CancelTurn(self.session, self.turns), Ok)

    async def _meddle(self, seen: Seen, draw: float) -> None:
        if draw >= STEERED + CANCELLED:
            return
        await self._begun.wait()
        await asyncio.sleep(self._random.uniform(0, MEDDLE_S))
        if draw >= STEERED:
            await self._cancel(seen)
            seen.cancelled = time.time()
        elif await self._steer(words := script.steer(seen.prompt)):
            seen.steers.append(words)

    def _verdict(self, seen: Seen, question: int, *, may_stand: bool = False) -> r.Verdict:
        verdict = self._draw_verdict()
        if verdict == "allow" and may_stand and self._random.random() < ALWAYS:
            verdict = "allow_always"
        seen.verdicts.append((question, verdict))
        return verdict

    @abstractmethod
    async def _prompt(self, seen: Seen) -> None:
        """Follow one turn to its end, setting `_begun` at the first sign of it."""

    async def _steer(self, words: str) -> bool:
        """False if the turn was over by then."""
        run = (await self._loop.call(m.Describe(self.session), m.SessionInfo)).run
        try:
            await self._loop.call(m.SteerTurn(self.session, new_key(), run, words), Ok)
        except PerdureError as error:
            if error.problem.type != "no_such_run":
                raise
            return False
        return True

    async def _cancel(self, seen: Seen) -> None:
        await self._loop.call(m.CancelTurn(self.session, seen.number), Ok)


class Direct(Watcher):
    """Speaks frames to the loop, and so sees every record. It wakes some parked turns, and takes back some answers.

    Its session has an MCP server and a rule of its own, and some of its turns a schema.
    """

    _reconfigured = 0.6  # so that it is soon asked something, and can answer for always
    _ended = 0  # the `seq` of its last turn's end

    async def _prompt(self, seen: Seen) -> None:
        if seen.number == 1:
            await self._open()
            await self._equip()
        elif self._random.random() < FORGOTTEN:
            await self._forget()
        mid_message = False
        schema = script.SCHEMA * script.is_quoted(self.conversation, seen.number)
        turn = m.Turn(self.session, new_key(), seen.prompt, check=seen.check, output=True, schema=schema)
        async with aclosing(self._events(turn, seen)) as events:
            async for event in events:
                self._begun.set()
                if isinstance(event, Said):
                    seen.messages.append((seen.messages.pop() if mid_message and not event.anew else "") + event.text)
                    mid_message = True
                elif isinstance(event, Printed):
                    for line in event.text.splitlines():
                        token = script.token_of(event.call.arguments) or script.token_of(line)  # a wait names none
                        seen.printed.setdefault(token, []).append(line)
                elif isinstance(event, Logged | Ended):
                    record = self._note(seen, event)
                    mid_message &= not isinstance(record, r.Reply)
                    if isinstance(record, r.Park) and record.awaits != "permission" and self._random.random() < HURRIED:
                        await asyncio.sleep(self._random.uniform(0, MEDDLE_S))
                        await self._wake_turn(record)

    async def _equip(self) -> None:
        server = Server(sys.executable, ("-IS", str(Path(__file__).with_name("mcp_server.py"))), start_s=STUCK_S)
        rules = r.Rules(deny=(script.DENY_RULE,))
        choices = m.Configure(self.session, new_key(), servers={script.SERVER: server}, rules=rules)
        await self._loop.call(choices, m.SessionInfo)

    async def _forget(self) -> None:
        if before := await self._standing():
            request = m.ForgetAnswer(self.session, new_key(), self._random.choice((None, *before)))
            await self._loop.call(request, m.SessionInfo)
            after = await self._standing()
            self._evidence.forgotten.append(Forgotten(self.session, request.key, request.rule, before, after))

    async def _standing(self) -> dict[str, r.Verdict]:
        return (await self._loop.call(m.Describe(self.session), m.SessionInfo)).standing

    async def _events(self, turn: m.Turn, seen: Seen) -> AsyncGenerator[Event, None]:
        while not seen.ending:
            async with aclosing(self._loop.stream(turn)) as answers:
                async for answer in answers:
                    yield expect(answer, Event)
                    if isinstance(answer, Printed) and self._random.random() < RECONNECTED:
                        turn = turn.after(answer)
                        seen.reconnections += 1
                        break

    def _note(self, seen: Seen, event: Logged | Ended) -> r.AnyRecord:
        record = event.record if isinstance(event, Logged) else event.end
        seen.events.append(f"{record.seq} {type(record).__name__}")
        if event.meter:
            seen.usage.append((event.meter.usage.input_tokens, event.meter.usage.output_tokens))
        if isinstance(record, r.Question):
            verdict = self._verdict(seen, record.seq, may_stand=bool(record.rules))
            self._loop.hint(m.Decide(self.session, record.seq, verdict))
        elif isinstance(record, r.End):
            seen.ending = record.stop_reason or str(record.problem)
            self._ended = record.seq
        return record


class Run(Watcher):
    """A `perdure run` process for each turn. Each message is a line of its stdout, and each call one of its stderr."""

    async def _prompt(self, seen: Seen) -> None:
        until = ("--until", seen.check) if seen.check else ()
        async with self._folder.command("run", "--yes", *until, "--session", self.session, seen.prompt) as process:
            assert process.stdout
            first = await process.stdout.read(1)
            self._begun.set()
            shown, asides = await process.communicate()
        seen.messages = (first + shown).decode(errors="replace").splitlines()
        said = asides.decode(errors="replace")
        seen.events = [line.split()[1] for line in said.splitlines() if line.startswith("> ")]
        for line in said.splitlines():
            if line.startswith("  | ") and script.token_of(line):
                seen.printed.setdefault(script.token_of(line), []).append(line.removeprefix("  | "))
        _, failed, reason = said.partition("Error: ")
        if process.returncode not in (0, 1) or "Traceback" in said:
            raise Trouble(f"`perdure run` exited with {process.returncode}: {said[-1000:]}")
        if process.returncode == 0:
            seen.ending = "end_turn"
        else:
            seen.ending = reason.strip() if failed else "cancelled"
