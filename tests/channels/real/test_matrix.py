"""A person and a bot on a real Synapse. That a message had no effect is shown by the answer to a later one."""

import math
import shutil
from contextlib import closing

import pytest

from perdure.protocol.messages.attached import MAX_FILE_BYTES
from perdure.workers.transport.channels.services.matrix import ENCRYPTED, UNREADABLE
from tests.rig import Hold, calls, says, wait_for
from tests.rig.pictures import opened, picture, pictures_in

from .chat import prompt_of
from .proxy import LossyProxy

pytestmark = pytest.mark.slow

COMMAND = "echo 'a <b> & *c*' > /dev/null\n" + "true && " * 40 + "echo ran >> ran.txt"
ENCRYPTION = {"algorithm": "m.megolm.v1.aes-sha2"}


@pytest.fixture
def proxy(synapse):
    with closing(LossyProxy(synapse.port)) as server:
        yield server


@pytest.fixture
def asking(chat, model):
    """The model runs COMMAND for the prompt "go", and needs permission."""

    def respond(request):
        if request["messages"][-1]["role"] == "user" and prompt_of(request) == "go":
            return calls("run", {"command": COMMAND})
        return says(f"Heard {prompt_of(request)}")

    model.respond = respond
    chat.stack.set(tools_approval="ask")


def edits_of(chat, message):
    contents = (one["content"] for one in chat.messages())
    relation = {"rel_type": "m.replace", "event_id": message["event_id"]}
    return [content["m.new_content"]["body"] for content in contents if content.get("m.relates_to") == relation]


def thread_of(message):
    relation = message["content"].get("m.relates_to", {})
    return relation["event_id"] if relation.get("rel_type") == "m.thread" else None


def test_a_first_start_makes_no_turn_of_history_and_hears_what_is_written_right_after_it(chat, stack):
    for number in range(25):
        chat.say(f"old {number}")
    chat.configure()
    stack.cli("up")
    chat.ask("new")
    assert chat.prompts() == [["new"]]
    assert chat.texts() == ["Heard new"]


def test_a_first_start_that_cannot_log_in_at_once_hears_all_that_was_written_meanwhile(chat, stack):
    chat.say("old")
    chat.token_file.write_text("not-a-real-token")
    chat.configure()
    stack.cli("up")
    written = [f"number {number}." for number in range(25)]
    for text in written:
        chat.say(text)
    chat.token_file.write_text(chat.bot.token)
    chat.wait_for(f"Heard {written[-1]}")
    assert chat.prompts() == [written]


def test_an_invitation_is_accepted_and_only_what_follows_it_is_heard(chat):
    chat.up()
    room = chat.ada.make_room()
    chat.say("before", room)
    chat.ada.invite(room, chat.bot)
    chat.ask("after", room)
    assert chat.prompts() == [["after"]]


@pytest.mark.parametrize("visibility", ["shared", "invited"])
def test_what_is_written_between_the_invitation_and_the_join_is_heard(chat, stack, visibility):
    chat.up()
    stack.cli("down")
    history = {"type": "m.room.history_visibility", "content": {"history_visibility": visibility}}
    room = chat.ada.make_room(initial_state=[history])
    chat.say("before", room)
    chat.ada.invite(room, chat.bot)
    chat.say("between", room)
    stack.cli("up")
    chat.wait_for("Heard between", room)
    chat.ask("after", room)
    assert chat.prompts() == [["between", "after"]]


def test_a_stranger_gets_nothing_and_is_listed_until_they_are_allowed(chat, synapse):
    chat.up()
    eve = synapse.user("eve")
    room = eve.make_room(chat.bot)
    (stranger,) = wait_for(lambda: chat.health()["strangers"], "the stranger to be listed")
    assert (stranger["id"], stranger["chat"]) == (eve.id, room)

    chat.ada.invite(chat.room, eve)
    eve.call("POST", "rooms", chat.room, "join")
    eve.say(chat.room, "too early")
    chat.ask("one")
    assert eve.membership(room, chat.bot) == "invite"
    assert chat.texts() == ["Heard one"]

    chat.configure(allow=[chat.ada.id, eve.id])
    wait_for(lambda: eve.membership(room, chat.bot) == "join", "the bot to join")
    eve.say(room, "now")
    eve.wait_for_message(room, chat.bot, "Heard now")
    assert chat.prompts() == [["now"], ["one"]]
    assert chat.health()["strangers"] == []


