"""The endpoint reads each record of a chat's session once, and notices a log that is no longer the one it read."""

import psutil

from tests.rig import calls, says

from .chats import WebChat, sent

PLAN_CHARACTERS = 200_000


def test_a_message_or_a_regenerated_one_does_not_read_earlier_turns_again(web):
    chat = WebChat(web)
    web.model.script(calls("plan", {"tasks": ["look"], "padding": "x" * PLAN_CHARACTERS}), says("ok"))
    chat.ask("one")
    web.stack.cli("sessions", "compact", chat.session)
    transport = psutil.Process(web.stack.pids()["transport"])
    before = transport.io_counters().read_chars
    for _ in range(2):
        chat.ask("one", "ok", "two")
    assert chat.outcomes() == ["done"] * 3
    assert transport.io_counters().read_chars - before < PLAN_CHARACTERS


def test_a_chat_sees_what_other_clients_did_to_its_session_between_two_messages(web):
    chat = WebChat(web)
    chat.ask("one")
    chat.ask("one", "ok", "two")
    session = chat.session
    web.stack.cli("sessions", "rewind", session, "--to-turn", 1)
    web.ok(f"/api/sessions/{session}/prompt", {"content": "from the console", "wait": True})
    chat.ask("one", "ok", "from the console", "ok", "three")
    assert (chat.session, sent(web)) == (session, ["one", "ok", "from the console", "ok", "three"])


def test_a_session_that_was_deleted_and_begun_again_is_read_afresh(web):
    chat = WebChat(web)
    chat.ask("one")
    session = chat.session
    web.stack.cli("sessions", "delete", session, "--yes")
    chat.ask("uno", "ok", "dos")
    chat.ask("uno", "ok", "dos", "ok", "tres")
    assert (chat.session, sent(web)) == (session, ["uno", "ok", "dos", "ok", "tres"])
