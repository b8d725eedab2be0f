"""A permission is asked for in a chat, and given there or elsewhere."""

import re

import pytest

from tests.rig import Hold, calls, says, wait_for
from tests.rig.clock import settable_clock

from .phone import health, obey, reboot, session_of, until_health, until_sent
from .telegram import LOST

COMMAND = "echo ran >> effects"


@pytest.fixture(autouse=True)
def _asking(stack, model):
    stack.set(tools_approval="ask")
    obey(model)


def ask(stack, phone, command=COMMAND):
    stack.cli("up")
    phone.write(f"run {command}")
    return phone.sees("or send /allow")


def code_of(question):
    return re.search(r"/allow (\w+)", question.text)[1]


def effects(stack):
    return path.read_text().split() if (path := stack.workspace / "effects").exists() else []


def test_a_button_pressed_twice_days_later_after_a_reboot_runs_the_call_once(stack, phone):
    set_clock = settable_clock(stack)
    question = ask(stack, phone)
    allow, deny = question.buttons["Allow"], question.buttons["Deny"]
    assert question.styled("pre") == [f"run {COMMAND}"]
    until_health(stack, backlog=0)
    reboot(stack)
    set_clock(3 * 86400)
    phone.press(question, allow, user=7)
    phone.press(question, allow)
    phone.press(question, allow)
    stack.cli("up")
    phone.sees("Result:")
    assert question.text.endswith(f"run {COMMAND}\n\nAllowed by Ada.") and not question.buttons
    phone.press(question, deny)
    wait_for(lambda: len(phone.asked("answerCallbackQuery")) == 3, "each press to be acknowledged")
    assert phone.asked("answerCallbackQuery")[-1]["text"] == "Allowed by Ada."
    assert effects(stack) == ["ran"] and len(phone.sent) == 2


def test_a_reaction_answers_and_a_denial_brings_its_reason(stack, model, phone):
    question = ask(stack, phone)
    until_health(stack, backlog=0)
    phone.react(question, "🔥")
    phone.react(question, "👍")
    phone.sees("Result:")
    phone.write("run rm -r build")
    phone.sees("rm -r build")
    phone.write("!deny Not on a Friday.")
    phone.sees("The user's reason: Not on a Friday.")
    assert "Denied by Ada: run rm -r build" in phone.texts() and effects(stack) == ["ran"]


def test_an_answer_that_overtakes_the_services_word_that_its_question_arrived_counts(stack, phone):
    phone.responses["sendMessage"] = hold = Hold()
    ask(stack, phone)
    polls = len(phone.asked("getUpdates"))
    wait_for(lambda: phone.polls_held, "a poll")
    phone.write("/deny Not on a Friday.")
    wait_for(lambda: not phone.polls_held or len(phone.asked("getUpdates")) > polls, "the answer to be fetched")
    hold.release()
    phone.sees("The user's reason: Not on a Friday.")


def test_with_several_open_a_code_or_a_reply_says_which(stack, phone):
    stack.cli("up")
    for name in "abc":
        stack.cli("run", "--detach", "--notify", "phone", "-s", name, f"run echo {name} >> effects")
    a, b, c = (phone.sees(f"Session {name} asks") for name in "abc")
    codes = list(map(code_of, (a, b, c)))
    phone.write("/allow")
    assert all(code in phone.sees("Say which").text for code in codes)
    phone.write("/allow if the tests pass")
    phone.sees("Nothing was allowed")
    phone.write(f"/allow {codes[1].upper()}")
    phone.sees("Session b (run echo b >> effects) is done")
    phone.write("/deny", reply_to=a)
    phone.sees("Session a (run echo a >> effects) is done")
    phone.write(f"/allow {codes[0]}")
    phone.sees("That question is no longer open. Denied by Ada")
    assert effects(stack) == ["b"] and health(stack)["questions"] == 1


def test_allow_sent_twice_does_not_allow_the_next_question_unseen(stack, model, phone):
    model.script(calls("run", {"command": COMMAND}), calls("run", {"command": "echo unseen >> effects"}, id="2"))
    ask(stack, phone)
    until_health(stack, backlog=0)
    stack.cli("down")
    for _ in range(30):
        phone.write("/allow")
    stack.cli("up")
    phone.sees("echo unseen")
    phone.until_read()
    assert effects(stack) == ["ran"] and stack.state(session_of(stack, "run")).open_turn.open_question