def test_a_join_that_fails_for_a_while_is_tried_again(chat, proxy):
    chat.up(url=proxy.url)
    proxy.failing_joins = 2
    room = chat.ada.make_room(chat.bot)
    chat.ask("hello", room)
    assert not proxy.failing_joins


def test_an_invitation_to_a_room_that_everybody_has_left_holds_up_nothing(chat, stack):
    chat.up()
    stack.cli("down")
    chat.ada.call("POST", "rooms", chat.ada.make_room(chat.bot), "leave")
    stack.cli("up")
    chat.ask("still there?")
    assert chat.health()["state"] == "up"


def test_sixty_messages_written_while_the_stack_was_down_are_answered_in_order(chat, stack):
    chat.up()
    chat.ask("first")
    stack.cli("down")
    written = [f"number {number}." for number in range(60)]
    for text in written:
        chat.say(text)
    stack.cli("up")
    wait_for(lambda: chat.state().sent > len(written), "every answer")
    assert chat.prompts() == [["first", *written]]
    assert chat.texts() == [f"Heard {text}" for text in ["first", *written]]


def test_a_thread_is_a_session_of_its_own_and_is_answered_in_the_thread(chat):
    chat.up()
    root = chat.say("root")
    assert thread_of(chat.wait_for("Heard root")) is None
    assert thread_of(chat.ask("one", thread=root)) == root
    assert thread_of(chat.ask("two", thread=root)) == root
    assert thread_of(chat.ask("outside")) is None
    assert chat.prompts() == [["one", "two"], ["root", "outside"]]


def test_a_reply_to_a_report_and_a_thread_on_it_continue_its_session(chat, stack):
    chat.up()
    stack.cli("run", "--detach", "--notify", "chat", "-s", "nightly", "work")
    report = chat.wait_for("Session nightly (work) is done")["event_id"]
    chat.ask("in reply", reply_to=report)
    assert thread_of(chat.ask("in a thread", thread=report)) == report
    chat.say(f"> <{chat.bot.id}> Session nightly\n> is done\n\nquoting", reply_to=report)
    chat.wait_for("Heard quoting")
    chat.ask("apart")
    assert chat.prompts() == [["apart"], ["work", "in reply", "in a thread", "quoting"]]


def test_commands_show_the_session_stop_its_turn_and_begin_another(chat, stack, model):
    model.script(says(hold := Hold(), "never"), says("Heard afresh"))
    chat.up()
    chat.say("slow")
    hold.wait_until_reached()
    (session,) = chat.sessions()
    chat.say("!status")
    assert chat.room in chat.wait_for(f"Session {session} has had 1 turn. It is working.")["content"]["body"]

    chat.say("!stop")
    chat.wait_for("Stopping turn 1.")
    (end,) = wait_for(lambda: stack.records(session, "end"), "the turn to end")
    assert end["outcome"] == "cancelled"
    hold.release()

    chat.say("!new")
    chat.wait_for(f"The last one was {session}.")
    chat.ask("afresh")
    assert chat.prompts() == [["afresh"], ["slow"]]


