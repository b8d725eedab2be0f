import json
import time
from datetime import UTC, datetime

import msgspec
import pytest
from click.testing import CliRunner

from perdure.cli.root import perdure
from perdure.cli.times import moment
from perdure.protocol.paths import Home
from perdure.protocol.store import process_log
from perdure.protocol.store.process_log import Line
from tests.rig import Hold, calls, fails, says, wait_for

from .terminal import HOSTILE, obeyed

NOW = datetime(2025, 3, 9, 15, 0, tzinfo=UTC).timestamp()
HOUR = 3600


@pytest.fixture
def two_hours_east(monkeypatch):
    with monkeypatch.context() as environment:
        environment.setenv("TZ", "EAST-2")
        time.tzset()
        yield
    time.tzset()


@pytest.fixture
def logs(tmp_path):
    home, now = Home(tmp_path), time.time()
    home.create()
    old = [Line(now - 2 * HOUR, "loop", 1, "info", "old", "a", 1), Line(now - HOUR, "vm", 2, "warning", "odd", "b")]
    new = [Line(now - 60, "loop", 1, "critical", "last", "a", 2), Line(now, "supervisor", 3, "error", "loop died")]
    for age, lines in enumerate([new, old]):
        process_log.path(home, age).write_bytes(msgspec.json.Encoder().encode_lines(lines))

    def invoke(*args, code=0, **options):
        result = CliRunner().invoke(perdure, ["logs", *args], env={"PERDURE_HOME": str(tmp_path)}, **options)
        assert result.exit_code == code, result.output
        return result

    invoke.home = home
    return invoke


@pytest.mark.parametrize(
    ("spellings", "ago_s"),
    [
        (["90m", "1h30m", "1h 30min", "1.5h", "-90min", "90 minutes ago", " 90 Minutes  Ago", "5400s"], 1.5 * HOUR),
        (["15:30", "2025-03-09 15:30", "2025/3/9 15:30:00", "Sun 2025-03-09 15:30:00", "today 15:30"], 1.5 * HOUR),
        (["2025-03-09T13:30:00Z", "2025-03-09T13:30:00.000000000Z", "2025-03-09 13:30 UTC"], 1.5 * HOUR),
        (["2025-03-09T08:30:00-05:00", "2025-03-09T19:00+0530", "@1741527000", "1741527000.0"], 1.5 * HOUR),
        (["an hour ago", "1H", "2025-03-09T16"], HOUR),
        (["today", "2025-03-09", "0:00"], 17 * HOUR),
        (["2025-03-09 UTC", "2025-03-09Z", "today utc", "0:00 GMT"], 15 * HOUR),
        (["2025-03-09 -05:00", "2025-03-09-05:00"], 10 * HOUR),
        (["Yesterday"], 41 * HOUR),
        (["1M", "1 month ago"], 30.44 * 24 * HOUR),
        (["now"], 0),
    ],
)
def test_a_time_may_be_written_as_for_journalctl_or_docker(two_hours_east, spellings, ago_s):
    assert {typed: moment(typed, NOW) for typed in spellings} == dict.fromkeys(spellings, NOW - ago_s)


@pytest.mark.parametrize("typed", ["14:30 CET", "2025-03-09 14:30 CET", "March 9", "1h 30"])
def test_a_time_with_an_unknown_zone_or_a_missing_part_is_refused(typed):
    assert moment(typed, NOW) is None


@pytest.mark.parametrize("typed", ["", "10", "soon", "5 parsecs", "25:00", "2025-02-30", "03/09/2025", "1h junk", "z"])
def test_what_is_no_time_is_not_guessed_at(typed):
    assert moment(typed, NOW) is None


