"""A turn that stays inside a command until the test lets it go."""

from tests.rig import calls, says, wait_for

COMMAND = "echo x >> ran; until [ -e go ]; do sleep 0.02; done; echo result-$((6 * 7))"


def hold_in_command(stack, model, session="a"):
    model.script(calls("run", {"command": COMMAND}), says("Done."))
    child = stack.start("go", session=session)
    wait_for((stack.workspace / "ran").exists, "the command to start")
    return child


def finish_command(stack, model, child):
    """Checks that it ran once, and that the model got its real result."""
    (stack.workspace / "go").touch()
    assert stack.result(child)["text"] == "Done." and model.last_text() == "result-42\n"
    assert (stack.workspace / "ran").read_text() == "x\n"
