"""A service that fails, and a stack that is killed or restored."""

import time

from tests.rig import Hold, Stack, says, wait_for
from tests.rig.clock import settable_clock

from .phone import health, obey, reboot, sessions, until_health, until_sent
from .telegram import ADA, LOST, TOKEN, refusal


def report(stack, words, address="phone"):
    stack.cli("run", "--notify", address, words)


def answers(phone, chat=ADA):
    return [text.rpartition("You said: ")[2] for text in phone.texts(chat)]


def test_a_send_whose_answer_is_lost_is_repeated_once_with_a_label(stack, model, phone):
    phone.faults["sendMessage"].append(LOST)
    stack.cli("up")
    phone.write("Go.")
    phone.sees("ok", times=2)
    until_sent(stack)
    assert phone.texts() == ["ok", "(This may be a repeat.)\n\nok"]


def test_a_wait_that_the_service_asks_for_outlasts_a_kill_and_the_rest_then_arrives_unlabelled(stack, model, phone):
    set_clock = settable_clock(stack)
    phone.faults["sendMessage"].extend([None, refusal(429, "Too Many Requests: retry after 149", retry_after=149)])
    model.script(says("\n\n".join(paragraphs := [letter * 3000 for letter in "abc"])))
    stack.cli("up")
    phone.write("Go.")
    until_health(stack, state="failing", backlog=1)
    stack.kill("transport")
    assert "asked for a wait" in until_health(stack, state="failing")["reason"]
    assert len(phone.asked("sendMessage")) == 2
    set_clock(150)
    stack.kill("transport")
    phone.sees("ccc")
    assert phone.texts() == paragraphs


def test_a_service_that_is_down_for_a_day_delays_no_turn_and_loses_nothing(stack, model, phone):
    set_clock = settable_clock(stack)
    obey(model)
    phone.refuse = lambda method, asked: (502, b"<html>Bad Gateway</html>")
    for words in ("one", "two", "three"):
        report(stack, words)
    phone.write("four")
    assert "answered 502" in until_health(stack, state="failing", backlog=3)["reason"]
    reboot(stack)
    set_clock(86400)
    stopped = health(stack)
    assert (stopped["state"], stopped["backlog"]) == ("stopped", 3)
    phone.refuse = lambda method, asked: None
    stack.cli("up")
    until_health(stack, state="up", backlog=0, sent=4)
    assert answers(phone) == ["one", "two", "three", "four"] and "repeat" not in "".join(phone.texts())


def test_a_rival_poller_shows_in_status_and_polling_recovers(stack, model, phone):
    conflict = refusal(409, "Conflict: terminated by other getUpdates request")
    phone.refuse = lambda method, asked: method == "getUpdates" and conflict
    stack.cli("up")
    until_health(stack, state="failing")
    assert "Stop the other program that uses this token" in stack.cli("status").stdout
    report(stack, "Reports still arrive.")
    phone.sees("is done")
    phone.refuse = lambda method, asked: None
    phone.write("Hello.")
    phone.sees("ok", times=2)
    until_health(stack, state="up")
    assert stack.process_log().count("(409)") == 1


def test_a_revoked_token_is_named_and_its_replacement_is_read_without_a_restart(stack, model, phone):
    (path := stack.root / "token").write_text(f"\ufeff{TOKEN}\r\n")
    stack.configure(phone.table(token=None, token_file=str(path)))
    stack.cli("up")
    until_health(stack, state="up")
    phone.token = "7001:AAE-the-next-token-0123456789"
    report(stack, "Go.")
    assert "revoked" in until_health(stack, state="failing", backlog=1)["reason"]
    assert "revoked" in stack.cli("channel", "test", "phone", code=1).stderr
    path.write_text(phone.token)
    assert not phone.sees("is done").text.startswith("(This may")


def test_a_chat_that_refuses_holds_up_no_other_and_gets_its_messages_later(stack, model, phone):
    obey(model)
    blocked = refusal(403, "Forbidden: bot was blocked by the user")
    phone.refuse = lambda method, asked: asked.get("chat_id") == 5 and blocked
    for words, address in (("one", "phone:5"), ("two", "phone"), ("three", "phone:5")):
        report(stack, words, address)
    phone.sees("two")
    assert "Chat 5 takes no messages" in until_health(stack, state="failing", backlog=2)["reason"]
    phone.refuse = lambda method, asked: None
    until_health(stack, state="up", backlog=0)
    assert answers(phone, 5) == ["one", "three"]


