"""Chat services that live outside the host and have troubles of their own, and a transport's connection to each.

One kind takes a key with each send and can be read again from any cursor, as Matrix does. One takes no key and forgets
what an offset confirms, as Telegram does. The third only sends.
"""

import asyncio
from contextlib import suppress
from contextvars import Context
from math import inf
from random import Random
from typing import NamedTuple

from perdure.workers.transport.channels.decide.messages import REPEAT
from perdure.workers.transport.channels.interface import Batch, ChatService, Sending, Service, ServiceError, Traits

PART_UNITS = 400
TRAITS = {
    "matrix": Traits(PART_UNITS, keeps_keys_s=23 * 3600, sign="!", quick_answer="React"),
    "telegram": Traits(PART_UNITS, sign="/", quick_answer="Press a button"),
    "apprise": Traits(PART_UNITS),
}
MISHAPS = ("lose the response", "lose the response", "lose the request", "refuse markup", "refuse markup")
MISHAPS += ("ask for a wait", "refuse the chat", "refuse the message", "go down")
WAIT_S = 1.5
GONE = "gone.txt"  # a file that the service no longer has


class Arrival(NamedTuple):
    """A part, or an edit, that a chat was shown."""

    number: int
    id: str
    sending: Sending
    durable: dict  # the bytes of each log that a power loss could not have taken by then, by its folder

    @property
    def key(self):
        return self.sending.key.partition(".")[0]

    @property
    def part(self):
        return int(self.sending.key.split(".")[1])

    @property
    def is_labelled(self):
        return self.sending.blocks[0].text == REPEAT

    @property
    def text(self):
        return "\n".join(block.text for block in self.sending.blocks[self.is_labelled :])


class ChatServer:
    def __init__(self, world, name, kind):
        self.name = name
        self.kind = kind
        self.traits = TRAITS[kind]
        self.random = Random(f"{world.schedule.seed} {name} server")
        self.flakiness = self.random.choice((0.0, 0.1, 0.25))
        self.written = []  # by people, each with the time
        self.arrivals = []
        self.readers = []  # each is called with every arrival
        self.confirmed = 0  # how many of `written` the transport has said that it has
        self.passed_over = set()  # the keys of what a first sync took for history
        self.has_given_cursor = False  # that came back, so the channel has had its first sync
        self.refused = set()  # the keys of messages that it takes in no form
        self.mishaps = set()
        self.down_until = 0.0
        self.wait_until = 0.0
        self.changed = asyncio.Event()
        self._world = world
        self._closed_until = {}  # by chat
        self._ids = {}  # by chat and key, if it takes keys

    def write(self, incoming):
        self.written.append((incoming, self._world.loop.time()))
        self._announce()

    def go_down(self, seconds=inf):
        self.down_until = self._world.loop.time() + seconds
        self._announce()

    def check_up(self):
        if self._world.loop.time() < self.down_until:
            raise ServiceError("service", "The service is down.")

    def take(self, sending):
        """Returns the message's id."""
        self.check_up()
        now = self._world.loop.time()
        if known := self._ids.get((sending.chat, sending.key)):
            return known
        mishap = self.random.choice(MISHAPS) if self.random.random() < self.flakiness else ""
        self.mishaps.add(mishap)
        if mishap == "go down":
            self.go_down(self.random.choice((1.0, 8.0)))
        elif mishap == "ask for a wait":
            self.wait_until = now + WAIT_S
        elif mishap == "refuse the chat":
            self._closed_until[sending.chat] = now + self.random.choice((0.5, 5.0))
        elif mishap == "refuse the message" and self.random.random() < 0.3:
            self.refused.add(sending.key.partition(".")[0])
        self._refuse_if_due(sending, mishap, now)
        id = self._show(sending)
        if mishap == "lose the response":
            raise ServiceError("service", "No answer came.", is_unsure=True)
        return id

    def confirm(self, count):
        world = self._world
        log = world.medium.durable_log(world.home.channel_logs / self.name)
        for incoming, _ in self.written[self.confirmed : count]:
            if incoming.sender in world.settings.channels[self.name].allow and incoming.key not in self.passed_over:
                is_durable = b'"%s"' % incoming.key.encode() in log
                world.require(is_durable, f"P8: {incoming.key} was acknowledged before it was durable")
        self.confirmed = max(self.confirmed, count)

    def _refuse_if_due(self, sending, mishap, now):
        self.check_up()
        if now < self.wait_until:
            raise ServiceError("service", "Too many requests.", wait_s=self.wait_until - now)
        if now < self._closed_until.get(sending.chat, 0):
            raise ServiceError("chat", "That chat takes no messages.")
        if sending.key.partition(".")[0] in self.refused or (mishap == "refuse markup" and not sending.is_plain):
            raise ServiceError("message", "It cannot be parsed.")
        if mishap == "lose the request":
            raise ServiceError("service", "No answer came.", is_unsure=True)

    def _show(self, sending):
        world = self._world
        medium = world.medium
        folders = [
            *medium.all_folders(world.home.sessions),
            *medium.all_folders(world.home.routine_logs),
            world.home.channel_logs / self.name,
        ]
        durable = {folder: medium.removed_log(folder) + medium.durable_log(folder) for folder in folders}
        id = sending.replaces or (f"m{len(self.arrivals)}" if self.traits.sign else "")
        arrival = Arrival(len(self.arrivals), id, sending, durable)
        self.arrivals.append(arrival)
        if self.traits.keeps_keys_s:
            self._ids[sending.chat, sending.key] = id
        for reader in self.readers:
            world.loop.call_soon(reader, arrival, context=Context())
        return id

    def _announce(self):
        self.changed.set()
        self.changed.clear()


