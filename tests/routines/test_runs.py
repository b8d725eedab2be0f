"""Runs on a real stack: what they are told, what limits them, and their receipt."""

import os
import shutil
import time

import pytest

from perdure.protocol.errors import PerdureError
from perdure.protocol.messages.machines import Notes, VisitMachine
from tests.rig import Hold, calls, fails, says, wait_for
from tests.rig.clock import settable_clock
from tests.rig.stack import PROGRAM

HOUR = 3600


def test_three_routines_that_are_due_together_each_run_once_through_kills(routines, stack):
    set_clock = settable_clock(stack)
    at = time.strftime("%FT%TZ", time.gmtime(time.time() + HOUR))
    for name in "abc":
        routines.add(name, at=at)
    set_clock(HOUR)
    wait_for(lambda: routines.runs("a"))
    stack.kill("all")
    stack.cli("up")
    for name in "abc":
        (run,) = routines.settled(name)
        assert (run.slot, run.outcome, stack.state(run.session).turns) == (at, "done", 1)
        assert routines.show(name).state == "finished"
    assert len(stack.json("sessions", "list")) == 3


def test_a_run_is_told_its_slot_and_how_the_last_one_ended(routines, stack, model):
    set_clock = settable_clock(stack)
    model.script(says("Two tests fail."), says("**Nothing to report.**"))
    info = routines.add(every="1h", tz="Asia/Tokyo")
    set_clock(HOUR)
    assert routines.settled()[0].report == "Two tests fail."
    assert model.last_text().startswith("Check the build.\n\n") and "It is the first run." in model.last_text()
    assert time.strftime("%H:%M", time.gmtime(info.due + 9 * HOUR)) in model.last_text()
    set_clock(3.5 * HOUR)
    _, missed, last = routines.settled(count=3)
    assert (missed.outcome, missed.session, last.outcome, last.quiet) == ("missed", None, "done", True)
    assert 'was done: "Two tests fail."' in model.last_text() and " late." in model.last_text()
    assert stack.records(last.session, "user")[0]["origin"]["trigger"] == "schedule"


def test_a_heartbeat_goes_on_in_its_session_and_queues_behind_a_persons_turn(routines, stack, model):
    stack.configure(f'[models.small]\nprovider = "openai"\nbase_url = "{model.url}"\nname = "small"\nprobe = false')
    model.script(says(hold := Hold(), "Hello."), says("ok"))
    person = stack.start("Hello?", session="beat")
    hold.wait_until_reached()
    routines.add(session="beat", model="small")
    assert routines.run("job").session == "beat" and len(stack.state("beat").inbox) == 1
    hold.release()
    stack.finish(person)
    assert routines.settled()[0].turn == 2
    stack.run("And now?", session="beat")
    assert [request["model"] for request in model.requests] == ["scripted", "small", "scripted"]
    assert "Hello?" in str(model.requests[1])


def test_a_run_whose_queued_prompt_is_withdrawn_is_cancelled(routines, stack, model):
    model.script(calls("wait", {"seconds": HOUR}))
    stack.cli("run", "--detach", "-s", "beat", "Wait.")
    routines.add(session="beat")
    routines.run("job")
    stack.cli("queue", "withdraw", "beat", "--all")
    assert [(run.outcome, run.reason) for run in routines.settled()] == [("cancelled", "It was taken back.")]


def test_a_routine_that_is_removed_ends_its_run_and_starts_no_other(routines, stack, model):
    model.script(says(hold := Hold(), "done"))
    routines.add(every="1s")
    hold.wait_until_reached()
    wait_for(lambda: "skipped" in routines.outcomes())
    with pytest.raises(PerdureError, match="still open"):
        routines.run("job")
    assert "perdure cancel" in stack.cli("routine", "remove", "job").stderr
    hold.release()
    before = routines.settled()
    routines.add("other", every="1s")
    routines.settled("other", count=2)
    assert routines.runs("job") == before and before[0].outcome == "done"
    assert [info.name for info in routines.list()] == ["other"]


def test_files_are_read_as_they_come_and_change_and_a_broken_one_stops_no_other(routines, stack, model):
    stack.cli("up")
    text = f'prompt = "First."\nevery = "1s"\nworkspace = "{stack.workspace}"\n'
    routines.write("bad", text + "evry = 2")
    routines.write("job", text)
    wait_for(lambda: "done" in routines.outcomes())
    (stack.home.routines / "job.toml").write_text(text.replace("First", "Second"))
    wait_for(lambda: model.last_text().startswith("Second."))
    assert "evry (line 4)" in stack.cli("routine", "list").stderr and routines.runs("bad") == []
    assert "bad is broken" in stack.cli("status").stdout
    assert stack.process_log().count("routine bad does not run") == 1
    routines.write("bad", text)
    wait_for(lambda: "done" in routines.outcomes("bad"))


