"""What a release stored opens whole and goes on. The fixtures were written by that release, and are never edited."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from perdure.protocol.messages import loop as m
from perdure.protocol.paths import Home
from perdure.protocol.session import records as r
from perdure.protocol.session.checkpoint import checkpoint_of, fold_log, stored_state
from perdure.protocol.session.fold import fold
from perdure.protocol.session.history import Exchange, History
from perdure.protocol.session.state import VERSION, State
from perdure.protocol.store import codec
from perdure.protocol.store.reader import Log
from perdure.protocol.store.verify import verify
from perdure.protocol.views.transcript import transcript
from tests.rig import Talk, calls, says, text_of, wait_for

FIXTURE = Path(__file__).with_name("format-1")
MID_TURN = Path(__file__).with_name("format-1-mid-turn")  # killed just after a summary that followed twelve calls


def files(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.jsonl")}


def edit_checkpoint(path, change):
    first, rest = path.read_bytes().split(b"\n", 1)
    (checkpoint,) = codec.scan(first).entries
    path.write_bytes(codec.encode(change(checkpoint)) + rest)


@pytest.fixture
def home(tmp_path):
    shutil.copytree(MID_TURN, Home(tmp_path).session("a"))
    return Home(tmp_path)


def test_a_session_written_in_format_1_opens_whole_and_goes_on(stack, model):
    shutil.copytree(FIXTURE, stack.home.session("a"))
    log = Log(stack.home, "a")
    assert {type(entry) for entry in log.entries()} >= {r.Checkpoint, r.Rewind, r.Summary, r.Partial, r.Answer, r.Steer}
    assert not verify(stack.home, "a")
    state, expected = log.state(), json.loads(FIXTURE.with_suffix(".json").read_text())
    assert [[one.role, one.content] for one in transcript(log.entries())] == expected["messages"]
    assert (state.revision("a"), msgspec.to_builtins(state.usage)) == (expected["revision"], expected["usage"])
    assert Talk(stack).turn().end.turn == expected["turns"] + 1
    assert "The gist." in text_of(model.requests[0]["messages"][1]) and b"data:image/png" in model.bodies[0]


def test_the_images_of_prompts_in_a_checkpoint_of_the_first_release_are_shown_and_aged():
    prompts = [r.User(seq=n, turn=n, content="", images=[r.Image("0" * 64, "image/png")]) for n in range(1, 10)]
    for count, shown in ((2, [1, 2]), (9, [7, 8, 9])):
        state = State(history=History(exchanges=[Exchange(prompt, 1508) for prompt in prompts[:count]]))
        assert stored_state(replace(checkpoint_of(state), version=0)).history.pictured == shown


def test_an_old_session_goes_on_in_a_new_segment_and_only_when_something_is_added(stack):
    folder = shutil.copytree(FIXTURE, stack.home.session("a"))
    talk = Talk(stack)
    assert files(folder) == files(FIXTURE)
    talk.turn()
    talk.turn()
    now = files(folder)
    first = json.loads(now.pop("3.jsonl").partition(b"\n")[0])
    assert now == files(FIXTURE)
    assert (first["kind"], first["format"], first["version"]) == ("checkpoint", r.FORMAT, VERSION)
    talk.ask(m.ForkSession("a", "key", "b"))
    assert stack.records("b")[0]["format"] == r.FORMAT
    assert not verify(stack.home, "a")


def test_a_turn_with_an_old_checkpoint_after_its_calls_resumes_and_runs_none_again(stack, model):
    folder = shutil.copytree(MID_TURN, stack.home.session("a"))
    stack.home.open_turns.mkdir()
    (stack.home.open_turns / "a").touch()
    model.script(calls("run", {"command": "echo new"}, id="new"), says("Done."))
    stack.cli("up")
    wait_for(lambda: stack.state().turn.end)
    assert (stack.state().turn.end.outcome, stack.state().turn.calls) == ("done", {"run": 13})
    assert len(stack.records(kind="dispatch")) == len(stack.records(kind="result")) == 13
    assert "The gist." in text_of(model.requests[0]["messages"][1]) and "round 6" in model.last_text(0)
    assert files(folder).items() > files(MID_TURN).items()
    assert not verify(stack.home, "a")


@pytest.mark.parametrize("version", [0, VERSION + 1])
def test_a_checkpoint_of_another_version_is_not_believed(home, version):
    log = Log(home, "a")
    expected = fold(log.entries())
    edit_checkpoint(log.path(1), lambda old: replace(old, version=version, state=old.state | {"title": "wrong"}))
    assert log.state() == fold_log(log.entries()) == expected
    assert not verify(home, "a")


@pytest.mark.parametrize(
    "harm",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(path.read_bytes().replace(b"Count", b"Mount")),
        lambda path: path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-2])),
    ],
    ids=["missing", "damaged", "cut short"],
)
def test_an_old_checkpoint_is_used_where_the_segment_before_it_is_not_whole(home, harm):
    expected = replace(Log(home, "a").state(), epoch="", backend=None)  # which that release did not keep
    harm(home.session("a") / "0.jsonl")
    log = Log(home, "a")
    assert log.state() == fold_log(log.entries()) == expected
    assert verify(home, "a")