class Sender(Service):
    """One transport worker's connection, under one version of the settings."""

    def __init__(self, world, process, server):
        self.traits = server.traits
        self._world = world
        self._process = process
        self._server = server
        self._is_known_good = False

    async def connect(self):
        if not self._is_known_good:
            await self._request()
            self._server.check_up()
            self._is_known_good = True

    async def send(self, sending):
        await self._request()
        is_early = self._world.loop.time() < self._server.wait_until - 0.002
        is_undisturbed = self._world.schedule.fault == "none" and not self._world.transport.has_changed
        self._world.require(not (is_early and is_undisturbed), "P10: a part was sent in a wait that was asked for")
        try:
            return self._server.take(sending)
        except ServiceError as error:
            self._is_known_good = error.fault != "service"
            raise
        finally:
            await self._travel()

    async def close(self):
        pass

    async def _request(self):
        self._world.point(self._process, "send")
        await self._travel()

    async def _travel(self):
        await asyncio.sleep(self._server.random.uniform(0.001, 0.01))
        self._process.check()


class Listener(Sender, ChatService):
    def __init__(self, world, process, server):
        super().__init__(world, process, server)
        self._began = world.loop.time()
        self._offered = ""

    async def receive(self, cursor, wait_s):
        await self._request()
        server = self._server
        try:
            server.check_up()
            batch = await (self._sync if server.kind == "matrix" else self._get_updates)(cursor, wait_s)
            if server.random.random() < server.flakiness / 2:
                raise ServiceError("service", "No answer came.", is_unsure=True)
        except ServiceError:
            self._is_known_good = False
            self._offered = ""
            raise
        await self._travel()
        return batch

    async def download(self, file):
        await self._request()
        self._is_known_good = False
        self._server.check_up()
        if file.name == GONE:
            raise ServiceError("message", f"{GONE} could not be fetched.")
        return f"the text of {file.id}".encode()

    async def show_typing(self, chat, is_typing):
        await self._travel()
        self._server.check_up()

    async def _sync(self, cursor, wait_s):
        server = self._server
        if cursor:
            server.has_given_cursor = True
            server.confirm(int(cursor))
            return Batch(await self._from(int(cursor), wait_s), str(len(server.written)))
        self._world.require(not server.has_given_cursor, "P8: a channel lost its place at the service")
        server.passed_over |= {one.key for one, time in server.written[server.confirmed :] if time < self._began}
        recent = [incoming for incoming, time in server.written if time >= self._began]
        return Batch(recent, str(len(server.written)), is_first=True)

    async def _get_updates(self, cursor, wait_s):
        """As the real service's client does, it uses an offset once, right after its batch."""
        server = self._server
        if cursor and cursor == self._offered:
            server.confirm(int(cursor))
        self._offered = ""
        if not (incoming := await self._from(server.confirmed, wait_s)):
            return Batch([], cursor)
        self._offered = str(len(server.written))
        return Batch(incoming, self._offered)

    async def _from(self, place, wait_s):
        server = self._server
        if place == len(server.written) and wait_s:
            with suppress(TimeoutError):
                async with asyncio.timeout(wait_s):
                    await server.changed.wait()
            server.check_up()
        return [incoming for incoming, _ in server.written[place:]]
