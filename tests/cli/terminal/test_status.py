import re
import signal

from tests.rig import Hold, calls, fails, says, text_of, wait_for
from tests.rig.clock import settable_clock

from .terminal import Terminal


def test_neither_status_nor_top_starts_a_stack(stack):
    assert stack.json("status", code=3)["workers"] == []
    piped = stack.cli("top", code=3)
    assert piped.stdout == "" and "`perdure up`" in piped.stderr
    assert not stack.home.root.exists()


def test_status_tells_running_turns_from_waiting_ones_and_answers_with_frozen_workers(stack, model):
    stack.set(tools_approval="ask", supervisor_hang_s=600)
    hold, ask = Hold(), calls("run", {"command": "true"})
    model.respond = lambda request: ask if text_of(request["messages"][-1]) == "ask" else says(hold, "ok")
    stack.start("think", session="thinks")
    hold.wait_until_reached()
    with Terminal(stack, "run", "-s", "asks", "ask") as asking:
        asking.see("Allow?")
        stack.kill("memory")
        pids = stack.pids()
        text = wait_for(
            lambda: "permission" in (out := stack.cli("status", "--check").stdout) and "host" in out and out
        )
        assert re.search(rf"memory +running +{pids['memory']} +\d\S+ +1 +SIGKILL +[\d.]+s +\d+ MB", text)
        assert re.search(r"asks +waiting +permission +1 .*\nthinks +running +model +1 ", text)
        assert re.search(rf"asks .* host .*{stack.workspace}", text)
        assert re.search(r"loop +running .* \d+% ", stack.cli("top").stdout)

        stack.kill("loop", "vm", sign=signal.SIGSTOP)
        frozen = stack.cli("status", "--check", code=1).stdout
        assert re.search(r"(?s)degraded.*loop +frozen.*vm +frozen.*thinks +waiting +the loop worker", frozen)
        found = stack.json("status")
        assert found["open_turns"] == ["asks", "thinks"] and found["turns"] is found["machines"] is None
        stack.kill("loop", "vm", sign=signal.SIGCONT)
    hold.release()


def test_top_follows_a_stack_as_it_comes_and_changes_fits_a_narrow_terminal_and_leaves_it_as_it_was(stack):
    with Terminal(stack, "top", "-d", "0.1", columns=60, NO_COLOR="1") as terminal:
        terminal.see("The stack is down")
        stack.cli("up")
        stack.kill("vm")
        terminal.see("SIGKILL")
        terminal.type("q")
        assert "MEMORY" not in terminal.finish()
    assert terminal.raw.endswith("\x1b[?1049l") and not re.search(r"\x1b\[[0-9;]*m", terminal.raw)


def test_a_failure_stays_in_status_until_its_session_goes_on_or_days_have_passed_also_with_the_stack_down(stack, model):
    set_clock = settable_clock(stack)
    model.script(fails(400, "It is unwell"), fails(400, "It is unwell"), says("ok"), fails(400, "Again"))
    for session in ("mended", "broken"):
        stack.run("go", session=session, code=1)
    stack.run("go", session="mended")
    stack.cli("down")
    shown = stack.cli("status", code=3).stdout
    assert re.search("broken, .+, failed: .+It is unwell", shown) and "mended" not in shown
    set_clock(5 * 86400)
    assert stack.json("status", code=3)["failed"] == []
    stack.run("go", session="later", code=1)
    assert [path.name for path in stack.home.failures.glob("*/*")] == ["later"]
