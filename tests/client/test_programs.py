"""The programs of docs/programs.md, run as a reader would run them, and what they rest on."""

import json
import re
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest

from perdure.protocol.client import Perdure, PerdureError, Rules
from tests.rig import PATIENCE_S, Hold, calls, need, says, text_of, wait_for

PAGE = Path(__file__).parents[2] / "docs" / "programs.md"
REVIEW, OWN_TOOL, FORTY = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)


def start(stack, code):
    (stack.workspace / "program.py").write_text(code)
    stack.set(tools_approval="ask")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "program.py"], env=stack.env, cwd=stack.workspace, **pipes)


def output_of(program, code=0):
    out, err = program.communicate(timeout=PATIENCE_S)
    assert (program.returncode, err) == (code, "")
    return out


def test_the_ci_step_prints_json_and_fails_on_a_serious_finding(stack, model):
    need("git")
    (stack.workspace / "a.py").write_text("print(1 / 0)\n")
    commit = "git init -q && git add . && git -c user.name=A -c user.email=a@example.com commit -qm Divide"
    subprocess.run(commit, shell=True, cwd=stack.workspace, env=stack.env, check=True)
    findings = [{"file": "a.py", "problem": "It divides by zero.", "serious": True}]
    edit = calls("edit_file", {"path": "a.py", "old": "0", "new": "1"})
    model.script(edit, calls("read_file", {"path": "a.py"}), says("One bug."), says(json.dumps(findings)), says("[]"))
    assert json.loads(output_of(start(stack, REVIEW), code=1)) == findings
    assert "the session's rules" in model.last_text(1) and model.last_text(2).startswith("print(1 / 0)")
    assert output_of(start(stack, REVIEW)) == "[]\n"


def test_a_tool_of_ones_own_is_called_with_no_question(stack, model):
    model.respond = lambda request: (
        says(f"We have {text_of(last)}.")
        if (last := request["messages"][-1])["role"] == "tool"
        else calls("shop__stock", {"item": "kettle"})
    )
    assert output_of(start(stack, OWN_TOOL)) == "We have 3.\n"


def test_forty_tasks_are_killed_and_run_again_and_none_is_repeated(stack, model):
    asked, hold, lock = Counter(), Hold(), threading.Lock()

    def respond(request):
        number = int(re.search(r"english/(\d+)", text_of(request["messages"][1]))[1])
        if request["messages"][-1]["role"] == "tool":
            return says(*[hold] * (number > 17), "Traduit.")
        with lock:
            asked[number] += 1
        return calls("write_file", {"path": f"french/{number}.md", "content": "Bonjour."})

    model.respond = respond
    with start(stack, FORTY) as first:
        wait_for(lambda: len(model.requests) == 2 * 21, "four tasks to be under way")
        first.kill()
    assert len(asked) == 21
    second = start(stack, FORTY)
    assert [second.stdout.readline() for _ in range(17)][-1] == "17: Traduit.\n" and len(asked) == 21
    hold.release()
    assert output_of(second).splitlines() == [f"{number}: Traduit." for number in range(18, 41)]
    assert asked == Counter(range(1, 41)) and len(list((stack.workspace / "french").iterdir())) == 40


@pytest.fixture
def perdure(stack):
    with Perdure(environ=stack.env, timeout_s=PATIENCE_S) as perdure:
        yield perdure


def test_a_sessions_rules_reach_its_helper_and_its_fork_and_lift_none_of_the_settings(stack, model, perdure):
    stack.configure('[tools]\ndeny = ["run rm *"]\n')
    session = perdure.session("a", workspace=stack.workspace)
    rules = Rules(deny=("run touch *",), allow=("run rm *",))
    assert session.configure(rules=rules).rules == session.fork().info().rules == rules
    stack.kill("loop")
    tries = calls("run", {"command": "touch x"}), calls("run", {"command": "rm x"})
    model.script(calls("delegate", {"task": "Try."}), *tries, says("No luck."))
    session.run("Go.")
    assert "in the session's rules" in model.last_text(2) and "in tools.deny" in model.last_text(3)
    assert "run touch *  (of this session)" in stack.cli("rules", "list", "a").stdout
    assert perdure.check_rules("touch x", session="a").verdict == "deny" != perdure.check_rules("touch x").verdict
    assert session.configure(rules={}).rules == Rules()


@pytest.mark.parametrize(
    ("choices", "words"),
    [
        ({"rules": {"deny": "run rm *"}}, "Expected `array`"),
        ({"rules": {"denied": ["run rm *"]}}, "unknown field `denied`"),
        ({"rules": {"deny": ["rm -rf *"]}}, "neither a built-in tool"),
        ({"rules": {"deny": ["run a"] * 300}}, "256 rules"),
        ({"servers": {"a": {"comand": "x"}}}, "comand"),
        ({"servers": {"a": {"args": ["x"]}}}, "either command or url"),
        ({"servers": {"a": {"command": "x", "env": {"KEY": "${NOT_SET_HERE}"}}}}, "NOT_SET_HERE"),
    ],
)
def test_bad_rules_and_servers_are_refused_and_change_nothing(stack, perdure, choices, words):
    session = perdure.session("a", workspace=stack.workspace)
    with pytest.raises(PerdureError, match=words):
        session.configure(approval="ask", **choices)
    assert not stack.records("a", "change")


def test_a_key_that_had_no_schema_does_not_pass_for_one_that_has(stack, perdure):
    session = perdure.session("a", workspace=stack.workspace)
    assert session.run("Go.", key="k").output is None
    with pytest.raises(PerdureError, match="has no schema"):
        session.run("Go.", key="k", schema={"type": "object"})