def test_reports_for_a_mistyped_chat_go_to_the_corrected_one(stack, model, phone):
    phone.refuse = lambda method, asked: asked.get("chat_id") == 24 and refusal(400, "Bad Request: chat not found")
    stack.configure(phone.table(to=24))
    report(stack, "Go.")
    until_health(stack, state="failing")
    stack.configure(phone.table())
    assert phone.sees("is done").chat == ADA


def test_a_message_that_was_begun_in_one_chat_is_whole_in_the_next(stack, model, phone):
    phone.faults["sendMessage"].extend([None, *[refusal(403, "Forbidden: bot was blocked by the user")] * 100])
    stack.configure(phone.table(to=5))
    model.script(says("a" * 3000 + "\n\n" + "b" * 3000))
    report(stack, "Go.")
    until_health(stack, state="failing")
    stack.cli("down")
    phone.faults.clear()
    stack.configure(phone.table())
    stack.cli("up")
    phone.sees("bbb")
    assert phone.texts() == [*phone.texts(5), "b" * 3000]


def test_a_backlog_that_was_cut_for_another_kind_of_service_arrives_whole(stack, model, phone):
    stack.configure(phone.table(kind="matrix", allow=[], to="!room:example.com", url="http://127.0.0.1:1"))
    model.script(says(" ".join(words := [f"w{number}" for number in range(1400)])))
    report(stack, "Go.")
    wait_for(lambda: health(stack)["waiting_since"], "the report to be posted")
    stack.configure(phone.table())
    phone.sees(words[-1])
    assert " ".join(phone.texts()).split()[-1400:] == words


def test_a_message_that_is_never_taken_is_given_up_and_counted(stack, model, phone):
    obey(model)
    phone.refuse = lambda method, asked: "poison" in asked.get("text", "") and refusal(400, "Bad Request: no")
    stack.cli("up")
    phone.write("poison")
    phone.write("water")
    phone.sees("water")
    assert health(stack)["dropped"] == 1 and "gave up a message" in stack.cli("logs", "transport").stdout


def test_an_update_that_is_given_again_or_numbered_afresh_is_one_turn(stack, model, phone):
    obey(model)
    phone.write("one")
    again = dict(phone.updates[0])
    stack.cli("up")
    phone.sees("one")
    phone.until_read()
    stack.cli("down")
    phone.next_update = 5
    phone.add(message=again["message"])
    phone.write("two")
    stack.cli("up")
    phone.sees("two")
    assert sessions(stack) == {"one": 2} and answers(phone) == ["one", "two"]


def test_a_restart_lets_a_send_finish_so_that_it_is_not_repeated(stack, model, phone):
    hold = Hold()
    phone.refuse = lambda method, asked: method == "sendMessage" and hold.block()
    stack.cli("up")
    phone.write("Go.")
    hold.wait_until_reached()
    restart = stack.spawn("restart", "transport")
    wait_for(lambda: any(worker.state == "stopping" for worker in stack.status().workers), "the worker to be stopping")
    hold.release()
    stack.finish(restart)
    until_sent(stack)
    assert phone.texts() == ["ok"]


def test_a_restored_backup_sends_nothing_old_and_its_chats_go_on(stack, model, phone):
    obey(model)
    stack.set(tools_approval="ask")
    stack.cli("up")
    phone.write("/new mine")
    phone.sees("mine")
    stack.cli("run", "--detach", "--notify", "phone", "run echo once")
    question = phone.sees("echo once")
    phone.refuse = lambda method, asked: method == "sendMessage" and refusal(429, "Too Many Requests", retry_after=1)
    report(stack, "unsent")
    until_health(stack, state="failing", backlog=1)
    stack.cli("backup", archive := stack.root / "backup.tar.gz")
    phone.refuse = lambda method, asked: None
    phone.sees("unsent")
    stack.cli("down")
    before = len(phone.sent)
    other = Stack(model.url)
    try:
        assert "send nothing from before the restore: phone" in other.cli("restore", archive).stderr
        assert health(other)["backlog"] == 0
        other.cli("up")
        phone.press(question, question.buttons["Allow"])
        phone.write("again")
        phone.sees("again")
        until_sent(other)
        assert phone.texts()[before:] == ["You said: again"] and sessions(other)["mine"] == 2
    finally:
        other.close()


def test_a_stack_that_a_client_started_stays_to_listen(stack, model, phone):
    stack.set(supervisor_idle_s=0.05)
    stack.run("Go.")
    supervisor = stack.status().pid
    began = time.monotonic()
    wait_for(lambda: len(phone.asked("getUpdates")) > 2 and time.monotonic() > began + 0.5, "more polls")
    assert stack.status().pid == supervisor
