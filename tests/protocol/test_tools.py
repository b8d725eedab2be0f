"""The table of tools, and what is made of a call's arguments."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perdure.protocol.errors import PerdureError
from perdure.protocol.messages.calls import Invocation
from perdure.protocol.messages.memory import Consult
from perdure.protocol.session import tools
from perdure.protocol.session.records import Call
from perdure.protocol.session.tools import TOOLS, arguments_of, subject_of
from perdure.protocol.views.wording import whole_call
from perdure.protocol.wire import frames
from perdure.workers.loop.decide import steps
from perdure.workers.loop.tools import local, runner
from perdure.workers.memory import tools as memory_tools
from perdure.workers.vm.guest import calls as guest
from perdure.workers.vm.guest.desktop import Desktop
from perdure.workers.vm.proxy import fetch


def call(tool, /, **arguments):
    return Call("id", tool, json.dumps(arguments))


@pytest.mark.parametrize("name", TOOLS)
def test_every_parameter_is_described(name):
    assert all(one["description"] for one in TOOLS[name].tool.parameters["properties"].values())


def test_a_schema_says_which_arguments_may_be_left_out():
    assert TOOLS["click"].tool.parameters == {
        "type": "object",
        "properties": {
            "x": {"type": "integer", "description": "Pixels from the left."},
            "y": {"type": "integer", "description": "Pixels from the top."},
            "button": {"type": "string", "enum": ["left", "middle", "right"], "description": "Default: left."},
            "count": {"type": "integer", "description": "2 is a double click."},
        },
        "required": ["x", "y"],
    }


@pytest.mark.parametrize(
    ("made", "arguments"),
    [
        (call("read_file", path="a", offset="5", limit=2.0), {"path": "a", "offset": 5, "limit": 2}),
        (call("run", timeout_s=None, command="ls", shell="zsh"), {"command": "ls"}),
        (call("click", x=100.5, y=" 5"), {"x": 100, "y": 5}),
        (call("run", command="ls", timeout_s=".5"), {"command": "ls", "timeout_s": 0.5}),
        (Call("id", "screenshot", " "), {}),
        (Call("id", "run", '{"command": "a\nb"}'), {"command": "a\nb"}),
        (call("server__tool", anything=[1]), {"anything": [1]}),
    ],
)
def test_arguments_are_read_as_models_write_them(made, arguments):
    assert arguments_of(made) == arguments


@pytest.mark.parametrize(
    ("made", "cause"),
    [
        (call("run"), "`command`"),
        (call("run", command=None), "command"),
        (call("run", command=5), "command"),
        (call("run", command="ls", timeout_s="nan"), "timeout_s must be a number"),
        (call("read_file", path="a", offset=True), "offset"),
        (call("read_file", path="a", offset="1e30"), "offset"),
        (call("task", number=1, status="done"), "status must be one of pending, in_progress, completed"),
        (call("plan", tasks=[{}]), "tasks"),
        (Call("id", "run", "[]"), "not a JSON object"),
        (Call("id", "run", "{"), "not valid JSON"),
    ],
)
def test_unusable_arguments_are_refused_with_their_cause(made, cause):
    with pytest.raises(PerdureError, match=cause):
        arguments_of(made)


@given(st.sampled_from(sorted(TOOLS)), st.data())
def test_any_arguments_are_refused_or_fit_a_frame(name, data):
    values = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.lists(st.text())
    made = call(name, **{field: data.draw(values) for field in TOOLS[name].arguments.__struct_fields__})
    try:
        request = Consult(Invocation("id", "a", 1, "/", name, arguments_of(made)))
    except PerdureError as error:
        assert error.problem.type == "invalid_arguments" and subject_of(made) == made.arguments
    else:
        assert frames.decode(frames.encode(1, request)).message() == request


@pytest.mark.parametrize(
    ("made", "shown"),
    [
        (call("run", command="rm x", timeout_s=5), "run rm x"),
        (call("write_file", path="a", content="b"), 'write_file {"path": "a", "content": "b"}'),
        (call("edit_file", path="a"), 'edit_file {"path": "a"}'),
        (call("server__tool", text="a"), 'server__tool {"text": "a"}'),
    ],
)
def test_a_question_leaves_out_no_text_of_its_call(made, shown):
    assert whole_call(made) == shown


@pytest.mark.parametrize("name", TOOLS)
def test_every_tool_has_its_runner(name):
    entry = TOOLS[name]
    runners = {
        "machine": guest.RUNNERS,
        "screen": vars(Desktop),
        "proxy": vars(fetch),
        "memory": vars(memory_tools),
        "jobs": vars(runner),
        "loop": vars(local) | vars(runner) | vars(steps),
    }
    assert {name, entry.arguments.__name__} & runners[entry.runner].keys()


def test_an_argument_with_a_default_is_optional_and_reaches_the_runner(monkeypatch):
    monkeypatch.setattr(tools, "TOOLS", {})

    @tools._tool("head", "machine", "read", "")
    class Head(tools.Arguments, frozen=True):
        path: str
        lines: int = 10

    assert tools.TOOLS["head"].tool.parameters["required"] == ["path"]
    for given_lines in ({}, {"lines": 10}, {"lines": None}):
        assert arguments_of(call("head", path="a", **given_lines)) == {"path": "a", "lines": 10}
