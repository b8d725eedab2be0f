"""`sessions diff`, `undo` and `move`, on a real stack."""

import os
import signal

from perdure.protocol.client import Perdure
from tests.rig import text_of, wait_for
from tests.rig.acting import act, script, sh, until_there_is
from tests.rig.stack import API_KEY


def told(model):
    return [text_of(message) for message in model.requests[-1]["messages"]]


def test_each_undo_takes_back_one_more_turn_and_the_model_is_told(stack, model):
    (file := stack.workspace / "a").write_text("0\n")
    act(stack, model, sh("echo 1 > a"))
    act(stack, model, ("write_file", {"path": "a", "content": "2\n"}), ("write_file", {"path": "b", "content": ""}))
    act(stack, model, ("read_file", {"path": "a"}))
    assert [one["turn"] for one in stack.records(kind="snapshot")] == [1, 1, 2, 2, 2, 2]
    assert "-0\n+2\n" in stack.cli("sessions", "diff", "a").stdout
    assert stack.json("sessions", "diff", "a", "--turn", 1)["files"] == [{"path": "a", "change": "changed"}]
    assert stack.cli("sessions", "undo", "a").stdout == "Undid turn 2.\nPut back: a\nRemoved: b\n"
    assert file.read_text() == "1\n"
    assert "-0\n+1\n" in stack.cli("sessions", "diff", "a").stdout
    assert stack.json("sessions", "undo", "a")["turn"] == 1 and file.read_text() == "0\n"
    assert "no changes" in stack.cli("sessions", "undo", "a", code=1).stderr
    assert "has no turn 9" in stack.cli("sessions", "diff", "a", "--turn", 9, code=1).stderr
    (stale,) = act(stack, model, ("write_file", {"path": "a", "content": "3\n"}))
    assert "not overwritten" in stale and sum("the user undid" in text for text in told(model)) == 2
    stack.cli("sessions", "verify")


def test_a_redo_brings_back_what_the_last_undo_took(stack, model):
    (file := stack.workspace / "a").write_text("0\n")
    act(stack, model, sh("echo 1 > a"))
    act(stack, model, sh("echo 2 > a; touch b"))
    assert "No turn has been undone" in stack.cli("sessions", "redo", "a", code=1).stderr
    assert [stack.json("sessions", verb, "a")["turn"] for verb in ("undo", "undo", "redo")] == [2, 1, 1]
    assert stack.cli("sessions", "redo", "a").stdout == "Redid turn 2.\nPut back: a, b\n" and file.read_text() == "2\n"
    assert "-0\n+2\n" in stack.cli("sessions", "diff", "a").stdout
    stack.run("go")
    assert "brought back" in told(model)[-3]


def test_a_turn_of_which_nothing_could_be_taken_back_can_be_undone_later(stack, model):
    for line in "12":
        act(stack, model, sh(f"echo {line} >> a"))
    assert stack.cli("sessions", "undo", "a", "--turn", 1).stdout.startswith("Nothing of turn 1 could be taken back.")
    assert [stack.json("sessions", "undo", "a")["turn"] for _ in range(2)] == [2, 1] and not os.listdir(stack.workspace)


def test_what_a_job_of_an_earlier_turn_writes_belongs_to_the_turn_that_waits_for_it(stack, model):
    act(stack, model, sh(f"{until_there_is('../go')}; touch built", background=True))
    script(model, ("wait", {"job": 1}))
    turn = stack.start("go")
    wait_for(lambda: stack.state().parked)
    (stack.root / "go").touch()
    stack.result(turn)
    assert stack.json("sessions", "undo", "a")["removed"] == ["built"]


def test_during_a_turn_the_diff_is_of_what_it_has_done_so_far_and_an_undo_is_refused(stack, model):
    script(model, sh(f"echo {API_KEY[:4]}''{API_KEY[4:]} > a; {until_there_is('go')}"))
    turn = stack.start("go")
    wait_for(lambda: (file := stack.workspace / "a").exists() and file.read_text())
    assert "+[secret masked by Perdure]" in stack.cli("sessions", "diff", "a").stdout
    assert "in the middle of turn 1" in stack.cli("sessions", "undo", "a", code=1).stderr
    stack.cli("cancel", "a")
    stack.finish(turn, 1)
    assert stack.json("sessions", "undo", "a")["removed"] == ["a"]


def test_what_the_user_edits_while_the_model_thinks_or_the_turn_waits_is_not_the_turns(stack, model):
    def meanwhile(seen):
        (stack.workspace / "also").touch()
        return [sh("touch c"), ("wait", {"seconds": 600})]

    script(model, sh("touch a"), meanwhile, sh("touch b"))
    turn = stack.start("go")
    wait_for(lambda: stack.home.session("a").exists() and stack.state().parked)
    (stack.workspace / "mine").touch()
    stack.cli("wake", "a")
    stack.result(turn)
    stack.cli("sessions", "undo", "a")
    assert sorted(os.listdir(stack.workspace)) == ["also", "mine"]


def test_an_undo_finishes_by_itself_when_its_client_and_the_workers_are_killed(stack, model):
    act(stack, model, sh("touch a"))
    stack.kill("vm", sign=signal.SIGSTOP)
    client = stack.spawn("sessions", "undo", "a")
    wait_for(lambda: stack.state().undo)
    client.kill()
    assert "is undoing a turn" in stack.cli("run", "-s", "a", "now", code=1).stderr
    stack.kill("loop", "vm")
    (undone,) = wait_for(lambda: stack.records(kind="undone"))
    assert undone["removed"] == ["a"] and not os.listdir(stack.workspace)
    wait_for(lambda: not os.listdir(stack.home.open_turns))


def test_an_undo_with_the_same_key_undoes_nothing_more(stack, model):
    act(stack, model, sh("touch a"))
    act(stack, model, sh("touch b"))
    with Perdure(environ=stack.env) as perdure:
        session = perdure.session("a", create=False)
        assert session.undo(key="k") == session.undo(key="k") and os.listdir(stack.workspace) == ["a"]


def test_a_turn_goes_on_without_snapshots_and_an_undo_does_not_pass_it_over(stack, model):
    act(stack, model, sh("touch a"))
    for number in range(70):
        with open(stack.workspace / f"sparse{number}", "w") as file:
            file.truncate(8 * 2**20)
    script(model, sh("touch b"))
    assert "cannot be shown or undone. The workspace has more than 512 MiB" in stack.cli("run", "-s", "a", "go").stderr
    assert "Turn 2 cannot be undone" in stack.cli("sessions", "undo", "a", code=1).stderr
    assert stack.json("sessions", "undo", "a", "--turn", 1)["removed"] == ["a"] and (stack.workspace / "b").exists()


def test_a_session_whose_folder_has_moved_is_told_how_to_follow_it(stack, model):
    act(stack, model, sh("echo here > notes"))
    stack.workspace = stack.workspace.rename(stack.root / "moved")
    assert "`perdure sessions move a FOLDER`" in stack.cli("run", "-s", "a", "go").stderr
    assert "`perdure sessions move a FOLDER`" in stack.cli("sessions", "undo", "a", code=1).stderr
    stack.cli("sessions", "move", "a", "nowhere", code=2)
    stack.cli("sessions", "move", "a")
    assert act(stack, model, sh("cat notes; pwd"))[0].startswith(f"here\n{stack.workspace}\n")
    assert any(f"The workspace is {stack.workspace}." in text for text in told(model))
    assert "session a" in stack.cli("chat", "--continue").stderr
    assert stack.json("sessions", "undo", "a")["removed"] == ["notes"]
