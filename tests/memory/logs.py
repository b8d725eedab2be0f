"""Session logs written directly, for tests and benchmarks of what reads them."""

import os

from msgspec.structs import replace

from perdure.protocol.session import records as r
from perdure.protocol.store.codec import encode

DAY = 86400
NOON = 1_683_460_800  # 7 May 2023


class Writer:
    """Appends to a new session's log as the loop would, without syncing."""

    def __init__(self, home, session, workspace="/work", time=NOON, **start):
        self.folder = home.session(session)
        self.folder.mkdir(parents=True)
        self.seq = self.turn = self.segment = 0
        self.time = time
        self.add(r.Start(format=r.FORMAT, uid=os.urandom(8).hex(), workspace=workspace, system="", tools=[], **start))

    @property
    def path(self):
        return self.folder / f"{self.segment}.jsonl"

    def add(self, *records):
        with open(self.path, "ab") as file:
            for record in records:
                self.seq += 1
                self.turn += isinstance(record, r.User)
                turn = 0 if isinstance(record, r.Start | r.Rewind | r.Checkpoint) else self.turn
                file.write(encode(replace(record, seq=self.seq, time=self.time + self.seq, turn=turn)))
        return self

    def say(self, text, reply="ok", speaker=None, outcome="done"):
        return self.add(r.User(content=text, speaker=speaker), r.Reply(text=reply), r.End(outcome=outcome))

    def talk(self, *lines):
        """A turn for each "Speaker: text"."""
        for line in lines:
            speaker, _, text = line.partition(": ")
            self.say(text, "", speaker)
        return self

    def roll(self):
        self.segment += 1
        return self.add(r.Checkpoint(format=r.FORMAT, state={}))
