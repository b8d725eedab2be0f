"""A person goes on writing in several rooms while Perdure's processes, and Synapse, are killed at random."""

import json
import re
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from random import Random
from uuid import uuid4

import pytest

from tests.rig import PATIENCE_S, calls, says, wait_for

from .chat import prompt_of
from .program import UNREACHABLE

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

SEED = 1
KILLS = 200
BURST = 3  # kills, after which every turn may end. It takes five to be given up as a crash loop
SYNAPSE_KILLS = 4
ROOMS = 3
# Any other process has a weight of one. The transport and the loop hold the messages.
WEIGHTS = {"transport": 5, "loop": 4, "all": 2}


def respond(request):
    """A token that ends in "?" needs permission. Each room has a file, so that its order can be seen."""
    token = prompt_of(request)
    if request["messages"][-1]["role"] == "tool":
        return says(f"Done {token}")
    program = "printf '%s\\n'" if token.endswith("?") else "echo"
    return calls("run", {"command": f"{program} '{token}' >> {token.split('-')[0]}.txt"}, id=uuid4().hex)


class Watcher:
    """Ada's client: it follows the rooms, and allows each question as soon as it sees it."""

    def __init__(self, chat):
        self.answers = set()
        self.ways = Counter()
        self.stopping = threading.Event()
        self._chat = chat
        self._only_bot = json.dumps({"room": {"timeline": {"limit": 100, "senders": [chat.bot.id]}}})

    def run(self):
        place = {}
        while not self.stopping.is_set():
            sync = self._persist(self._chat.ada.call, "GET", "sync", filter=self._only_bot, timeout=1000, **place)
            place = {"since": sync["next_batch"]}
            for room, joined in sync.get("rooms", {}).get("join", {}).items():
                for event in joined["timeline"]["events"]:
                    self._see(room, event["event_id"], event["content"].get("body", ""))

    def _see(self, room, event, text):
        if text.startswith("Done "):
            self.answers.add(text.removeprefix("Done "))
        elif found := re.match(r"Say which, as in (!allow \w+)", text):  # a kill came before its send was confirmed
            self._persist(self._chat.say, found[1], room, key=uuid4().hex)
        elif found := re.search(r"asks for permission.*(!allow \w+)", text, re.DOTALL):
            way = ["👍", "!allow", "👍", found[1]][self.ways.total() % 4]
            self.ways["reaction" if way == "👍" else "command"] += 1
            if way == "👍":
                self._persist(self._chat.ada.react, room, event, way, key=uuid4().hex)
            else:
                self._persist(self._chat.say, way, room, key=uuid4().hex)

    def _persist(self, request, *args, **options):
        def attempt():
            with suppress(*UNREACHABLE):
                return request(*args, **options)

        return wait_for(attempt, "Synapse to be back", 3 * PATIENCE_S)


class Trial:
    def __init__(self, chat):
        self.random = Random(SEED)
        self.rooms = [chat.room, *(chat.ada.room_with(chat.bot) for _ in range(ROOMS - 1))]
        self.written = {room: [] for room in self.rooms}
        self.kills = Counter()
        self.in_flight = 0  # kills that came while a message had no answer
        self.watcher = Watcher(chat)
        self._chat = chat
        self._stack = chat.stack
        self._numbers = count()

    def run(self):
        victims = self._victims()
        bursts = [victims[first : first + BURST] for first in range(0, KILLS, BURST)]
        outages = self.random.sample(range(len(bursts)), SYNAPSE_KILLS)
        with ThreadPoolExecutor(1) as pool:
            watching = pool.submit(self.watcher.run)
            try:
                for number, burst in enumerate(bursts):
                    for victim in burst + ["synapse"] * (number in outages):
                        self._kill_in_flight(victim)
                    wait_for(lambda: watching.done() or self._is_answered(), "every answer")
                    assert not watching.done(), watching.exception()
            finally:
                self.watcher.stopping.set()

    def _victims(self):
        deck = [name for name in [*self._stack.pids(), "all"] for _ in range(WEIGHTS.get(name, 1))]
        victims = (deck * KILLS)[:KILLS]
        self.random.shuffle(victims)
        return victims

    def _kill_in_flight(self, victim):
        self._stack.pids()
        self._write()
        goal = self._records() + self.random.randrange(24)
        wait_for(lambda: self._records() >= goal or self._is_answered(), "the logs to grow")
        self.in_flight += not self._is_answered()
        self.kills[victim] += 1
        if victim == "synapse":
            self._chat.synapse.kill()
            self._chat.synapse.start()
            return
        self._stack.kill(victim)
        if victim == "all":
            self._write()
            self._stack.cli("up")

    def _write(self):
        place = self.random.randrange(ROOMS)
        token = f"room{place}-{next(self._numbers)}" + "?" * (self.random.random() < 0.2)
        self.written[self.rooms[place]].append(token)
        self._chat.say(token, self.rooms[place])

    def _is_answered(self):
        return all(token in self.watcher.answers for tokens in self.written.values() for token in tokens)

    def _records(self):
        home = self._stack.home
        lines = 0
        for path in [*home.sessions.glob("[!.]*/*.jsonl"), *home.channel_logs.glob("*/*.jsonl")]:
            with suppress(FileNotFoundError):  # a channel keeps only its latest segments
                lines += path.read_bytes().count(b"\n")
        return lines


def test_through_two_hundred_kills_each_message_gives_one_turn_one_command_and_one_answer(chat, stack, model):
    model.respond = respond
    trial = Trial(chat)
    chat.up('[tools]\nask = ["run printf *"]')
    trial.run()
    wait_for(lambda: not chat.health()["backlog"], "the backlog to be sent")
    stack.cli("down")

    assert chat.prompts() == list(trial.written.values())
    for place, (room, tokens) in enumerate(trial.written.items()):
        assert (stack.workspace / f"room{place}.txt").read_text().split() == tokens
        texts = chat.texts(room)
        assert [text for text in texts if "Done " in text] == [f"Done {token}" for token in tokens]
        questions = [re.search(r"room\d-\d+\?", text)[0] for text in texts if "asks for permission" in text]
        assert questions == [token for token in tokens if token.endswith("?")]
        assert texts.count(f"* Allowed by {chat.ada.id}.") == len(questions)
        assert not [text for text in texts if "This may be a repeat" in text]

    records = [record for session in chat.sessions() for record in stack.records(session)]
    messages = sum(map(len, trial.written.values()))
    assert [record["outcome"] for record in records if record["kind"] == "end"] == ["done"] * messages
    assert [record["status"] for record in records if record["kind"] == "result"] == ["ok"] * messages

    resumes = sum(record["kind"] == "resume" for record in records)
    logged = b"".join(path.read_bytes() for path in stack.home.channel_logs.glob("*/*.jsonl"))
    kinds = Counter(json.loads(line)["kind"] for line in logged.splitlines())
    repeats = kinds["tried"] - kinds["sent"]
    print(f"{messages} messages, {trial.watcher.ways}, {trial.kills}")
    print(f"{trial.in_flight} kills in flight, {resumes} resumes, {repeats} sends repeated")
    assert trial.in_flight > KILLS // 2
    assert resumes >= 10 and repeats >= 1
    assert trial.watcher.ways.keys() == {"reaction", "command"}
