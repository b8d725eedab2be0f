"""Session logs written without a loop, and the commands that only read them, run in this process."""

import os

from click.testing import CliRunner
from msgspec.structs import replace

from perdure.cli.root import perdure
from perdure.protocol.session import records as r
from perdure.protocol.session.checkpoint import checkpoint_of
from perdure.protocol.session.fold import apply
from perdure.protocol.session.state import State
from perdure.protocol.session.usage import Usage
from perdure.protocol.store.codec import encode, seal

NOON = 1_700_049_600.0  # 2023-11-15 12:00 UTC


class Written:
    def __init__(self, home, session="a", **start):
        self.folder = home.session(session)
        self.folder.mkdir(parents=True)
        self.path = self.folder / "0.jsonl"
        self.state, self.now = State(), NOON
        defaults = {"format": r.FORMAT, "uid": f"uid-{session}", "workspace": "/work", "system": "", "tools": []}
        self.add(r.Start(**defaults | start), turn=0)

    def add(self, record, turn=None):
        """Returns the record's seq; `offset` is then where it starts."""
        turn = self.state.turns + isinstance(record, r.User) if turn is None else turn
        record = replace(record, seq=self.state.seq + 1, time=self.now, turn=turn)
        with self.path.open("ab") as file:
            self.offset = file.tell()
            file.write(encode(record))
        apply(self.state, record)
        return record.seq

    def ask(self, content="hello", **fields):
        return self.add(r.User(content=content, **fields))

    def reply(self, text="", calls=(), model="m", usage=Usage(10, 2, 12, usd=0.5)):  # noqa: B008
        request = self.add(r.Request(model=model))
        return self.add(r.Reply(request=request, model=model, text=text, calls=list(calls), usage=usage))

    def call(self, name, arguments="{}", *, said="", dispatched=True, screen=False, **result):
        reply = self.reply(said, [r.Call(f"c{self.state.seq}", name, arguments)])
        if dispatched:
            self.add(r.Dispatch(reply=reply, index=0, backend="sandbox", screen=screen))
        self.add(r.Result(reply=reply, index=0, **{"status": "ok", "text": "fine"} | result))

    def end(self):
        self.add(r.End(outcome="done", stop_reason="end_turn"))
        return self

    def turn(self, content="hello", answer="hi", **reply):
        self.ask(content)
        self.reply(answer, **reply)
        return self.end()

    def roll(self, state=None):
        self.path = self.folder / f"{int(self.path.stem) + 1}.jsonl"
        self.add(checkpoint_of(state or self.state), turn=0)
        return self

    def written_at(self, seconds):
        os.utime(self.path, (seconds, seconds))
        return self


def write_newer_format(home, session):
    home.session(session).mkdir(parents=True)
    (home.session(session) / "0.jsonl").write_bytes(seal(b'{"kind":"start","seq":1,"format":99}'))


def read(home, *args, code=0, input=None):
    result = CliRunner().invoke(perdure, list(map(str, args)), input, {"PERDURE_HOME": str(home.root)}, False)
    assert result.exit_code == code, result.output
    return result


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