@pytest.mark.parametrize(
    ("filters", "texts"),
    [
        ([], ["old", "odd", "last", "loop died"]),
        (["-n", "3"], ["odd", "last", "loop died"]),
        (["-n0"], []),
        (["loop"], ["old", "last", "loop died"]),
        (["VM", "supervisor"], ["odd", "loop died"]),
        (["--session", "a", "--tail", "1"], ["last"]),
        (["--since", "90m", "--until", "10m"], ["odd"]),
        (["--level", "error"], ["last", "loop died"]),
    ],
)
def test_filters_combine_over_rotated_files_with_the_stack_down(logs, filters, texts):
    assert [json.loads(line)["text"] for line in logs("--json", *filters).stdout.splitlines()] == texts


def test_a_mistake_names_what_was_probably_meant(logs):
    (logs.home.sessions / "build").mkdir()
    assert "Did you mean 'build'?" in logs("--session", "biuld", code=1).stderr
    assert "Did you mean 'memory'?" in logs("memroy", code=2).stderr
    assert "Did you mean 'turn_ended'?" in logs("-e", "turn_end", code=2).stderr
    assert "no routine 'nightly'" in logs("--routine", "nightly", code=1).stderr
    assert "2 days ago" in logs("--since", "soon", code=2).stderr
    assert "number of lines" in logs("-n", "-1", code=2).stderr


def test_no_text_forges_a_line_or_drives_the_terminal_and_each_worker_has_its_colour(logs):
    real = logs("-n1").stdout
    line = Line(time.time(), "vm", 2, f"info\n{real}", f"Traceback\n{real}{HOSTILE}\u2028{real}", f"a\n{real}")
    process_log.path(logs.home).write_bytes(msgspec.json.encode(line) + b"\n")
    first, *rest = logs("-n1").stdout.splitlines()
    assert " vm " in first and len(rest) == 2 and all(line.startswith("    | ") for line in rest)
    coloured = logs(color=True).stdout
    assert not obeyed(coloured) and "\x1b[32mloop " in coloured and "\x1b[36mvm " in coloured
    as_json = logs("-n1", "--json").stdout
    assert not obeyed(as_json) and json.loads(as_json)["text"] == line.text


def test_following_through_a_pipe_goes_on_across_a_rotation_and_a_restart_and_ends_quietly(stack):
    def read_until(words):
        assert any(words in line.decode() for line in follower.stdout)

    follower = stack.spawn("logs", "-f")
    stack.cli("up")
    read_until("starting in")
    process_log.path(stack.home).rename(process_log.path(stack.home, 1))
    stack.cli("down")
    read_until("stopping")
    stack.cli("up")
    stack.kill("memory")
    read_until("died: SIGKILL")
    follower.stdout.close()
    assert follower.wait() == 0 and follower.stderr.read() == b""


def test_a_runs_story_goes_through_a_kill_in_aligned_lines_and_is_found_by_routine_and_event(stack, model):
    stack.run("another session")
    model.script(fails(503, "busy"), calls("run", {"command": "exit 3"}), says(hold := Hold()), says("ok"))
    stack.cli("routine", "add", "job", "Work.", "--every", "1d")
    stack.cli("routine", "run", "job")
    hold.wait_until_reached()
    stack.kill("loop")
    text = wait_for(lambda: "run_ended" in (out := stack.cli("logs", "-r", "job").stdout) and out)
    events = [line.split()[5] for line in text.splitlines()]
    assert [event for event in events if event not in ("parked", "woken", "notice")] == [
        *("triggered", "run_started", "turn_started", "retry", "request_ended", "call_started", "call_ended"),
        *("resumed", "request_ended", "turn_ended", "run_ended"),
    ]
    assert len({line.index(f" {event} ") for line, event in zip(text.splitlines(), events, strict=True)}) == 1
    chosen = stack.cli("logs", "--json", "-e", "Call-Ended, worker_died").stdout.splitlines()
    call, death = (json.loads(line)["fields"] for line in chosen)
    assert "run exit 3: exit 3" in text and " - " not in text.splitlines()[-1]
    assert (call["subject"], call["exit_code"], death["worker"]) == ("exit 3", 3, "loop")
    hold.release()