@pytest.mark.usefixtures("asking")
def test_a_question_that_gets_two_reactions_after_everything_was_killed_runs_its_call_once(chat, stack):
    chat.up()
    chat.say("go")
    question = chat.wait_for("asks for permission")
    assert all(line in question["content"]["body"] for line in COMMAND.split("\n"))
    assert "a &lt;b&gt; &amp; *c*" in question["content"]["formatted_body"]
    wait_for(lambda: chat.state().sent, "the send to be logged")

    stack.kill("all")
    first = chat.ada.react(chat.room, question["event_id"], "👍")
    chat.ada.call("PUT", "rooms", chat.room, "redact", first, "undo")  # Synapse takes no second one beside it
    chat.ada.react(chat.room, question["event_id"], "👍")
    chat.ada.react(chat.room, question["event_id"], "👍\N{VARIATION SELECTOR-16}")
    stack.cli("up")
    chat.wait_for("Heard go")
    chat.ada.react(chat.room, question["event_id"], "👎")
    chat.ask("later")

    assert (stack.workspace / "ran.txt").read_text() == "ran\n"
    (edited,) = edits_of(chat, question)
    assert "echo ran >> ran.txt" in edited
    assert edited.endswith(f"Allowed by {chat.ada.id}.")
    assert len(chat.texts()) == 4


@pytest.mark.usefixtures("asking")
def test_a_question_that_is_settled_on_the_command_line_says_so(chat, stack):
    chat.up()
    chat.say("go")
    question = chat.wait_for("asks for permission")
    stack.cli("answer", *chat.sessions(), "deny")
    chat.wait_for("Heard go")
    (edited,) = edits_of(chat, question)
    assert edited.endswith("Denied elsewhere.")
    assert not (stack.workspace / "ran.txt").exists()


@pytest.mark.usefixtures("asking")
def test_a_reaction_counts_although_the_response_to_its_question_was_lost(chat, stack, proxy):
    chat.up(url=proxy.url)
    proxy.loses = math.inf
    chat.say("go")
    question = chat.wait_for("asks for permission")
    chat.ada.react(chat.room, question["event_id"], "👍")
    tries = len(proxy.sends)
    wait_for(lambda: len(proxy.sends) > tries + 1, "more tries, during which the reaction arrives")
    proxy.loses = 0
    chat.wait_for("Heard go")
    assert (stack.workspace / "ran.txt").read_text() == "ran\n"


def test_an_image_and_a_text_file_reach_the_model(chat, model):
    model.script(says("An image."), says("A file."))
    chat.up()
    chat.ada.share(chat.room, "dot.png", picture(3, 5), "m.image", filename="dot.png", body="What is this?")
    chat.wait_for("An image.")
    assert "What is this?" in model.last_text()
    assert [opened(data).size for data in pictures_in(model.bodies[-1])] == [(3, 5)]

    chat.ada.share(chat.room, "notes é.txt", "Buy crème.\n".encode())
    chat.wait_for("A file.")
    assert "notes é.txt" in model.last_text() and "Buy crème." in model.last_text()


def test_a_file_that_cannot_be_read_is_refused_with_a_reply(chat):
    chat.up()
    huge = b"x" * (MAX_FILE_BYTES + 1)
    chat.ada.share(chat.room, "huge.txt", huge)
    chat.ada.share(chat.room, "unmeasured.txt", huge, info={})
    chat.ada.share(chat.room, "gone.txt", b"x", url="mxc://example.com/gone")
    chat.ada.share(chat.room, "song.ogg", b"x", "m.audio")
    chat.ask("next")
    measured, unmeasured, gone, song, _ = chat.texts()
    assert "'huge.txt': it is over the limit" in measured
    assert "'unmeasured.txt': it is over the limit" in unmeasured
    assert "That message had no effect." in gone
    assert song == UNREADABLE
    assert chat.prompts() == [["next"]]


def test_the_bot_is_shown_typing_while_its_turn_runs(chat, model):
    model.script(says(hold := Hold(), "Done."))
    chat.up()
    chat.say("go")
    wait_for(lambda: chat.ada.typing(chat.room) == [chat.bot.id], "the sign")
    hold.release()
    chat.wait_for("Done.")
    wait_for(lambda: not chat.ada.typing(chat.room), "the sign to go")


