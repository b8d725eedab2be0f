"""Slash commands."""

import os
import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from perdure.workers.transport.acp.content import literal
from tests.rig import Hold, calls, says, wait_for

from .client import BUZZ, V1, V2, update_of, words
from .test_calls import asking
from .test_waits import AN_HOUR, told, waiting

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
DIALECTS = pytest.mark.parametrize("hello", [V1, V2], ids=["v1", "v2"])


def finish(acp, session, prompt, **params):
    """A prompt in an idle session, to its end in any dialect. Returns what the agent said."""
    acp.seen.clear()
    reply = acp.prompt(session, prompt, **params)
    assert "result" in reply, reply
    assert (reply["result"] if "stopReason" in reply["result"] else acp.idle())["stopReason"] == "end_turn"
    return acp.text()


def during_a_turn(acp, session, command):
    def answers():
        chunks = acp.updates("agent_message_chunk")
        return [chunk["content"]["text"].strip() for chunk in chunks if "command" in chunk["messageId"]]

    before = len(answers())
    assert "result" in acp.prompt(session, command)
    return acp.until(lambda: answers()[before:])[0]


def write(acp, model, session, path, text):
    model.script(calls("write_file", {"path": path, "content": text}), says("done"))
    finish(acp, session, "go")


@DIALECTS
def test_commands_are_announced_for_every_session_and_each_is_answered_without_a_turn(connect, stack, model, hello):
    acp = connect(hello)
    session = acp.new()
    offered = update_of(acp.next())["availableCommands"]
    names = [command["name"] for command in offered]
    assert {"compact", "undo", "diff", "model", "rewind", "usage", "status", "rules", "jobs", "queue"} <= set(names)
    for method in ["session/resume"] + ["session/load"] * (hello is not V2):
        (other := connect(hello)).load(session, method)
        assert [update["availableCommands"] for update in other.updates("available_commands_update")] == [offered]
    for name in names:
        assert finish(acp, session, f"/{name}")
    assert not model.requests and stack.state(session).turns == 0


@DIALECTS
def test_changes_are_shown_as_a_diff_and_taken_back_and_nothing_trails_the_answer(connect, model, tmp_path, hello):
    acp = connect(hello)
    write(acp, model, session := acp.new(cwd=str(tmp_path)), "a.md", "```\n# one\n")
    fence, *_ = MARKDOWN.parse(finish(acp, session, "/diff"))
    assert fence.info == "diff" and fence.content.endswith("+```\n+# one\n")
    assert "Undid turn 1." in finish(acp, session, "/UNDO ") and not (tmp_path / "a.md").exists()
    assert "Redid turn 1." in finish(acp, session, "/redo") and "turn 1" not in told(acp)
    assert "nothing after turn 0" in finish(acp, session, "/rewind 0") and "rewound to turn 0" in told(acp)
    assert "'other'" in finish(acp, session, "/model other") and acp.updates("config_option_update")
    model.script(says("ok"))
    assert finish(acp, session, "go") == "ok" and not told(acp) and not acp.updates("config_option_update")
    assert model.requests[-1]["model"] == "other-model" and "/model" not in str(model.requests[-1]["messages"])


def test_compact_summarises_and_status_and_usage_give_the_figures(connect, stack, model):
    acp = connect()
    finish(acp, session := acp.new(), "go")
    assert "10 tokens in, 5 out" in finish(acp, session, "/usage")
    assert "The context is now about" in finish(acp, session, "/compact") and stack.records(session, "summary")
    status = finish(acp, session, "/status")
    assert f"- Session: {session}\n" in status and "Idle, after 1 turn." in status and "of 1,000,000 tokens" in status


@pytest.mark.parametrize(
    "text", ["/etc/hosts is wrong", "/status returns 500", "/tmp", "/undo.txt", " /undo", "say /undo", "/"]
)
def test_what_only_looks_like_a_command_goes_to_the_model(connect, model, text):
    acp = connect()
    assert finish(acp, acp.new(), text) == "ok" and model.last_text().endswith(text)


def test_what_a_harness_passes_on_is_no_command(connect, model):
    acp = connect(BUZZ)
    session = acp.new()
    assert finish(acp, session, "/approval allow") == "ok" and model.last_text() == "/approval allow"
    acp.load(session)
    assert not acp.updates("available_commands_update")


def test_a_command_may_come_in_several_blocks(connect, model):
    acp = connect()
    assert "has no turn 7" in finish(acp, session := acp.new(), [*words("/diff"), *words(" 7")])
    link = {"type": "resource_link", "uri": "file:///a.py", "name": "a.py"}
    assert finish(acp, session, [*words("/queue "), link, *words(" Explain this.")]) == "ok"
    assert model.last_text().startswith("Explain this.") and "a.py" in model.last_text()


def test_a_mistake_is_answered_in_a_sentence_and_an_attachment_makes_no_turn(connect, model):
    acp = connect()
    session = acp.new()
    mistakes = {
        "/rewind": "Write it as: /rewind TURN.",
        "/undo last": "Write it as: /undo \\[TURN].",
        "/compact\nnow": "Write it as: /compact.",
        "/diff 7": "has no turn 7",
        "/model *big*": "\\*big\\*",
        "/stop 3": "no job 3",
    }
    for command, sentence in mistakes.items():
        assert sentence in finish(acp, session, command) and acp.seen[-1]["result"]["_meta"]["perdure"]["error"]
    open_file = {"type": "resource_link", "uri": "file:///a.py", "name": "a.py"}
    assert "So far" in finish(acp, session, [*words("/usage"), open_file]) and not model.requests
    assert len(finish(acp, session, "/model " + "x" * 100_000)) < 10_000
    assert acp.prompt(session, "/forget " + "x" * (9 << 20))["error"]["data"]["type"] == "too_large"
    assert acp.prompt("nobody", "/usage")["error"]["code"] == -32002


