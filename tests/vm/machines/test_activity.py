"""Activity files, from logs that the test writes as the loop would."""

import json
import logging
import shutil
import time

import pytest
from msgspec.structs import replace

from perdure.protocol.messages.machines import StopMachine
from perdure.protocol.messages.vm import Release, Retire
from perdure.protocol.session.records import Call, Checkpoint, Dispatch, End, Reply, Result, Start, User
from perdure.protocol.session.tools import TOOLS
from perdure.protocol.store import codec


class Session:
    def __init__(self, vm, name=None):
        self.vm, self.name, self.seq, self.turn, self.segment = vm, name or vm.owner.session, 0, 0, 0
        vm.home.session(self.name).mkdir()
        self.log(Start(format=1, uid=vm.owner.uid, workspace=vm.owner.workspace, system="", tools=[]))

    def log(self, record):
        self.seq += 1
        self.turn += isinstance(record, User)
        with open(self.vm.home.session(self.name) / f"{self.segment}.jsonl", "ab") as file:
            file.write(codec.encode(replace(record, seq=self.seq, time=time.time(), turn=self.turn)))
        return self.seq

    def ask(self, name, said="", /, **arguments):
        return self.log(Reply(request=1, text=said, calls=[Call("id", name, json.dumps(arguments))]))

    def answer(self, reply, **facts):
        self.log(Result(reply=reply, index=0, status="ok", text="", facts=facts))
        self.hint("a-call")

    def call(self, name, said="", /, **arguments):
        self.answer(self.ask(name, said, **arguments))

    def end(self, said):
        self.log(Reply(request=1, text=said))
        self.log(End(outcome="done"))
        self.hint("")

    def hint(self, call):
        self.vm.ask(Release(self.vm.owner, self.name, call))


@pytest.fixture
def session(make_vm):
    made = Session(make_vm("host"))
    made.log(User(content="the task", speaker="Ada"))
    return made


def paths(vm):
    vm.loop.run_until_complete(vm.service.recorder.flush())
    return sorted((vm.home.machines / "activity").iterdir())


def files(vm):
    return [[json.loads(line) for line in path.read_text().splitlines()] for path in paths(vm)]


def kinds(vm):
    return [" ".join(record["kind"] for record in file) for file in files(vm)]


def test_a_file_sets_the_models_words_between_its_calls_from_start_to_end(session):
    reply = session.ask("run", "First\u2028this.", command="ls")
    session.vm.run("true")
    session.answer(reply, exit_code=0, seconds=0.5)
    session.end("Done.")
    session.vm.restart(drain_s=0)
    ((start, note, run, _, end),) = files(session.vm)
    assert (start["session"], start["backend"], start["owner"], start["task"]) == ("s1", "host", "Ada", "the task")
    assert (note["kind"], note["text"], note["turn"]) == ("note", "First\u2028this.", 1)
    assert (run["kind"], run["command"], run["exit_code"], run["seconds"]) == ("run", "ls", 0, 0.5)
    assert (end["kind"], end["outcome"]) == ("end", "done")
    assert 0 == start["at"] <= note["at"] <= run["at"] <= end["at"]


def test_every_verb_is_recorded_under_its_own_name(session):
    for name in [*TOOLS, "server__tool", "end"]:
        session.call(name)
    assert kinds(session.vm) == [" ".join(["start", *TOOLS, "server__tool", "unknown_tool"])]


def test_a_new_worker_goes_on_in_the_same_file_after_a_torn_line_and_a_compaction(session):
    session.call("plan", tasks=["a"])
    reply = session.ask("task", "Next.", number=1, status="completed")
    session.hint("a-call")
    with paths(session.vm)[0].open("a") as file:
        file.write('{"kind":"ta')
    session.vm.restart()
    session.segment += 1
    session.log(Checkpoint(format=1, state={}))
    session.answer(reply)
    session.hint("a-call")
    assert kinds(session.vm) == ["start plan note task"]


def test_a_childs_calls_are_in_its_parents_file(session):
    reply, child = session.ask("delegate", "Over to you.", task="t"), Session(session.vm, "child")
    child.log(User(content="t"))
    child.call("plan", tasks=[])
    child.end("Planned.")
    session.answer(reply, session="child")
    (records,) = files(session.vm)
    assert [f"{record['by']} {record['kind']}" for record in records[1:]] == [
        "s1 note",
        "child plan",
        "child note",
        "s1 delegate",
    ]


def test_each_machine_has_a_file_and_the_call_that_it_took_with_it_is_in_that_file_only(session):
    vm, reply = session.vm, session.ask("run", command="sleep 600")
    epoch = vm.prepared("run", command="").epoch
    session.log(Dispatch(reply=reply, index=0, epoch=epoch, backend="host"))
    vm.ask(StopMachine(session.name, epoch))
    paths(vm)
    session.answer(reply)
    session.call("read_file", "Let me check.", path="a")
    assert kinds(vm) == ["start run end", "start note read_file"] and files(vm)[0][1]["result"] == "unknown"


def test_talk_before_the_first_call_and_history_from_elsewhere_are_left_out(session):
    session.log(Result(reply=session.log(Reply(calls=[Call("id", "run", "{}")])), index=0, status="ok", text=""))
    session.end("Just talk.")
    session.log(User(content="now work"))
    session.call("plan", tasks=[])
    assert kinds(session.vm) == ["start plan"] and files(session.vm)[0][0]["task"] == "now work"


def test_a_broken_file_is_noted_once_and_caught_up_when_it_can_be(session, caplog):
    session.call("plan", tasks=[])
    shutil.rmtree(folder := paths(session.vm)[0].parent)
    folder.write_text("not a folder")
    for _ in range(3):
        session.call("run", command="true")
        assert session.vm.run("echo fine").text == "fine\n"
    session.vm.loop.run_until_complete(session.vm.service.recorder.flush())
    assert sum(record.levelno == logging.WARNING for record in caplog.records) == 1
    folder.unlink()
    session.end("Done.")
    assert kinds(session.vm) == ["start plan run run run note"]


def test_a_deleted_session_leaves_no_activity(session):
    session.call("plan", tasks=[])
    assert paths(session.vm)
    session.vm.ask(Retire(session.vm.owner))
    assert not paths(session.vm)