@pytest.mark.parametrize(
    ("command", "outcome"),
    [(("answer", "allow"), "Allowed elsewhere."), (("cancel",), "Its turn ended before it was answered.")],
)
def test_a_question_that_is_settled_elsewhere_says_so(stack, phone, command, outcome):
    question = ask(stack, phone)
    stack.cli(command[0], session_of(stack, "run"), *command[1:])
    assert phone.sees(outcome) is question and not question.buttons


def test_an_answer_that_names_its_question_settles_no_later_one(stack, model, phone):
    model.script(calls("run", {"command": COMMAND}), calls("run", {"command": "echo unseen >> effects"}, id="2"))
    ask(stack, phone)
    session = session_of(stack, "run")
    answer = "answer", "--question", stack.state(session).open_turn.open_question.seq, session, "allow"
    stack.cli(*answer)
    phone.sees("echo unseen")
    assert "no longer open" in stack.cli(*answer, code=1).stderr and effects(stack) == ["ran"]


def test_one_that_expires_says_so_in_a_new_message_if_its_own_was_deleted(stack, phone):
    set_clock = settable_clock(stack)
    question = ask(stack, phone)
    phone.sent.remove(question)
    set_clock(8 * 86400)
    assert f"run {COMMAND}" in phone.sees("Nobody answered in time, so it was not run.").text


def test_a_message_behind_a_question_says_how_to_answer_and_then_has_its_turn(stack, phone):
    code = code_of(ask(stack, phone))
    phone.write("yes")
    assert f"/allow {code}" in phone.sees("That is queued behind a question").text
    phone.write("/allow")
    phone.sees("You said: yes")
    assert effects(stack) == ["ran"]


def test_a_long_diff_arrives_whole_with_the_buttons_at_its_end(stack, model, phone):
    (stack.workspace / "notes.md").write_text("precious\n")
    lines = [f"``` **{number}** <b> @all \u202e" for number in range(700)]
    model.script(calls("write_file", {"path": "notes.md", "content": "\n".join(lines) + "\n"}), says("Written."))
    ask(stack, phone)
    shown = "\n".join(code for message in phone.sent for code in message.styled("pre")).split("\n")
    assert shown[2:] == ["-precious", *(f"+{line[:-1]}\\u202e" for line in lines)]
    assert [bool(message.buttons) for message in phone.sent] == [False] * (len(phone.sent) - 1) + [True]


def test_a_call_too_long_to_show_can_only_be_denied(stack, model, phone):
    model.script(calls("run", {"command": f"{COMMAND} # {'x' * 100_000}"}), says("Denied then."))
    stack.cli("up")
    phone.write("Go.")
    question = phone.sees("too long to show")
    assert list(question.buttons) == ["Deny"]
    phone.write("/allow")
    phone.sees("Nothing was allowed")
    phone.press(question, question.buttons["Deny"])
    phone.sees("Denied then.")
    assert not effects(stack)


def test_the_buttons_of_a_copy_whose_answer_was_lost_work_too(stack, phone):
    phone.faults["sendMessage"].append(LOST)
    phone.faults["editMessageText"].append(LOST)
    ask(stack, phone)
    repeat = phone.sees("This may be a repeat")
    phone.press(phone.sent[0], phone.sent[0].buttons["Allow"])
    phone.sees("Result:")
    until_sent(stack)
    assert effects(stack) == ["ran"] and repeat.text.endswith("Allowed by Ada.") and len(phone.sent) == 3


def test_a_helpers_question_reaches_the_chat_once(stack, model, phone):
    stack.set(tools_approval="auto")
    model.script(calls("delegate", {"task": "Do it."}), calls("run", {"command": COMMAND}), says("Did."), says("Done."))
    ask(stack, phone)
    phone.write("/allow")
    phone.sees("Done.")
    assert effects(stack) == ["ran"] and len(phone.sent) == 3 and "Allowed by Ada." in phone.sent[0].text