def test_five_runs_that_find_no_workspace_pause_it_and_say_so_once(routines, stack, model):
    (folder := stack.root / "project").mkdir()
    routines.add(workspace=folder)
    folder.rmdir()
    for _ in range(5):
        assert str(folder) in stack.cli("routine", "run", "job", code=1).stderr
    info = wait_for(lambda: (found := routines.show("job")).state == "paused" and found)
    assert "5 times in a row" in info.reason and info.needs_attention and info.next is None
    assert [(run.outcome, run.session) for run in routines.runs("job")] == [("failed", None)] * 5
    wait_for(lambda: stack.process_log().count("job: paused after") == 1)
    assert not model.requests and stack.json("sessions", "list") == []
    folder.mkdir()
    assert routines.resume("job").failures == 0 and routines.run_now().outcome == "done"


def test_a_named_session_whose_workspace_is_gone_is_not_prompted(routines, stack, model):
    (folder := stack.root / "project").mkdir()
    routines.add(workspace=folder, session="beat")
    routines.run_now()
    folder.rmdir()
    assert str(folder) in routines.run_now().reason and len(model.requests) == 1


def test_one_budget_covers_a_run_and_its_helpers_and_each_run_has_its_own(routines, stack, model):
    def respond(request):
        is_helper = "delegated one task" in request["messages"][0]["content"]
        name, arguments = (
            ("plan", {"tasks": [str(len(model.requests))]}) if is_helper else ("delegate", {"task": "Go."})
        )
        return calls(name, arguments, id=f"call_{len(model.requests)}", usage=(4000, 0, 4000))

    model.respond = respond
    routines.add(session="beat", max_tokens=21_000)
    for _ in range(2):
        run = routines.run_now()
        assert (run.outcome, run.usage.input_tokens) == ("failed", 20_000) and "of its 21000 tokens" in run.reason
    assert routines.show("job").today.usage.input_tokens == 40_000 == 4000 * len(model.requests)


def test_a_days_limit_stops_a_routine_and_its_owner_hears_once(routines, stack, model):
    set_clock = settable_clock(stack)
    set_clock(noon := (43200 - time.time()) % 86400)
    routines.add(every="1s", day_runs=1)
    wait_for(lambda: sum("day_runs is 1" in run.reason for run in routines.runs("job")) >= 2)
    assert stack.json("routine", "show", "job")["next"].endswith("T00:00:00Z")
    assert routines.show("job").state == "capped" and len(model.requests) == 1
    assert "day_runs is 1" in stack.cli("routine", "resume", "job").stderr
    assert "day_runs" in stack.cli("routine", "run", "job", code=1).stderr
    assert stack.process_log().count("job: no more runs today") == 1
    set_clock(noon + 86400)
    wait_for(lambda: len(model.requests) == 2)
    routines.write("job", f'prompt = "Go."\nevery = "1h"\nworkspace = "{stack.workspace}"')
    assert stack.json("routine", "show", "job")["state"] == "active"


@pytest.mark.parametrize(
    ("answer", "options", "reason"),
    [
        (says("All done."), {"until": "false"}, "failed 3 times"),
        (fails(400, "No such model."), {}, "No such model."),
        (calls("run", {"command": "true"}), {}, "the same calls"),
    ],
)
def test_a_run_that_does_not_succeed_has_its_reason(routines, model, answer, options, reason):
    model.script(answer)
    routines.add(**options)
    run = routines.run_now()
    assert run.outcome == "failed" and reason in run.reason and run.session


def test_the_receipt_says_what_waits_what_it_cost_and_what_it_changed(routines, stack, model):
    stack.set(tools_approval="ask", model_input_usd=1000, model_output_usd=0)
    model.script(calls("run", {"command": "echo new > notes.txt"}), says("Wrote \x1b[31mthe notes."))
    stack.cli("routine", "add", "job", "--cron", "@daily", "Write notes.")
    session = stack.cli("routine", "run", "job").stdout.strip()
    wait_for(lambda: routines.runs("job")[0].waiting)
    stack.cli("down")
    shown = stack.cli("routine", "show", "job")
    assert "1 run, 15 tokens, cost $0.0100" in shown.stdout
    assert f"perdure answer {session} allow" in shown.stdout and "The stack is down" in shown.stderr
    assert stack.json("routine", "runs")[0]["question"]["about"]["name"] == "run"
    stack.cli("answer", session, "allow")
    assert routines.settled()[0].changed == ["notes.txt"]
    (row,) = stack.cli("routine", "runs").stdout.splitlines()[1:]
    assert row.split()[5:9] == ["30", "$0.0200", "1", session] and row.endswith(r"Wrote \x1b[31mthe notes.")
    assert f"perdure sessions diff {session}" in stack.cli("routine", "show", "job").stdout


