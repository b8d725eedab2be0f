"""A person talks to the agent in a chat."""

import json
import re

import pytest

from tests.rig import Hold, calls, fails, says, wait_for
from tests.rig.pictures import picture, pictures_in

from .phone import health, obey, session_of, sessions, until_sent
from .telegram import ADA, refusal


def test_each_chat_group_and_topic_is_a_session_and_is_answered_in_place(stack, model, phone):
    obey(model)
    stack.cli("up")
    places = {"private": (ADA, None), "group": (-500, None), "one topic": (-500, 7), "another": (-500, 8)}
    for words, (chat, topic) in places.items():
        phone.write(words, chat=chat, topic=topic)
    phone.write("again", chat=-500, topic=7)
    for words, place in (places | {"again": (-500, 7)}).items():
        answer = phone.sees(f"You said: {words}")
        assert (answer.chat, answer.topic) == place
    assert sessions(stack) == {"private": 1, "group": 1, "one topic": 2, "another": 1}
    (user,) = stack.records(session_of(stack, "private"), "user")
    assert (user["speaker"], user["unattended"], user["reply_to"]) == ("Ada (42)", True, "phone:42")
    assert not any(b"Ada" in body for body in model.bodies)


@pytest.mark.parametrize("allow", [[ADA], []], ids=["others", "an empty list"])
def test_whoever_is_not_allowed_gets_nothing_and_the_operator_sees_their_id(stack, model, phone, allow):
    stack.configure(phone.table(allow=allow))
    stack.cli("up")
    strangers = [7, 8, *([] if allow else [ADA])]
    for user in strangers:
        phone.write("Let me in.", user=user, name="Eve\x1b[2J", is_bot=user == 8)
        phone.write("/status", user=user)
    phone.until_read()
    assert [one["id"] for one in health(stack)["strangers"]] == list(map(str, strangers))
    listed = stack.cli("channel", "list").stderr
    assert "7 'Eve" in listed and "\x1b" not in listed
    assert not (phone.sent or model.requests or sessions(stack))
    assert "Let me in" not in "".join(path.read_text() for path in stack.home.root.rglob("*.jsonl"))


def test_messages_queue_behind_the_open_turn_while_the_chat_shows_work(stack, model, phone):
    model.script(says(hold := Hold(), "one"), says("two"), says("three"))
    stack.cli("up")
    for words in ("first", "second", "third"):
        phone.write(words)
    hold.wait_until_reached()
    phone.until_read()
    wait_for(lambda: {"chat_id": ADA, "action": "typing"} in phone.asked("sendChatAction"), "the sign of work")
    hold.release()
    phone.sees("three")
    assert phone.texts() == ["one", "two", "three"]
    assert [user["content"] for user in stack.records(session_of(stack, "first"), "user")] == [
        "first",
        "second",
        "third",
    ]


def test_a_message_wakes_a_turn_that_waits_and_joins_it(stack, model, phone):
    model.script(calls("wait", {"seconds": 86400}, "I will look again tomorrow."), says("Stopped waiting."))
    stack.cli("up")
    phone.write("Watch the build.")
    assert "Waiting since" in phone.sees("I will look again tomorrow.").text
    phone.write("It is green now.")
    phone.sees("Stopped waiting.")
    assert sessions(stack) == {"Watch the build.": 1} and model.last_text() == "It is green now."


def test_messages_that_came_just_before_a_wait_do_not_sit_it_out(stack, model, phone):
    model.script(calls("wait", {"seconds": 86400}, hold := Hold()), says("Noted."))
    stack.cli("up")
    for words in ("Watch the build.", "Of main.", "And of next."):
        phone.write(words)
    phone.until_read()
    hold.release()
    phone.sees("Noted.")
    assert sessions(stack) == {"Watch the build.": 1} and not stack.state(session_of(stack, "Watch")).inbox
    assert 0 < model.bodies[-1].index(b"Of main.") < model.bodies[-1].index(b"And of next.")


def test_an_outage_is_told_once_and_a_message_has_the_model_tried_now(stack, model, phone):
    stack.set(limits_max_retries=0)
    model.script(fails(429, "slow down", {"Retry-After": "900"}), says("Back."), says("Yes."))
    stack.cli("up")
    phone.write("Hello.")
    phone.sees("Waiting for the model")
    phone.write("Are you there?")
    phone.sees("Yes.")
    assert phone.texts()[1:] == ["Back.", "Yes."]


def test_a_failure_and_a_cut_answer_say_so(stack, model, phone):
    model.script(fails(400, "<b>content</b> *policy*"), says("It is safe if you do n", finish="length"))
    stack.cli("up")
    phone.write("One.")
    failure = phone.sees("The turn failed.")
    assert "<b>content</b> *policy*" in failure.text and not failure.entities
    phone.write("Two.")
    assert "limit on output" in phone.sees("It is safe if you do n").text


def test_stop_new_and_status(stack, model, phone):
    model.script(says(hold := Hold(), "never"), says("fresh"), says("fresher"))
    stack.cli("up")
    phone.write("/status")
    phone.sees("no session here yet")
    phone.write("Begin.")
    hold.wait_until_reached()
    phone.write("!STATUS")
    assert "This chat's id: 42" in phone.sees("It is working.").text
    phone.write("/stop@other_bot")
    phone.write("/stop@agent_bot")
    phone.sees("The turn was cancelled.")
    phone.write("/stop")
    phone.sees("No turn is running.")
    assert phone.texts().count("Stopping turn 1.") == 1
    phone.write("/new")
    phone.write("Second.")
    phone.sees("fresh")
    phone.write("/new Third.")
    phone.sees("fresher")
    phone.write("/etc/hosts is broken")
    phone.sees("fresher", times=2)
    assert sessions(stack) == {"Begin.": 1, "Second.": 1, "Third.": 2}