def test_markup_is_rendered_while_html_and_mentions_stay_text_and_notify_nobody(chat, model):
    def highlights():
        return chat.ada.glance(chat.room)["unread_notifications"]["highlight_count"]

    levels = chat.ada.call("GET", "rooms", chat.room, "state", "m.room.power_levels")
    chat.ada.call(
        "PUT", "rooms", chat.room, "state", "m.room.power_levels", body=levels | {"notifications": {"room": 0}}
    )
    answer = f"**Bold** and `code` <img src=x> @room {chat.ada.id}\n\n- [one](https://example.com/a)"
    model.script(says(answer))
    chat.up()
    chat.say("go")
    content = chat.wait_for("Bold")["content"]
    assert content["body"] == answer
    for piece in (
        "<strong>Bold</strong>",
        "<code>code</code>",
        "&lt;img src=x&gt;",
        '<a href="https://example.com/a">',
    ):
        assert piece in content["formatted_body"]
    assert highlights() == 0

    chat.bot.send(chat.room, {"msgtype": "m.text", "body": "@room", "m.mentions": {"room": True}})
    assert wait_for(highlights, "a real mention to be counted") == 1


def test_a_long_answer_arrives_whole_and_in_order_although_its_markup_is_too_large(chat, model):
    lines = [f"{number} {'長い😀 ' * 10}end" for number in range(600)] + [
        f"{number} {'&' * 80}" for number in range(200)
    ]
    lines += [f"{number} {'*&* ' * 20}end" for number in range(200)] + ["\x01" * 80 + "end"] * 200 + ["The last line."]
    model.script(says("\n".join(lines)))
    chat.up()
    chat.say("go")
    chat.wait_for("The last line.")
    assert "\n".join(chat.texts()).split("\n") == lines
    assert {"formatted_body" in message["content"] for message in chat.messages()} == {True, False}


def test_edits_notices_and_malformed_messages_are_not_prompts(chat):
    chat.up()
    first = chat.say("one")
    edit = {"m.new_content": {"msgtype": "m.text", "body": "two"}}
    edit["m.relates_to"] = {"rel_type": "m.replace", "event_id": first}
    chat.ada.send(chat.room, {"msgtype": "m.text", "body": "* two", **edit})
    chat.ada.send(chat.room, {"msgtype": "m.notice", "body": "I am a bot."})
    chat.ada.send(chat.room, {"msgtype": "m.file", "body": "odd", "url": 7})
    chat.ada.react(chat.room, first, "👍")
    chat.ask("three")
    assert chat.prompts() == [["one", "three"]]
    assert chat.texts() == ["Heard one", "Heard three"]


def test_a_message_whose_optional_fields_are_null_is_heard(chat):
    chat.up()
    chat.ada.send(chat.room, {"msgtype": "m.text", "body": "one", "m.relates_to": None})
    chat.ada.share(chat.room, "two.txt", b"two", filename=None, info=None)
    chat.ask("three")
    (prompts,) = chat.prompts()
    assert len(prompts) == 3


def test_an_encrypted_room_is_told_plainly_that_it_cannot_be_read(chat):
    chat.up()
    room = chat.ada.make_room(chat.bot, initial_state=[{"type": "m.room.encryption", "content": ENCRYPTION}])
    chat.wait_for(ENCRYPTED, room)
    chat.ada.send(room, {**ENCRYPTION, "ciphertext": "AAAA", "session_id": "s"}, "m.room.encrypted")
    chat.ask("in the clear", room)
    assert chat.texts(room) == [ENCRYPTED, ENCRYPTED, "Heard in the clear"]
    assert chat.prompts() == [["in the clear"]]


def test_a_send_whose_response_is_lost_gives_one_message(chat, proxy):
    chat.up(url=proxy.url)
    proxy.loses = 2  # aiohttp repeats a PUT once by itself
    chat.ask("one")
    chat.ask("two")
    assert chat.texts() == ["Heard one", "Heard two"]
    assert proxy.sends[0] == proxy.sends[1] == proxy.sends[2]


