"""Loading, listing, closing and sharing sessions."""

import signal

from perdure.protocol.views.listing import PAGE_SESSIONS
from tests.rig import Hold, calls, says, wait_for

from .client import update_of

CONVERSATION = ("agent_message_chunk", "agent_thought_chunk", "tool_call", "tool_call_update", "plan")


def conversation(acp):
    return [update for update in acp.updates() if update["sessionUpdate"] in CONVERSATION]


def test_load_replays_what_was_said_live_and_resume_replays_nothing(connect, model):
    model.script(calls("plan", {"tasks": ["a"]}, {"reasoning_content": "hm"}, "planning"), says("done"))
    first, second = connect(), connect()
    first.prompt(session := first.new(), "question")
    second.load(session, "session/resume")
    assert conversation(second) == []
    second.load(session)
    assert conversation(second) == conversation(first) and second.text(kind="user_message_chunk") == "question"


def test_load_names_an_attached_file_without_its_text(connect, stack):
    (stack.workspace / "a.txt").write_text("the quota table")
    stack.run("read", "--file", "a.txt")
    (acp := connect()).load("a")
    assert acp.text(kind="user_message_chunk") == "read\n[file: a.txt]"


def test_a_client_joins_a_running_turn_and_then_each_sees_the_others(connect, model):
    model.script(says("one ", hold := Hold(), "two"), says(" three"))
    first, second = connect(), connect()
    prompt = first.start(session := first.new(), "mine")
    first.until(first.text)
    second.load(session)
    assert second.run_id() == first.run_id() and second.until(second.text) == "one "
    hold.release()
    first.reply(prompt)
    second.prompt(session, "yours")
    first.until(lambda: "three" in first.text())
    assert first.text() == second.text() == "one two three"
    assert (first.text(kind="user_message_chunk"), second.text(kind="user_message_chunk")) == ("yours", "mine")


def test_a_load_during_the_clients_own_turn_replays_it_and_the_result_still_comes(connect, model):
    model.script(says("one ", hold := Hold(), "two"))
    acp = connect()
    prompt = acp.start(session := acp.new())
    acp.until(acp.text)
    acp.seen.clear()
    acp.load(session)
    hold.release()
    assert acp.reply(prompt)["result"]["stopReason"] == "end_turn"
    assert (acp.text(kind="user_message_chunk"), acp.text()) == ("go", "one two")


def test_a_turn_outlives_its_client_and_another_may_cancel_it(connect, stack, model):
    model.script(says("kept", hold := Hold()))
    first, second = connect(), connect()
    first.start(session := first.new())
    first.until(first.text)
    assert first.close() == 0 and stack.state(session).open_turn
    second.call("session/cancel", {"sessionId": session})
    wait_for(lambda: not stack.state(session).open_turn)
    second.load(session)
    assert second.text() == "kept" and stack.state(session).turn.end.outcome == "cancelled"
    hold.release()


def test_sessions_are_listed_by_folder_in_pages(connect, tmp_path):
    acp = connect()
    opening = [acp.send("session/new", {"cwd": f"{tmp_path}/", "mcpServers": []}) for _ in range(PAGE_SESSIONS + 1)]
    made = {acp.reply(id)["result"]["sessionId"] for id in opening}
    acp.prompt(named := min(made), "A title")
    page = acp.call("session/list", {"cwd": str(tmp_path)})
    rest = acp.call("session/list", {"cwd": str(tmp_path), "cursor": page["nextCursor"]})
    listed = {entry["sessionId"]: entry for entry in page["sessions"] + rest["sessions"]}
    assert set(listed) == made and "nextCursor" not in rest and listed[named]["title"] == "A title"


def test_close_cancels_the_turn_first_and_ends_the_updates(connect, model):
    model.script(says("one", hold := Hold()), says("two"))
    acp, other = connect(), connect()
    prompt = acp.start(session := acp.new())
    hold.wait_until_reached()
    acp.call("session/close", {"sessionId": session})
    assert acp.replies[prompt]["result"]["stopReason"] == "cancelled"
    acp.seen.clear()
    other.prompt(session)
    assert acp.call("session/close", {"sessionId": "never_made"}) == {} and len(acp.seen) == 1
    hold.release()


def test_delete_stops_the_clients_own_turn_but_not_anothers(connect, stack, model):
    model.script(says(hold := Hold()))
    acp, other = connect(), connect()
    prompt = acp.start(session := acp.new())
    hold.wait_until_reached()
    other.load(session)
    assert other.ask("session/delete", {"sessionId": session})["error"]["data"]["type"] == "session_busy"
    assert acp.call("session/delete", {"sessionId": session}) == acp.call("session/delete", {"sessionId": session})
    assert acp.replies[prompt]["result"]["stopReason"] == "cancelled" and not stack.home.session(session).exists()
    assert other.prompt(session)["error"]["code"] == -32002
    hold.release()


def test_options_change_the_model_and_the_mode_for_every_client(connect, model):
    acp, other = connect(), connect()
    other.load(session := acp.new())
    changed = acp.call("session/set_config_option", {"sessionId": session, "configId": "model", "value": "other"})
    assert [option["currentValue"] for option in changed["configOptions"]] == ["allow", "other"]
    acp.call("session/set_mode", {"sessionId": session, "modeId": "ask"})
    other.wait(lambda frame: update_of(frame).get("currentModeId") == "ask")
    told = other.updates("config_option_update")[-1]["configOptions"]
    assert [option["currentValue"] for option in told] == ["ask", "other"]
    acp.prompt(session)
    assert model.requests[-1]["model"] == "other-model"


def test_a_load_from_another_folder_says_where_the_session_works(connect, tmp_path):
    acp = connect()
    acp.load(acp.new(), cwd=str(tmp_path))
    told = acp.text(kind="agent_thought_chunk").replace("\\_", "_")
    assert f"works in {acp.cwd}" in told and "perdure sessions move" in told


def test_a_client_is_told_of_a_rewind_and_goes_on_from_it(connect, stack, model):
    model.script(says("one "), says("two "), says("three"))
    acp, later = connect(), connect()
    acp.prompt(session := acp.new())
    acp.prompt(session)
    stack.cli("sessions", "rewind", session, "--to-turn", "1")
    acp.until(lambda: "rewound to turn 1" in acp.text(kind="agent_thought_chunk"))
    assert acp.prompt(session)["result"]["stopReason"] == "end_turn" and acp.text() == "one two three"
    later.load(session)
    assert later.text() == "one three"


def test_a_prompt_is_answered_though_its_turn_was_rewound_while_the_client_was_behind(connect, own_stack, model):
    model.script(says("one ", hold := Hold(), "two"), says("three"))
    acp = connect(on=own_stack)
    prompt = acp.start(session := acp.new())
    acp.until(acp.text)
    acp.process.send_signal(signal.SIGSTOP)
    try:
        own_stack.kill("transport")
        hold.release()
        wait_for(lambda: own_stack.records(session, "end"))
        own_stack.cli("sessions", "rewind", session, "--to-turn", "0")
    finally:
        acp.process.send_signal(signal.SIGCONT)
    assert acp.reply(prompt)["result"]["stopReason"] == "cancelled"
    assert acp.prompt(session)["result"]["stopReason"] == "end_turn" and acp.text() == "one three"