def test_photos_and_files_reach_the_model(stack, model, phone):
    stack.cli("up")
    sizes = [phone.upload(picture(2, 2), width=2), phone.upload(large := picture(40, 40), width=40)]
    phone.write(photo=sizes, caption="What is this?")
    phone.write(document=phone.upload("Grüße\r\n".encode("utf-16"), file_name="notes.txt"))
    phone.sees("ok", times=2)
    assert pictures_in(model.bodies[0]) == [large] and "What is this?" in model.last_text(0)
    assert "notes.txt" in model.last_text() and "Grüße" in model.last_text()


def test_an_attachment_that_cannot_be_used_is_refused_with_the_reason_and_the_chat_goes_on(stack, model, phone):
    stack.cli("up")
    phone.write(document={"file_id": "never fetched", "file_name": "disk.iso", "file_size": 4 * 10**9})
    phone.write(document=phone.upload(b"x" * (9 << 20), file_name="liar.txt", file_size=1), caption="Read it.")
    phone.write(document=phone.upload(b"\0\1\2\3" * 9, file_name="a.out"))
    phone.write(voice={"file_id": "voice"})
    phone.write(new_chat_members=[])
    phone.add(message={"message_id": "what", "chat": None})
    phone.sees("only text, photos and files")
    phone.faults["getFile"].extend([(500, b"<html>")] * 3)
    phone.write(document=phone.upload(b"text", file_name="lost.txt"))
    phone.write("Still there?")
    phone.sees("ok")
    reasons = [
        "'disk.iso': it is over the limit",
        "'liar.txt': it is over",
        "it is binary",
        "only text",
        "answered 500",
    ]
    assert all(reason in text for reason, text in zip(reasons, phone.texts()[:-1], strict=True)), phone.texts()
    assert len(model.requests) == 1 and stack.process_log().count("skipped a message") >= 4


def test_markdown_is_rendered_and_html_and_mentions_stay_text(stack, model, phone):
    text = "# 😀 Plan\n\n**Bold** <b>x</b> List<int> a || b || c @everyone [me](tg://user?id=1)\n\n```sh\nls *.py\n```"
    model.script(says(f"{text}\n\n- [docs](https://example.com/a)\n- `x`"))
    stack.cli("up")
    phone.write("Go.")
    answer = phone.sees("Plan")
    assert answer.text == (
        "😀 Plan\n\nBold <b>x</b> List<int> a || b || c @everyone [me](tg://user?id=1)\n\nls *.py\n\n• docs\n• x"
    )
    assert answer.styled("bold") == ["😀 Plan", "Bold"] and answer.styled("pre") == ["ls *.py"]
    assert answer.styled("code") == ["@everyone", "x"] and answer.styled("text_link") == ["docs"]
    assert phone.asked("sendMessage")[0]["link_preview_options"] == {"is_disabled": True}


def test_markup_that_is_refused_arrives_as_it_was_written(stack, model, phone):
    phone.refuse = lambda method, asked: asked.get("entities") and refusal(400, "Bad Request: entity URL 'a/chat'")
    model.script(says("**2*3*4** in __init__"))
    stack.cli("up")
    phone.write("Go.")
    phone.sees("init")
    assert phone.texts() == ["**2*3*4** in __init__"]


def test_a_long_answer_is_split_between_words_and_its_code_stays_code(stack, model, phone):
    lines = [f"line_{number} = __x__ * {number}" for number in range(600)]
    words = " ".join(f"w{number}x 😀" for number in range(1500))
    model.script(says(f"{words}\n\n```python\n" + "\n".join(lines) + "\n```\n\nThe end."))
    stack.cli("up")
    phone.write("Tell me all.")
    phone.sees("The end.")
    assert re.findall(r"w(\d+)x", "\n".join(phone.texts())) == list(map(str, range(1500)))
    assert "\n".join(code for message in phone.sent for code in message.styled("pre")) == "\n".join(lines)


def test_a_chat_has_a_workspace_in_the_home_unless_one_is_set_and_a_missing_one_is_named(stack, model, phone):
    obey(model)
    stack.configure(phone.table(workspace="/no/such/folder"))
    stack.cli("up")
    phone.write("run pwd")
    assert "/no/such/folder" in phone.sees("had no effect").text
    stack.configure(phone.table())
    until_sent(stack)
    phone.write("run pwd")
    phone.sees(f"{stack.home.root}/workspaces/channel.phone")


def test_a_routine_that_the_model_asks_for_reports_to_the_chat(stack, model, phone):
    model.script(calls("schedule", {"prompt": "Remind me.", "every": "1h"}), says("I will."), says("Drink water."))
    stack.cli("up")
    phone.write("Remind me hourly.", chat=-500, topic=3)
    question = phone.sees("asks for permission")
    phone.press(question, question.buttons["Allow"])
    phone.sees("I will.")
    (routine,) = stack.json("routine", "list")
    stack.cli("routine", "run", routine["name"])
    report = phone.sees("Drink water.")
    assert (report.chat, report.topic) == (-500, 3)


def test_the_process_log_follows_a_message_from_its_chat_to_its_answer_without_their_words(stack, model, phone):
    model.script(says("private answer"))
    stack.cli("up")
    phone.write("private prompt")
    phone.sees("private answer")
    wait_for(lambda: "message_sent" in stack.process_log())
    lines = [json.loads(line) for line in stack.cli("logs", "--json").stdout.splitlines()]
    story = {line["event"]: line for line in lines if line["session"]}
    assert story["turn_started"]["fields"]["origin"] == "channel phone" and "private" not in stack.process_log()
    assert story["message_heard"]["session"] == story["turn_ended"]["session"] == story["message_sent"]["session"]
