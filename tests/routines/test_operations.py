"""Routines from the operator's side: the commands, the stack that stays, backups, the doctor and pruning."""

import json
from contextlib import closing

import pytest

from perdure.protocol.store import codec
from tests.cli.terminal.terminal import Terminal
from tests.rig import Stack, calls, fails, wait_for
from tests.rig.clock import settable_clock

DAY = 86400


def test_add_writes_a_commented_file_with_the_zone_and_tells_the_next_slots(stack):
    stack.env["TZ"] = "America/New_York"
    added = stack.cli("routine", "add", "night", "--cron", "30 2 * * 6", "Update the dependencies.")
    first, *slots = added.stdout.splitlines()
    assert "02:30" in first and "America/New_York" in first and "perdure service install" in added.stderr
    assert len(slots) == 3 and all(slot.startswith("  Saturday") and "at 02:30 E" in slot for slot in slots)
    text = (stack.home.routines / "night.toml").read_text()
    assert text.startswith("# ") and 'tz = "America/New_York"' in text and "# max_usd = " in text
    stack.env["TZ"] = "Asia/Tokyo"
    assert stack.json("routine", "next", "night", "--from", "2027-03-08T00:00:00Z", "-n", "2") == [
        "2027-03-13T02:30:00-05:00",
        "2027-03-20T02:30:00-04:00",
    ]
    assert "already a routine" in stack.cli("routine", "add", "night", "--every", "1h", "Go.", code=1).stderr
    assert "Did you mean 'night'?" in stack.cli("routine", "pause", "nigth", code=1).stderr
    assert (stack.home.routines / "night.toml").read_text() == text


def test_a_file_that_names_no_zone_keeps_the_one_in_which_it_was_first_read(routines, stack):
    stack.env["TZ"] = "Asia/Tokyo"
    routines.write("job", f'prompt = "Go."\ncron = "@daily"\nworkspace = "{stack.workspace}"')
    stack.cli("routine", "resume", "job")
    stack.cli("down")
    stack.env["TZ"] = "Europe/Berlin"
    stack.cli("routine", "resume", "job")
    assert stack.json("routine", "next", "job")[0].endswith("T00:00:00+09:00")


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["a"], 2, "exactly one of"),
        (["a", "--every", "1h", "--webhook"], 2, "exactly one of"),
        (["a", "--every", "1h", "--event", "push"], 2, "for --webhook"),
        (["a", "--cron", "30", "2", "README.md"], 2, "quotes"),
        (["../a", "--every", "1h"], 1, "not a valid name"),
        (["a", "--cron", ""], 1, "cron is empty"),
        (["a", "--cron", "0 0 31 4 *"], 1, "never fires"),
        (["a", "--at", "2020-01-01 10:00"], 1, "has passed"),
        (["a", "--every", "1h", "--workspace", "gone"], 1, "not a folder"),
        (["a", "--webhook", "--secret-file", "gone"], 1, "No such file"),
    ],
)
def test_a_wrong_routine_is_refused_before_anything_is_made(stack, arguments, code, words):
    assert words in stack.cli("routine", "add", *arguments, "Go.", code=code).stderr
    assert not stack.home.root.exists()


def test_a_stack_that_was_started_on_demand_stays_while_a_routine_is_due(stack):
    stack.set(supervisor_idle_s=0.3)
    stack.cli("routine", "add", "job", "--at", "in 3s", "Go.")
    wait_for(lambda: stack.status() is None, "the stack to leave")
    assert [run["outcome"] for run in stack.json("routine", "runs", "job")] == ["done"]