def test_the_parts_of_an_answer_wait_for_the_servers_rate_limit(chat, stack, model, synapse):
    lines = [f"{number} {'word ' * 15}end" for number in range(350)]
    model.script(says("\n".join(lines)))
    synapse.slow_down(chat.bot, per_second=1)
    chat.up()
    chat.say("go")
    chat.wait_for(lines[-1])
    assert "\n".join(chat.texts()).split("\n") == lines
    assert "has asked for a wait" in stack.process_log()


def test_a_room_that_has_removed_the_bot_holds_up_no_other_and_gets_its_report_after_a_new_invitation(chat, stack):
    other = chat.ada.room_with(chat.bot)
    chat.up()
    chat.ada.call("POST", "rooms", chat.room, "kick", body={"user_id": chat.bot.id})
    stack.cli("run", "--notify", "chat", "work")
    wait_for(lambda: f"must invite {chat.bot.id}" in chat.health()["reason"], "the refusal to be shown")
    chat.ask("elsewhere", other)
    chat.ada.invite(chat.room, chat.bot)
    chat.wait_for("Heard work")


def test_a_revoked_token_shows_in_status_and_a_new_one_delivers_the_backlog(chat, stack):
    chat.up()
    tokens = [chat.bot.token]
    chat.ask("one")
    chat.bot.log_out()
    stack.cli("run", "--notify", "chat", "work")
    wait_for(lambda: "Heard work" in str(chat.state().outgoing), "a report that cannot be sent")
    chat.say("two")
    wait_for(lambda: "refuses the token" in stack.cli("status").stdout, "status to show it")
    chat.say("three")
    health = chat.health()
    assert health["state"] == "failing" and health["backlog"]

    chat.bot.log_in()
    tokens.append(chat.bot.token)
    chat.token_file.write_text(chat.bot.token)
    chat.wait_for("Heard three")
    wait_for(lambda: chat.health()["state"] == "up", "the channel to be up")
    assert [text.split("\n")[-1] for text in chat.texts()] == ["Heard one", "Heard work", "Heard two", "Heard three"]

    stack.cli("down")
    for folder in (stack.home.logs, stack.home.sessions, stack.home.channel_logs):
        stored = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
        assert stored and not any(token.encode() in stored for token in tokens)


def test_a_restored_backup_neither_sends_old_messages_nor_runs_what_was_written_since(chat, stack):
    chat.up()
    chat.ask("before")
    chat.bot.log_out()
    stack.cli("run", "--notify", "chat", "work")
    wait_for(lambda: "Heard work" in str(chat.state().outgoing), "a report that cannot be sent")
    stack.cli("backup", archive := stack.root / "backup.tar.gz")

    def renew_token():
        chat.bot.log_in()
        chat.token_file.write_text(chat.bot.token)

    renew_token()
    chat.ask("since")
    chat.wait_for("Heard work")
    sent = chat.texts()
    stack.cli("down")
    renew_token()  # of another device, for which Synapse would take a repeat for a new message
    shutil.rmtree(stack.home.root)
    stack.cli("restore", archive)
    stack.cli("up")
    chat.ask("after")
    assert chat.texts() == [*sent, "Heard after"]
    assert chat.prompts() == [["before", "after"], ["work"]]


def test_channel_add_with_flags_joins_the_room_sends_a_test_and_listens(chat, stack, synapse):
    room = chat.ada.make_room(chat.bot)
    flags = ["--kind", "matrix", "--url", synapse.url, "--token-stdin", "--allow", chat.ada.id, "--to", room]
    refused = stack.cli("channel", "add", "chat", *flags, input=b"not-a-real-token\n", code=1)
    assert "refuses the token" in refused.stderr and "Nothing was kept." in refused.stderr

    added = stack.cli("channel", "add", "chat", *flags, input=chat.bot.token.encode())
    assert f"Sent a test message to {room}, as {chat.bot.id}." in added.stderr
    chat.ask("hello", room)
    assert chat.texts(room) == ["This is a test of the channel chat. Perdure can reach you here.", "Heard hello"]
    assert chat.bot.token not in stack.home.config.read_text()
