"""The commands that change a session, through a real stack."""

import json
import os
import pty

import pytest

from perdure.protocol.session import records as r
from perdure.protocol.store.reader import session_ids
from perdure.protocol.store.verify import verify, verify_all
from tests.rig import Hold, calls, says

from .logs import NOON, Written, read


def shown(stack, session):
    return json.loads(read(stack.home, "sessions", "show", session, "--json").stdout)


def prompts(stack, session):
    return [message["content"] for message in shown(stack, session)["messages"] if message["role"] == "user"]


def test_a_session_is_compacted_forked_rewound_and_deleted_and_verifies_throughout(stack, model):
    model.script(calls("run", {"command": "echo hi"}), says("ok"))
    words = [f"question {n} " + "word " * 200 for n in range(2)]
    for prompt in words:
        stack.run(prompt)
    assert "Compacted a" in stack.cli("sessions", "compact", "a").stderr
    fork = stack.cli("sessions", "fork", "a").stdout.strip()
    rewound = stack.json("sessions", "rewind", "a", "--to-turn", 1)
    assert (rewound["turns"], rewound["revision"]) == (2, shown(stack, "a")["revision"])
    assert (prompts(stack, "a"), prompts(stack, fork)) == (words[:1], words)
    assert verify_all(stack.home) == {"a": [], fork: []}

    usage = json.loads(read(stack.home, "usage", "--by", "session", "--json").stdout)
    assert [(row["session"], row["total_tokens"]) for row in usage["rows"]] == [("a", 15 * len(model.requests))]
    reports = [json.loads(read(stack.home, "sessions", "report", id, "--json").stdout) for id in ("a", fork)]
    assert [report["calls"] for report in reports] == [{"run": 1}, {}]

    assert "Did you mean" in stack.cli("sessions", "delete", "a", fork[:-1], code=1).stderr
    assert stack.json("sessions", "delete", "a") == {"deleted": ["a"]}
    assert session_ids(stack.home) == [fork]


def test_pruning_takes_only_old_sessions_that_nothing_needs(stack, model):
    Written(stack.home, "old").turn().written_at(NOON)
    Written(stack.home, "old-child", parent=r.Parent("old", "uid-old")).turn().written_at(NOON)
    Written(stack.home, "new").turn()
    Written(stack.home, "new-child", parent=r.Parent("new", "uid-new")).turn().written_at(NOON)
    model.script(says(hold := Hold(), "done"))
    running = stack.start("go", session="busy")
    hold.wait_until_reached()
    os.utime(stack.home.session("busy") / "0.jsonl", (NOON, NOON))
    assert verify(stack.home, "busy") == []

    dry = read(stack.home, "sessions", "prune", "--older-than", "30d", "--dry-run")
    assert sorted(dry.stdout.split()) == ["old", "old-child"] and len(session_ids(stack.home)) == 5
    pruned = stack.json("sessions", "prune", "--older-than", "30 days")
    assert (pruned["deleted"], sorted(pruned["kept"])) == (dry.stdout.split(), ["busy", "new-child"])
    assert sorted(session_ids(stack.home)) == ["busy", "new", "new-child"]
    hold.release()
    assert stack.result(running)["text"] == "done"


@pytest.mark.parametrize("age", ["30", "6m", "6M", "1y6m", "6ms", "6 months", "-1d", "1.2.3w", "soon"])
def test_an_age_that_could_be_misread_is_refused(home, age):
    assert "such as 30d" in read(home, "sessions", "prune", f"--older-than={age}", code=2).stderr


def test_in_a_terminal_nothing_is_deleted_without_a_yes(stack):
    Written(stack.home).turn()
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal, "wb"):
        keys.write(b"n\n")
        stack.finish(stack.spawn("sessions", "delete", "a", stdin=terminal, stderr=terminal), code=1)
    assert session_ids(stack.home) == ["a"]