def test_a_restored_routine_is_paused_and_keeps_its_history_and_secret(routines, stack, model):
    routines.add("hook", webhook=True, parallel=1)
    routines.add(every="1s")
    wait_for(lambda: "done" in routines.outcomes())
    model.script(calls("wait", {"seconds": DAY}))
    routines.run("hook")
    routines.run("hook")
    stack.cli("backup", archive := stack.root / "home.tar.gz")
    stack.cli("down")
    with closing(Stack(model.url)) as copy:
        assert "hook, job" in copy.cli("restore", archive).stderr
        assert [info["state"] for info in copy.json("routine", "list")] == ["paused"] * 2
        copy.cli("up")
        wait_for(lambda: [run["outcome"] for run in copy.json("routine", "runs", "hook")] == ["cancelled", "skipped"])
        before = copy.json("routine", "runs", "job")
        assert before[0]["outcome"] == "done" and "job is paused" in copy.cli("status").stdout
        assert copy.cli("routine", "show", "hook", "--secret").stdout.strip() == routines.secret("hook")
        copy.cli("routine", "resume", "job")
        copy.cli("restart")
        wait_for(lambda: any(run["session"] for run in copy.json("routine", "runs", "job")[len(before) :]))


def test_the_doctor_names_each_routine_that_could_not_run(routines, stack):
    def findings():
        child = stack.spawn("doctor", "--json")
        found = json.loads(child.communicate()[0])["checks"]
        return [(one["status"], one["message"]) for one in found if one["check"] == "routines"]

    routines.add()
    assert findings() == [("ok", "Routines read: 1, of which 1 will run.")]
    stack.cli("down")
    routines.write("lost", 'prompt = "Go."\nwebhook = true\nworkspace = "/gone"\nmodel = "big"')
    routines.write("my job", "")
    with open(stack.home.routine_logs / "job" / "0.jsonl", "ab") as log:
        log.write(b"rubbish\n")
    told = " ".join(message for _, message in findings())
    for words in ("/gone of lost is gone", "[models.big]", "HTTP is off", "my job.toml", "damaged", "stack is down"):
        assert words in told
    assert routines.run_now().outcome == "done"


def test_old_runs_are_pruned_but_not_the_newest_nor_a_session_that_was_continued(routines, stack):
    set_clock = settable_clock(stack)
    stack.configure("[routines]\nkeep_days = 7")
    routines.add(every="1y")
    routines.add("beat", every="1y", session="beat")
    routines.add("gone", every="1y")
    _, continued, newest = (routines.run_now() for _ in range(3))
    routines.run_now("beat")
    routines.run_now("beat")
    routines.run_now("gone")
    routines.remove("gone")
    stack.run("Why?", session=continued.session)
    set_clock(8 * DAY)
    wait_for(lambda: not (stack.home.routine_logs / "gone").exists())
    assert routines.runs("job") == [newest] and len(routines.runs("beat")) == 1
    assert {one["id"] for one in stack.json("sessions", "list")} == {continued.session, newest.session, "beat"}


def test_a_log_of_a_newer_format_is_left_alone(routines, stack):
    routines.add()
    stack.cli("down")
    (log := stack.home.routine_logs / "job" / "1.jsonl").write_bytes(newer := codec.seal(b'{"format":99}'))
    stack.cli("up")
    assert "Upgrade Perdure" in routines.show("job").reason
    wait_for(lambda: "job is broken" in stack.cli("status").stdout)
    assert log.read_bytes() == newer


def test_in_a_narrow_terminal_a_runs_session_and_reason_stand_whole_below_it(routines, stack, model):
    model.script(fails(400, "The server has no model of that name, and will not have one before next week."))
    routines.add("dependencies")
    session = routines.run_now("dependencies").session
    with Terminal(stack, "routine", "runs", columns=80) as terminal:
        shown = terminal.finish()
    assert f"\n    {session}  [by hand]" in shown and "before next week." in " ".join(shown.split())


def test_add_warns_of_a_limit_in_dollars_that_cannot_be_kept(stack):
    assert "model.input_usd" in stack.cli("routine", "add", "job", "--every", "1h", "--max-usd", "1", "Go.").stderr
    assert stack.home.routines.stat().st_mode & 0o777 == 0o700


def test_a_pause_outlasts_its_file_being_away(routines, stack):
    routines.add()
    routines.pause("job")
    away = (stack.home.routines / "job.toml").rename(stack.root / "job.toml")
    wait_for(lambda: b'"removed"' in (stack.home.routine_logs / "job" / "0.jsonl").read_bytes())
    away.rename(stack.home.routines / "job.toml")
    routines.run_now()
    assert routines.show("job").state == "paused"
