"""Watching the work in a chat, and taking it back."""

from tests.rig import wait_for
from tests.rig.acting import act, script, sh, until_there_is

from .terminal import Terminal, obeyed
from .test_chat import CTRL_D, chat


def test_output_shows_while_it_comes_and_the_turn_can_be_compared_and_undone(stack, model):
    (file := stack.workspace / "a.txt").write_text("old\n")
    waiting = until_there_is("../go")
    script(model, sh(f"echo new > a.txt; seq 101 140; printf 'at %s%%\\r' 41 42; {waiting}"))
    with chat(stack, "-s", "a") as terminal:
        terminal.type("go\r")
        terminal.see("│ 140\n  │ at 42%")
        (stack.root / "go").touch()
        terminal.see("Calls it made")
        terminal.type("/diff\r")
        terminal.see("│ -old\n  │ +new")
        terminal.type("/undo\r")
        terminal.see("Put back: a.txt")
        terminal.type("/undo\r")
        terminal.see("no changes to the workspace")
        terminal.type(CTRL_D)
        assert "│ 135" not in terminal.finish() and file.read_text() == "old\n"


def test_a_job_that_the_turn_waits_for_is_listed_read_and_stopped(stack, model):
    script(model, sh("echo up-$((6*7)); sleep 600", background=True), ("wait", {"job": 1}))
    with chat(stack, "-s", "a") as terminal:
        terminal.type("go\r")
        terminal.see("/wake ends the wait")
        terminal.type("/jobs\r")
        terminal.see("Job 1 is running. echo up")
        terminal.type("/stop 1\r")
        terminal.see("Calls it made")
        terminal.type("/jobs 1\r")
        terminal.see("· up-42\n  Job 1 was stopped.")


def test_a_piped_chat_has_the_same_commands(stack, model):
    act(stack, model, sh(r"printf '\033[2Jnew\n' > a.txt"))
    stack.workspace = stack.workspace.rename(stack.root / "moved")
    done = stack.cli("chat", "-s", "a", input=b"/move\n/diff 1\n/undo\n/jobs\n")
    assert "+\\x1b[2Jnew" in done.stdout and "Removed: a.txt" in done.stderr and "had no job" in done.stderr


def test_a_chat_whose_folder_is_renamed_follows_it_with_its_new_sessions(stack, model):
    with chat(stack, "-s", "a") as terminal:
        terminal.type("go\r")
        wait_for(lambda: stack.home.session("a").exists() and stack.records(kind="end"))
        moved = stack.workspace.rename(stack.root / "moved here")
        terminal.type("/move ../moved\\ here\r")
        terminal.see("now works in")
        terminal.type("/new\r")
        terminal.see("Left session a")
        terminal.type("again\r")
        wait_for(lambda: len(model.requests) == 2)
    assert f"The workspace is {moved}." in str(model.requests[-1])


def test_run_draws_an_unfinished_line_in_place_and_a_diff_cannot_drive_the_terminal(stack, model):
    script(model, sh(rf"printf '\033[2J' > a.txt; printf 'at %s%%' 42; {until_there_is('../go')}"))
    with Terminal(stack, "run", "-s", "a", "go") as terminal:
        terminal.see("  | at 42%")
        (stack.root / "go").touch()
        assert terminal.finish().count("  | at 42%") == 1
    with Terminal(stack, "sessions", "diff", "a") as terminal:
        assert "+\\x1b[2J" in terminal.finish() and not obeyed(terminal.raw)
