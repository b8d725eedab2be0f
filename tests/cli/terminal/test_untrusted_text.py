"""Every command that prints what a model, tool, speaker or import said, on a terminal that would obey it."""

import json
from contextlib import closing

import pytest

from tests.rig import Answer, ScriptedModel, Stack, fails, says, wait_for

from .terminal import HOSTILE, Terminal, obeyed

TEXT = f"marker {HOSTILE}\nFORGED"


@pytest.fixture(scope="module")
def stack():
    with closing(ScriptedModel()) as model, closing(Stack(model.url)) as stack:
        stack.set(model_name=f"marker {HOSTILE}")
        (stack.workspace / "f").write_text(TEXT)
        asked = [("run", {"command": f"cat f; exit 1 # {HOSTILE}"}), ("remember", {"text": TEXT}), (TEXT, {TEXT: TEXT})]
        asked += [("plan", {"tasks": [TEXT]}), ("task", {"number": 1, "status": "completed"})]
        made = [(f"call_{n}", name, arguments) for n, (name, arguments) in enumerate(asked)]
        model.script(Answer(({"reasoning": TEXT}, TEXT), made), fails(400, TEXT), says(TEXT))
        stack.run(TEXT, "--speaker", TEXT, code=1)
        imported = {"session": "b", "role": "user", "content": TEXT, "name": TEXT}
        (stack.workspace / "good.jsonl").write_text(json.dumps(imported))
        (stack.workspace / "bad.jsonl").write_text(json.dumps(imported | {"session": "c", "role": TEXT}))
        stack.cli("import", "good.jsonl")
        wait_for(lambda: stack.json("memory", "search", "marker"))
        yield stack


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("attach a", 1),
        ("run -s c hello", 0),
        ("run -s d --json hello", 0),
        ("sessions list", 0),
        ("sessions show a --json", 0),
        ("sessions show a --full", 0),
        ("sessions show b", 0),
        ("sessions report a", 0),
        ("sessions export a", 0),
        ("memory search marker", 0),
        ("memory list", 0),
        ("usage", 0),
        ("usage --csv", 0),
        ("import bad.jsonl", 1),
        ("logs", 0),
        ("logs --json", 0),
    ],
)
def test_control_characters_and_markup_are_shown_and_not_obeyed(stack, command, code):
    with Terminal(stack, *command.split(), columns=200) as terminal:
        terminal.finish(code)
    assert not obeyed(terminal.raw) and "[red]x" in terminal.raw
    if not command.startswith(("attach", "run", "sessions export")):  # which print a reply as a document
        assert "\nFORGED" not in terminal.raw