@given(st.lists(st.text("ab1 .)_*`\\[]()!<>&;#-+=~|:", min_size=1).map(str.strip).filter(bool), min_size=1, max_size=3))
def test_any_words_stay_text_in_markdown(lines):
    _, inline, _ = MARKDOWN.parse(literal("\n".join(lines)))
    assert {token.type for token in inline.children} <= {"text", "hardbreak"}
    assert "".join(token.content or "\n" for token in inline.children) == "\n".join(lines)


@DIALECTS
def test_during_a_turn_one_can_queue_withdraw_and_wake_but_not_undo(connect, stack, model, hello):
    model.script(AN_HOUR, says("first"), says("second"))
    acp = connect(hello)
    prompt = acp.start(session := acp.new())
    waiting(acp, "time")
    assert "Waiting since" in during_a_turn(acp, session, "/status")
    number = during_a_turn(acp, session, "/queue never").split()[2].rstrip(":")
    assert during_a_turn(acp, session, "/queue ![then](x)\nthis").endswith(": !\\[then](x)\\\\nthis")
    assert "Withdrew" in during_a_turn(acp, session, f"/withdraw {number}")
    assert "1 queued prompt." in during_a_turn(acp, session, "/queue")
    assert acp.prompt(session, "/undo")["error"]["code"] == acp.prompt(session)["error"]["code"] == -32602
    assert "idle" not in [update["state"] for update in acp.updates("state_update")]
    assert "goes on now" in during_a_turn(acp, session, "/wake") and "result" in acp.reply(prompt)
    acp.until(lambda: "second" in acp.text())
    assert [record["content"] for record in stack.records(session, "user")] == ["go", "![then](x)\nthis"]


@DIALECTS
def test_queueing_in_an_idle_session_is_a_prompt(connect, model, hello):
    acp = connect(hello)
    assert finish(acp, acp.new(), "/queue at once") == "ok" and model.last_text().endswith("at once")


def test_jobs_and_standing_answers_are_listed_and_ended(connect, model):
    model.script(calls("run", {"command": "echo '# up'; sleep 600", "background": True}), says("done"))
    acp = connect(choice="allow_always")
    finish(acp, session := asking(acp), "go")
    assert "Job 1 is running." in finish(acp, session, "/jobs")
    wait_for(lambda: finish(acp, session, "/jobs 1").startswith("```\n# up\n"))
    assert finish(acp, session, "/stop 1") == "Job 1 was stopped."
    assert "- always: run " in finish(acp, session, "/rules")
    finish(acp, session, "/forget all")
    assert "0 standing answers" in finish(acp, session, "/rules")


def test_a_repeated_key_undoes_one_turn(connect, model, tmp_path):
    acp = connect(V2)
    session = acp.new(cwd=str(tmp_path))
    for name in "ab":
        write(acp, model, session, name, "x")
    for _ in range(2):
        assert "Undid turn 2." in finish(acp, session, "/undo", idempotencyKey="k")
    assert [path.name for path in tmp_path.iterdir()] == ["a"]


@pytest.mark.parametrize("victim", ["transport", "loop"])
def test_an_undo_that_is_asked_again_after_a_kill_undoes_one_turn(connect, own_stack, model, victim):
    acp = connect(V1, own_stack)
    session = acp.new()
    for name in "ab":
        write(acp, model, session, name, "x")
    acp.seen.clear()
    vm = own_stack.pids()["vm"]
    os.kill(vm, signal.SIGSTOP)  # so the undo is logged, and cannot end
    command = acp.start(session, "/undo")
    wait_for(lambda: own_stack.records(session, "undo"))
    own_stack.kill(victim)
    os.kill(vm, signal.SIGCONT)
    assert acp.reply(command)["result"] == {"stopReason": "end_turn"} and acp.text().count("Undid turn 2.") == 1
    assert len(own_stack.records(session, "undo")) == 1 and [p.name for p in own_stack.workspace.iterdir()] == ["a"]


@pytest.mark.parametrize("command", ["/cancel", "/wake"])
def test_a_command_that_comes_late_leaves_a_later_turn_and_its_wait_alone(connect, own_stack, model, command):
    """To the transport, one that is asked again looks the same: its place is behind the session."""
    model.script(AN_HOUR, AN_HOUR)
    acp = connect(V1, own_stack)
    acp.start(session := acp.new())
    waiting(acp, "time")
    during_a_turn(acp, session, "/queue next")
    acp.process.send_signal(signal.SIGSTOP)
    try:
        late = acp.start(session, command)
        own_stack.kill("transport")
        own_stack.cli("cancel", session)
        wait_for(lambda: len(own_stack.records(session, "park")) == 2)
    finally:
        acp.process.send_signal(signal.SIGCONT)
    assert "result" in acp.reply(late)
    assert own_stack.state(session).parked and len(model.requests) == 2


def test_cancel_stops_a_turn_that_the_editor_only_joined(connect, stack, model):
    model.script(says(hold := Hold()))
    first, second = connect(), connect()
    prompt = first.start(session := first.new())
    hold.wait_until_reached()
    second.load(session)
    assert finish(second, session, "/cancel") == "Turn 1 has ended."
    assert first.reply(prompt)["result"]["stopReason"] == "cancelled"
    hold.release()
