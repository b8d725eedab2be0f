"""Each Python example of the manual, run as a reader would run it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.rig import PATIENCE_S, calls, fails, says

PAGE = Path(__file__).parents[2] / "docs" / "python.md"
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
WRITE = calls("write_file", {"path": "README.md", "content": "Tidy."})
# For each example in turn: what the model does, and the last line that is printed.
CASES = [
    ([says("Fixed.")], "1 Fixed. 15"),
    ([says("Half ", "whole.")], "Half whole."),
    ([says("The disk is full.")], "['build.log'] The disk is full."),
    ([WRITE, calls("run", {"command": "ls"}, id="call_2"), says("Done.")], "{'write_file': 1}"),
    ([WRITE, says("Updated.")], "Updated."),
    ([says("Updated.")], "02:30 0"),
    ([fails(402, "Out of credits.")], "1 quota_exceeded Add credit"),
    ([says("Fine.")], "Fine. Fine."),
]


@pytest.mark.parametrize(("code", "case"), list(zip(EXAMPLES, CASES, strict=True)), ids=range(len(CASES)))
def test_an_example_prints_what_its_page_leads_one_to_expect(stack, model, code, case):
    answers, last_line = case
    model.script(*answers)
    (stack.workspace / "build.log").write_text("No space left on device\n")
    stack.set(tools_approval="ask")
    options = {"env": stack.env, "cwd": stack.workspace, "capture_output": True, "text": True, "timeout": PATIENCE_S}
    ran = subprocess.run([sys.executable, "-W", "error", "-c", code], **options)
    assert (ran.returncode, ran.stderr) == (0, "")
    assert ran.stdout.splitlines()[-1].startswith(last_line)
