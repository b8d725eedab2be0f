"""The workload: clients that send every request that the loop knows, and at times walk away.

They use the real Link, are never killed, and write down all that they were told.
"""

import asyncio
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from random import Random

from msgspec.structs import replace

from perdure.protocol.errors import PerdureError
from perdure.protocol.messages import loop as m
from perdure.protocol.messages.events import Cursor, Ended, Logged
from perdure.protocol.messages.jobs import ListJobs, LookAtJob
from perdure.protocol.messages.snapshots import DiffSession, UndoTurn
from perdure.protocol.session import records as r
from perdure.protocol.wire.frames import Message

ROUNDS = ("", "", "run", "run", "run,run", "run bogus", "plan,remember", "remember run", "delegate")
ROUNDS += ("delegate", "wait", "run wait", "wait,run wait")
ROUNDS += ("read,read,read,run", "delegate,delegate,delegate", "read,delegate,read run,delegate")
ROUNDS += ("start join", "start job,join join", "start run,job", "start delegate,delegate join")
WHIMS = ("", "", "", "steer", "cancel", "leave", "choose a model", "edit the settings")
WHIMS += ("check", "check", "detach", "detach", "queue", "queue", "queue and withdraw", "wake", "steer a wait")
CHORES = ("", "", "", "compact", "compact and rewind", "fork", "fork and delete", "rewind", "configure", "import")
CHORES += ("list models", "undo", "undo", "undo and leave", "diff", "stop a job", "move")
VERDICTS = ("allow", "allow", "allow", "allow_always", "deny", None)
# In a world that has rules:
RULED_ROUNDS = ("make make make", "write edit", "edit,make write", "erase,make push", "push push", "download download")
RULED_ROUNDS += ("fetch,fetch,read", "fetch browse,browse,fetch", "browse make,browse", "download,start join make")
RULED_ROUNDS += ("make build", "download build,build make", "browse publish,fetch,publish", "build,publish,build")
RULED_VERDICTS = ("allow", "allow", "allow_always", "allow_always", "allow_always", "deny_always", "deny", None)
# In a world that has routines:
SCHEDULING_ROUNDS = ("schedule", "schedule", "schedule run wait", "schedule,schedule", "run wait")
# In a world that has MCP servers:
SERVER_ROUNDS = ("post", "post post", "look,look,post", "read,look run,post", "find lend", "errand", "errand,look post")
FORGETFUL = 0.15  # the share of a turn's answers, dispatches and parks at which its client takes an answer back
EXCUSES = {"storage", "session_busy", "no_such_run", "simulated", "compression_snapshot_stale", "invalid_request"}
EXCUSES |= {"overloaded", "withdrawn", "not_queued", "needs_answer"}
EXCUSES |= {"nothing_to_undo", "no_snapshot", "no_such_job", "no_such_rule"}
EXCUSES |= {"outage", "no key"}  # for a compaction by hand, which does not wait


@dataclass
class Seen:
    """One request for events, and what came of it."""

    session: str
    prompt: str | None  # None for a replay
    events: list = field(default_factory=list)


