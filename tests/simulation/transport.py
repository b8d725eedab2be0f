"""The channels of a world that has them: their settings, and the transport worker that runs them as the hub does."""

from math import inf
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from perdure.protocol.settings import Channel as Config
from perdure.protocol.store.channel_log import ChannelLog, logged_channels
from perdure.protocol.store.reader import Log, session_ids
from perdure.protocol.store.restore_note import leave_note_in
from perdure.protocol.store.routine_log import RoutineLog, logged_names
from perdure.workers.transport.channels.context import Host
from perdure.workers.transport.channels.runner import ChannelRunner

from .chats import ChatServer, Listener, Sender

CHAT, PAGER = "chat", "pager"  # the channel that people write to, and one that only sends
ALLOWED = ("ada", "bob", "operator")
NEWCOMER = "cy"  # is allowed once the settings have changed


class Backup(NamedTuple):
    seqs: dict  # the last record of each log, by its folder. Of one that had been pruned, all is in the past
    arrivals: dict  # how many each service had had


class Transport:
    def __init__(self, world):
        random = Random(f"{world.schedule.seed} channels")
        kind = random.choice(("matrix", "telegram"))
        self.servers = {CHAT: ChatServer(world, CHAT, kind)}
        self.has_changed = False
        self.backup = None
        self.report_chats = [self.chat_id(90), self.chat_id(91)]  # `to`, and what it may be changed to
        self.moves_reports = random.random() < 0.3
        configs = {CHAT: Config(kind, allow=ALLOWED, to=self.report_chats[0], alerts=random.random() < 0.3)}
        self.notify = random.choice(([CHAT], [CHAT], [CHAT, f"{CHAT}:{self.chat_id(92)}"]))
        if random.random() < 0.25:
            self.servers[PAGER] = ChatServer(world, PAGER, "apprise")
            configs[PAGER] = Config("apprise", alerts=True)
            self.notify = random.choice(([CHAT], [PAGER], [CHAT, PAGER]))
        tools = replace(world.settings.tools, approval=random.choice(("allow", "auto", "auto", "auto")))
        world.settings = replace(world.settings, channels=configs, tools=tools)
        self._world = world
        self._process = None
        self._channels = {}

    def chat_id(self, number):
        return f"!{number}" if self.servers[CHAT].kind == "matrix" else str(number)

    def serve(self, process, disk, spawn):
        world = self._world
        host = Host(world.home, disk, world.network.peer(process, "loop"), lambda: world.settings, world.now, spawn)
        self._process = process
        self._channels = {name: ChannelRunner(name, host) for name in self.servers}
        for name in self.servers:
            self._start(name)

    def change_settings(self):
        world = self._world
        channels = world.settings.channels
        changed = replace(channels[CHAT], allow=(*ALLOWED, NEWCOMER), to=self.report_chats[self.moves_reports])
        world.settings = replace(world.settings, channels=channels | {CHAT: changed})
        self.has_changed = True
        if self._process and self._process.alive:
            self._process.context.copy().run(self._start, CHAT)

    def restore(self, disk):
        """As `supervisor/ops/backup` does: the marks are left out, and each channel's log gets a note."""
        home = self._world.home
        medium = self._world.medium
        seqs = dict.fromkeys([*medium.all_folders(home.sessions), *medium.all_folders(home.routine_logs)], inf)
        seqs |= {home.session(id): Log(home, id, disk).state().seq for id in session_ids(home, disk)}
        seqs |= {
            home.routine_logs / name: RoutineLog(home, name, disk).state().seq for name in logged_names(home, disk)
        }
        disk.remove(home.untold)
        disk.sync_folder(home.sessions)
        for name in logged_channels(home, disk):
            log = ChannelLog(home, name, disk)
            seqs[log.folder] = log.read()[0].seq
            leave_note_in(disk, log.folder, seqs[log.folder], self._world.now())
        self.servers[CHAT].has_given_cursor = False
        arrivals = {name: len(server.arrivals) for name, server in self.servers.items()}
        self.backup = Backup(seqs, arrivals)

    def _start(self, name):
        config = self._world.settings.channels[name]
        service = (Listener if config.hears else Sender)(self._world, self._process, self.servers[name])
        self._channels[name].start(config, service)
