"""The recipe for a new tool in docs/contributing.md, followed on a copy of the source."""

import re

from tests.rig import calls, says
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