class Client:
    def __init__(self, world, process, session):
        self.session, self.seen, self.done = session, [], []  # `done` has each request that was acknowledged
        self.acknowledged_at = {}
        self._asked = []
        self._notify = world.transport.notify if world.transport else []
        self.detached = {}  # each prompt that was left to run by itself, with the record that acknowledged it
        self._world, self._process = world, process
        self._random = Random(f"{world.schedule.seed} {session}")  # the workload does not depend on the fault
        self._peer, self._errands = world.network.peer(process, "loop"), []
        self._offered = []  # the rules of the questions that it has seen
        self._vm, self._uid = world.network.peer(process, "vm"), ""

    async def work(self):
        random = self._random
        is_only_maker = not self._world.schedule.has_routines
        while not (info := await self._ask(m.Open(self.session, "open", "/work", exclusive=is_only_maker))):
            await asyncio.sleep(5)
        self._uid = info.uid
        for number in range(random.choice((1, 1, 2) if self._notify else (1, 2, 2, 3))):
            padding = "x" * random.choice((0, 0, 1200))
            rounds = random.choice(self._choice_of_rounds())
            await self._take_turn(f"{self.session}{number} {rounds};{padding}", random.choice(WHIMS))
            await asyncio.gather(*self._errands)
            if self._world.has_rules and random.random() < 0.3:
                await self._ask(self._forgetting(f"forget{number}"))
            await self._do(random.choice(CHORES), f"chore{number}")
        await asyncio.gather(*self._errands)

    async def replay(self):
        """Once all is calm. Opening the session also resumes a turn whose marker a power loss took."""
        self.seen.append(seen := Seen(self.session, None))
        seen.events += [event async for event in self._peer.stream(m.Follow(self.session, "idle", cursor=Cursor()))]

    def asked(self, kind):
        """Also those that were refused, or never answered."""
        return [request for request in self._asked if isinstance(request, kind)]

    def _choice_of_rounds(self):
        if self._world.schedule.has_routines:
            return SCHEDULING_ROUNDS
        if self._world.schedule.has_servers:
            return SERVER_ROUNDS
        return RULED_ROUNDS if self._world.has_rules else ROUNDS

    async def _take_turn(self, prompt, whim):
        self.seen.append(seen := Seen(self.session, prompt))
        key, after = prompt.split()[0], self._random.randrange(1, 6)
        pictures = [m.Picture("image/png", self._random.choice((b"png", b"damaged")))] * (self._random.random() < 0.1)
        turn = m.Turn(self.session, key, prompt, pictures, check="test" * (whim == "check"), notify=self._notify)
        if self._world.schedule.has_servers and self._random.random() < 0.3:
            turn = replace(turn, schema='{"type":"string"}')
        if self._world.has_rules:
            turn = replace(turn, allow_all=self._random.random() < 0.25, **self._world.client_rules)
        if whim == "detach" or (self._world.schedule.has_servers and not whim):
            return await self._detach(turn)
        run = ""
        try:
            async with aclosing(
                self._peer.stream(replace(turn, queue=self._random.random() < 0.7, output=True))
            ) as events:
                async for event in events:
                    seen.events.append(event)
                    record = event.record if isinstance(event, Logged) else None
                    run = record.run if isinstance(record, r.User) else run
                    if isinstance(record, r.Park):
                        self._see_park(record, seen, whim, m.SteerTurn(self.session, f"{key}+", run, f"{key}+"))
                    if self._world.has_rules:
                        self._think_again(record)
                    if len(seen.events) != after or isinstance(event, Ended):
                        continue
                    if whim == "leave":
                        break
                    if whim == "steer":
                        self._run_errand(m.SteerTurn(self.session, f"{key}+", run, f"{key}+"))
                    elif whim.startswith("queue"):
                        self._errands.append(self._process.spawn(self._queue_two(key, whim.endswith("withdraw"))))
                    elif whim == "choose a model":
                        self._run_errand(m.Configure(self.session, f"{key}-model", "other"))
                    elif whim == "edit the settings":
                        settings = self._world.settings
                        self._world.settings = replace(settings, model=replace(settings.model, name=key))
                    elif whim == "cancel":
                        self._run_errand(m.CancelTurn(self.session, turn_key=key))
        except PerdureError as error:
            self._excuse(error)

    def _see_park(self, park, seen, whim, steer):
        """A child's question is answered at the parent, at the child or at both."""
        random = self._world.random
        questions = [one.record for one in seen.events if isinstance(getattr(one, "record", None), r.Question)]
        if park.awaits == "permission" and not questions:
            self._world.require(self._world.medium.zeroed, "P9: a turn waits for an answer, and nobody was asked")
        elif park.awaits == "permission":
            asked = questions[-1]
            places = [(self.session, asked.seq), (park.child, asked.relayed)][: 1 + bool(park.child)]
            for session, question in random.sample(places, random.randint(1, len(places))):
                if verdict := random.choice(RULED_VERDICTS if self._world.has_rules else VERDICTS):
                    unasked = self._world.has_rules and verdict == "deny" and random.random() < 0.5
                    self._run_errand(m.Decide(session, question, verdict, random.choice(("", "Not now.")), unasked))
        if whim == "wake" and len(seen.events) < 30:  # and not at every try of an outage
            self._world.woken_by_hand.add(self.session)
            self._run_errand(m.WakeTurn(self.session, park.seq))
        elif whim == "steer a wait":
            self._run_errand(steer)

    def _think_again(self, record):
        if isinstance(record, r.Question):
            self._offered += record.rules
        is_occasion = self._offered and isinstance(record, r.Answer | r.Dispatch | r.Park)
        if is_occasion and self._world.random.random() < FORGETFUL:
            self._run_errand(self._forgetting(f"forget-at-{record.seq}"))

    def _forgetting(self, key):
        return m.ForgetAnswer(self.session, key, self._world.random.choice((None, *self._offered[-2:])))

    async def _detach(self, turn):
        try:
            async with aclosing(self._peer.stream(replace(turn, queue=True, unattended=True))) as events:
                self.detached[turn.content] = (await anext(events)).record
        except PerdureError as error:
            self._excuse(error)
        return self.detached.get(turn.content)

    async def _queue_two(self, key, withdraw):
        for name, rounds in ((f"{key}q", "run wait"), (f"{key}r", "")):
            record = await self._detach(m.Turn(self.session, name, f"{name} {rounds};", notify=self._notify))
        if withdraw and isinstance(record, r.Queued):
            await self._ask(m.Withdraw(self.session, f"{key}-withdraw", record.seq))

    async def _do(self, chore, key):
        copy = f"{self.session}-{key}"
        if chore.startswith("compact"):  # beside whatever comes next
            self._run_errand(m.Compact(self.session, f"{key}-compact"))
            await asyncio.sleep(self._random.uniform(0, 0.02))
        if chore.endswith("rewind"):
            await self._ask(m.RewindSession(self.session, key, self._random.randrange(2)))
        elif chore == "configure":
            await self._ask(m.Configure(self.session, key, approval="ask"))
        elif chore == "undo":
            await self._ask(UndoTurn(self.session, key))
        elif chore == "undo and leave":
            with suppress(TimeoutError):
                await asyncio.wait_for(self._ask(UndoTurn(self.session, key)), self._random.uniform(0, 0.02))
        elif chore == "diff":
            await self._ask(DiffSession(self.session))
        elif chore == "stop a job":
            await self._ask(ListJobs(self._uid), self._vm)
            await self._ask(LookAtJob(self._uid, 1, stop=True), self._vm)
        elif chore == "move":
            await self._ask(m.Configure(self.session, key, workspace="/"))
        elif chore == "list models":
            await self._ask(m.ListModels())
        elif chore == "import":
            past = [r.User(seq=1, content="old"), r.Reply(seq=2, calls=[r.Call("", "run", "{")])]
            await self._ask(m.Open(copy, key, "/work", exclusive=True, past=past))
        elif chore.startswith("fork"):
            info = await self._ask(m.ForkSession(self.session, key, copy))
            if info and chore.endswith("delete"):
                self.done[:] = [done for done in self.done if done[1] is not info]
                # No longer audited: a repeated frame may make the fork again, and the delete may fail half done.
                await self._ask(m.DeleteSession(copy, info.uid))

    def _run_errand(self, request):
        self._errands.append(self._process.spawn(self._ask(request)))

    async def _ask(self, request, peer=None):
        self._asked.append(request)
        try:
            answer = await (peer or self._peer).call(request, Message)
        except PerdureError as error:
            self._excuse(error)
            return None
        self.done.append((request, answer))
        if isinstance(request, m.CancelTurn | m.ForgetAnswer):
            self.acknowledged_at[request] = self._world.loop.time()
        return answer

    def _excuse(self, error):
        world, kind = self._world, error.problem.type
        world.require(kind in EXCUSES, f"P6: a client was refused with {kind}: {error}")
        world.require(kind != "storage" or world.disk_failed or world.medium.zeroed, f"P6: on a sound disk: {error}")
