"""The recipe for a new tool in docs/contributing.md, followed on a copy of the source."""

import re

from tests.rig import Stack, calls, says, wait_for
from tests.rig.source import CHECKOUT, copy_source


def test_a_tool_is_added_by_touching_two_files(stack, model):
    entry, runner = re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs/contributing.md").read_text(), re.DOTALL)
    source = copy_source(stack.root / "copy" / "perdure")
    for name, code in (("protocol/session/tools.py", entry), ("workers/vm/guest/files.py", runner)):
        (source / name).write_text(f"{(source / name).read_text()}\n\n{code}")
    stack.env["PYTHONPATH"] = str(source.parent)
    (stack.workspace / "poem").write_text("one\ntwo\n")
    model.script(calls("count_lines", {"path": "poem"}), says("Two."))
    assert "> count_lines poem" in stack.cli("run", "count").stderr
    assert model.last_text() == "2 lines"


def test_a_bug_in_a_tool_of_the_loop_costs_only_its_turn(model, request):
    stack = Stack(model.url)  # not the fixture, which lets no worker die of an exception
    request.addfinalizer(stack.close)
    source = copy_source(stack.root / "copy" / "perdure")
    runner = source / "workers/loop/tools/local.py"
    runner.write_text(f"{runner.read_text()}\n_set_plan = None\n")
    stack.env["PYTHONPATH"] = str(source.parent)
    model.script(calls("plan", {"tasks": ["one"]}), says("Fine."))
    stack.cli("run", "-s", "a", "plan", code=1)
    (end,) = wait_for(lambda: stack.records("a", "end"))
    assert end["problem"]["type"] == "crash_loop" and stack.run("again")["text"] == "Fine."
