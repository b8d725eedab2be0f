"""Importing through a real loop."""

import json
import signal
import sqlite3
from base64 import b64encode
from contextlib import closing

from perdure.protocol.store.reader import session_ids
from perdure.protocol.store.verify import verify_all
from perdure.protocol.wire.frames import MAX_FRAME_BYTES
from tests.rig import text_of, wait_for

from .logs import contents, read
from .test_report import PIXEL
from .test_sources import AT, jsonl


def line(role, content, **more):
    return {"session": "a", "role": role, "content": content, "timestamp": AT, **more}


def call(id):
    return {"id": id, "type": "function", "function": {"name": "run", "arguments": '{"command": "ls"}'}}


IMAGE = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{b64encode(PIXEL).decode()}"}}
EVERYTHING = [
    line("assistant", "I spoke first.", name="Bo", title="A chat"),
    line("user", [{"type": "text", "text": "look\u2028here"}, IMAGE], name="Ada", api_content="wire form"),
    line("assistant", "", reasoning="hm", tool_calls=[call("x")]),
    line("tool", "no such file", tool_call_id="x", tool_name="run", status="error"),
    line("user", "hurry", steer=True),
    line("assistant", "ha", partial=True),
    line("assistant", "Done."),
    line("user", "again"),
    line("error", "It broke.\nTry again.", error_type="provider"),
]


def test_lines_come_back_whole_change_nothing_when_repeated_and_can_be_continued(stack, model):
    (stack.workspace / "chat.jsonl").write_text(jsonl(EVERYTHING))
    assert stack.cli("import", "chat.jsonl").stdout == "a\n"
    export = read(stack.home, "sessions", "export", "a", "--format", "jsonl").stdout
    assert [json.loads(one) for one in export.splitlines()] == EVERYTHING

    assert stack.run("more", "--resume")["turn"] == 4
    sent = [text_of(message) for message in model.requests[0]["messages"]]
    assert [text for text in sent if text in ("I spoke first.", "wire form", "hurry", "Done.")] == [
        "I spoke first.",
        "wire form",
        "hurry",
        "Done.",
    ]
    assert b"Ada" not in model.bodies[0] and b"data:image/png" in model.bodies[0]

    before = contents(stack.home.session("a"))
    assert stack.json("import", "chat.jsonl")["unchanged"] == ["a"]
    assert contents(stack.home.session("a")) == before and verify_all(stack.home) == {"a": []}


def test_broken_tool_history_cannot_wedge_the_session(stack):
    lines = [line("user", "go"), line("assistant", None, tool_calls=[call("x"), call("x"), call("")])]
    lines += [line("tool", "late", tool_call_id="y"), line("user", ""), line("assistant", "", tool_calls=[call("x")])]
    stack.cli("import", "-", input=jsonl(lines).encode())
    assert stack.run("more", "--resume")["text"] == "ok"
    assert verify_all(stack.home) == {"a": []}


def test_an_interrupted_import_leaves_whole_sessions_and_is_finished_by_running_it_again(stack):
    names = [f"s{n}" for n in range(60)]
    lines = [line(role, "words", session=name) for name in names for role in ("user", "assistant")]
    (stack.workspace / "many.jsonl").write_text(jsonl(lines))
    stack.cli("up")
    importing = stack.spawn("import", "many.jsonl")
    wait_for(lambda: session_ids(stack.home), "the first session")
    importing.send_signal(signal.SIGKILL)
    stack.kill("loop")
    assert all(stack.state(name).history.count == 2 for name in session_ids(stack.home))
    again = stack.json("import", "many.jsonl")
    assert again["unchanged"] and again["unchanged"] + again["imported"] == names
    assert verify_all(stack.home) == {name: [] for name in names}


def test_a_session_too_large_for_a_frame_is_refused_before_any_is_created(home):
    lines = [line("user", "fine", session="small"), *[line("user", "x" * (MAX_FRAME_BYTES // 8))] * 8]
    assert "a: it is over the limit of 64 MiB" in read(home, "import", "-", input=jsonl(lines), code=1).stderr
    assert not home.root.exists()


def compacted_twice(path):
    """As Hermes leaves it: each compaction copies the opening and the latest messages around a summary."""
    opening = ("user", "the opening", 1)
    early = [opening, ("assistant", "an otter", 2), ("user", "go on", 3), ("system", "an old prompt", 3)]
    early += [opening, ("assistant", "summary one", 4), ("user", "go on", 3), ("assistant", "a heron", 5)]
    early += [("user", "go on", 6), ("assistant", "the latest", 7)]
    active = [opening, ("assistant", "summary two", 8), ("user", "go on", 6), ("assistant", "the latest", 7)]
    rows = [(*row, 0, 1) for row in early] + [("user", "undone", 7, 0, 0)] + [(*row, 1, 0) for row in active]
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("create table messages (session_id, role, content, timestamp, active, compacted)")
        db.executemany(f"insert into messages values ('a', ?, ?, {AT} + ?, ?, ?)", rows)


def test_what_hermes_compacted_is_counted_or_kept_and_the_model_is_sent_the_same_either_way(stack, model):
    compacted_twice(stack.workspace / "state.db")
    assert "leaves out 10 early messages" in stack.cli("import", "state.db").stderr
    assert stack.json("import", "state.db", "-n")["compacted_left_out"] == 10
    assert stack.json("memory", "search", "otter") == []

    keeping = "import", "state.db", "--prefix", "whole-", "--keep-compacted"
    assert "leaves out" not in stack.cli(*keeping).stderr
    assert stack.json(*keeping)["unchanged"] == ["whole-a"]
    assert [hit["session"] for hit in stack.json("memory", "search", "otter")] == ["whole-a"]
    export = read(stack.home, "sessions", "export", "whole-a", "--format", "jsonl").stdout
    assert [json.loads(one)["content"] for one in export.splitlines()] == [
        *("the opening", "an otter", "go on", "summary one", "a heron"),
        *("the opening", "summary two", "go on", "the latest"),
    ]
    for session in ("a", "whole-a"):
        stack.run("more", "--resume", session=session)
    assert model.bodies[0] == model.bodies[1] and b"summary two" in model.bodies[1]
    assert verify_all(stack.home) == {"a": [], "whole-a": []}


def test_active_rows_that_begin_with_a_result_are_not_taken_for_part_of_the_compacted_turn(stack, model):
    early = [line("user", "go"), line("assistant", "", tool_calls=[call("")]), line("user", "hurry", steer=True)]
    lines = [one | {"active": 0, "compacted": 1} for one in early] + [line("tool", "late", tool_call_id="y")]
    for prefix, flags in (("part-", []), ("whole-", ["--keep-compacted"])):
        stack.cli("import", "-", "--prefix", prefix, *flags, input=jsonl(lines).encode())
        stack.run("more", "--resume", session=f"{prefix}a")
    assert model.bodies[0] == model.bodies[1] and b"late" in model.bodies[1]