def test_an_unknown_cost_is_not_shown_as_nothing(routines, stack):
    routines.add()
    assert routines.run_now().usage.cost_usd is None
    assert "unknown" in stack.cli("routine", "runs", "job").stdout


def test_a_run_keeps_the_terminals_path_and_the_routines_own_rules(routines, stack, model):
    stack.cli("up")
    stack.env["PATH"] += ":/toolchain/bin"
    model.script(calls("run", {"command": "echo $PATH"}), calls("run", {"command": "rm x"}, id="2"), says("ok"))
    routines.add(deny=["run rm *"])
    path, removal = stack.records(routines.run_now().session, "result")
    assert "/toolchain/bin" in path["text"] and removal["status"] == "denied"


def test_a_command_of_the_agents_cannot_add_a_routine(routines, stack, model):
    command = f"PERDURE_HOME={stack.home.root} {PROGRAM} routine add more --every 1h Go."
    model.script(calls("run", {"command": command}), says("ok"))
    routines.add()
    routines.run_now()
    assert "may not make or start a routine" in model.last_text() and len(routines.list()) == 1


def test_a_run_whose_session_is_removed_by_hand_does_not_begin_again(routines, stack, model):
    model.script(calls("wait", {"seconds": HOUR}))
    routines.add()
    session = routines.run("job").session
    wait_for((stack.home.open_turns / f"{session}.parked").exists)
    stack.cli("down")
    shutil.rmtree(stack.home.session(session))
    stack.cli("up")
    assert [run.outcome for run in routines.settled()] == ["cancelled"] and len(model.requests) == 1


def test_a_file_is_found_although_its_folder_keeps_its_time(routines, stack):
    routines.add("first", every="1s")
    wait_for(lambda: len(routines.runs("first")) >= 4)  # by then the loop has seen the folder at rest
    before = stack.home.routines.stat()
    routines.write("job", f'prompt = "Go."\nevery = "1s"\nworkspace = "{stack.workspace}"')
    os.utime(stack.home.routines, ns=(before.st_atime_ns, before.st_mtime_ns))  # as an unpacked archive leaves it
    wait_for(lambda: "done" in routines.outcomes())


def test_a_run_by_hand_with_a_key_starts_once(routines, model):
    routines.add()
    routines.pause("job")
    first = routines.run("job", key="k")
    routines.settled()
    assert routines.run("job", key="k").session == first.session and len(model.requests) == 1


@pytest.mark.parametrize(("session", "state"), [(None, "stopped"), ("beat", "running")])
def test_a_run_in_a_session_of_its_own_leaves_no_job_or_machine_running(routines, stack, model, session, state):
    model.script(calls("run", {"command": "sleep 600", "background": True}), says("ok"))
    routines.add(session=session)
    assert [job["state"] for job in stack.json("job", "list", routines.run_now().session)] == [state]
    wait_for(lambda: len(stack.json("status")["machines"]) == (state == "running"))


def test_the_run_that_waits_is_not_hidden_by_the_slots_that_it_kept_from_running(routines, stack, model):
    set_clock = settable_clock(stack)
    stack.set(tools_approval="ask")
    model.script(calls("run", {"command": "ls"}))
    routines.add(every="10m")
    session = routines.run("job").session
    wait_for(lambda: routines.runs("job")[0].waiting)
    set_clock(10 * HOUR)
    wait_for(lambda: "skipped" in routines.outcomes())
    shown = stack.cli("routine", "runs", "job")
    assert len(shown.stdout.splitlines()) == 4 and f"perdure answer {session} allow" in shown.stderr


def test_a_run_that_reaches_its_own_limit_does_not_use_up_the_day(routines, stack, model):
    stack.set(model_input_usd=1, model_output_usd=1)
    model.script(calls("plan", {"tasks": []}, usage=(20_000, 0, 20_000)), says("ok"))
    routines.add(max_tokens=21_000, day_usd=50)
    assert [routines.run_now().outcome for _ in range(2)] == ["failed", "done"]


def test_a_run_that_finds_too_little_of_the_day_left_caps_the_routine(routines, model):
    model.script(says("ok", usage=(9_900, 0, 9_900)))
    routines.add(day_tokens=10_000)
    assert [routines.run_now().outcome for _ in range(2)] == ["done", "failed"]
    with pytest.raises(PerdureError, match="day_tokens is 10000"):
        routines.run("job")


def test_a_machine_in_which_a_person_has_a_shell_outlasts_its_run(routines, stack, model):
    model.script(
        calls("run", {"command": "true"}), says(hold := Hold(), "ok"), calls("run", {"command": "true"}), says("ok")
    )
    routines.add()
    visited = routines.run("job").session
    hold.wait_until_reached()
    routines.perdure.request(VisitMachine(visited), Notes, "vm")
    hold.release()
    routines.settled()
    routines.run_now()
    wait_for(lambda: [one["session"] for one in stack.json("status")["machines"]] == [visited])
