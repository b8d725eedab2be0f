"""Setting a channel up, and seeing how it does."""

import json
import signal
import stat
import subprocess
import sys
import tomllib

import pytest

from perdure.cli.channel import table
from perdure.protocol.client import Perdure
from perdure.protocol.errors import PerdureError
from perdure.protocol.settings import Channel, config
from tests.cli.terminal.terminal import Terminal
from tests.rig import wait_for
from tests.transport.http.web import Web

from .phone import health, obey, sessions, until_health
from .telegram import ADA, TOKEN, refusal

MINE = "# Mine.\n[limits]\nmax_rounds = 9"


def test_add_walks_through_the_set_up_learns_who_the_user_is_and_ends_with_a_test_message(stack, phone):
    stack.configure(MINE)
    with Terminal(stack, "channel", "add", "phone", "--url", phone.url, columns=200) as terminal:
        terminal.see("Service")
        terminal.type("Telegram\n")
        terminal.see("Token (not shown)")
        terminal.type(f" {TOKEN} \n")
        terminal.see("Now write anything to @agent_bot.")
        for user, answer in ((7, "n"), (ADA, "y")):
            phone.write("hi", user=user)
            terminal.see(f"{user} 'Ada' in chat {user} wrote. Is that you?")
            terminal.type(f"{answer}\n")
        assert "Sent a test message to 42, as @agent_bot." in terminal.finish() and TOKEN not in terminal.raw
    text = stack.home.config.read_text()
    wanted = {"kind": "telegram", "url": phone.url, "token_file": "channels/phone.token", "allow": ["42"], "to": "42"}
    assert tomllib.loads(text)["channels"] == {"phone": {**wanted, "workspace": str(stack.workspace), "alerts": True}}
    assert text.startswith(MINE) and stat.S_IMODE((stack.home.channels / "phone.token").stat().st_mode) == 0o600
    phone.write("Hello.")
    phone.sees("ok")
    assert len(phone.sent) == 2


def test_add_keeps_nothing_if_the_token_is_refused_and_works_in_a_script(stack, phone):
    stack.configure(MINE + "\n")
    add = "channel", "add", "phone", "--kind", "telegram", "--url", phone.url, "--allow", "42, 43"
    assert "Add --token-file or --token-stdin" in stack.cli(*add, code=2).stderr
    assert "not a @name" in stack.cli(*add, "--allow", "@ada", "--token-stdin", input=b"1:a", code=1).stderr
    assert "Nothing was kept" in stack.cli(*add, "--token-stdin", input=b"1:wrong", code=1).stderr
    assert stack.home.config.read_text() == MINE + "\n" and not list(stack.home.channels.glob("*.token"))
    added = json.loads(stack.cli(*add, "--token-stdin", "--json", input=TOKEN.encode()).stdout)
    assert added == {"channel": "phone", "account": "@agent_bot", "chat": "42"} and len(phone.sent) == 1
    assert "already a channel" in stack.cli(*add, code=1).stderr


def test_add_leaves_the_token_of_a_renamed_channel_alone_and_remove_takes_the_right_one(stack, phone):
    stack.configure(phone.table("old", token=None, token_file="channels/phone.token"))
    stack.home.channels.mkdir(exist_ok=True)
    (old := stack.home.channels / "phone.token").write_text(TOKEN)
    add = "channel", "add", "phone", "--kind", "telegram", "--url", phone.url, "--allow", ADA, "--token-stdin"
    assert "Nothing was kept" in stack.cli(*add, input=b"1:wrong", code=1).stderr
    stack.cli(*add, "--no-test", input=b"2:other")
    assert old.read_text() == TOKEN and config.token_of(config.load(stack.home, {}).channels["phone"]) == "2:other"
    stack.cli("channel", "remove", "phone")
    assert list(stack.home.channels.glob("*.token")) == [old]


def test_a_strangers_message_is_not_heard_when_it_is_given_again_and_they_are_allowed(stack, phone):
    stack.configure(phone.table(allow=[]))
    phone.refuse = lambda method, asked: "offset" in asked and (502, b"")
    stack.cli("up")
    phone.write("hi")
    phone.write("Anybody there?")
    wait_for(lambda: any(asked.get("offset") == phone.next_update for asked in phone.asked("getUpdates")), "both")
    stack.configure(phone.table())
    until_health(stack, strangers=[])
    phone.write("Hello.")
    phone.sees("ok")
    assert sessions(stack) == {"Hello.": 1}


STOPS = {
    "Ctrl-C": (lambda terminal: terminal.type("\x03"), 1),
    "SIGHUP": (lambda terminal: terminal.process.send_signal(signal.SIGHUP), 129),
}


@pytest.mark.parametrize(("stop", "code"), STOPS.values(), ids=STOPS)
def test_add_keeps_nothing_if_it_is_stopped_and_offers_nobody_who_is_anonymous(stack, phone, stop, code):
    stack.configure(MINE + "\n")
    (token := stack.root / "token").write_text(TOKEN)
    add = "channel", "add", "phone", "--kind", "telegram", "--url", phone.url, "--token-file"
    assert "Add --allow and --to" in stack.cli(*add, token, code=2).stderr
    assert TOKEN not in stack.cli(*add, TOKEN, "--allow", ADA, code=1).stderr
    phone.write("hi", user=1087968824, chat=-500, sender_chat={"id": -500})
    phone.write("hi")
    with Terminal(stack, *add, str(token), columns=200) as terminal:
        terminal.see("42 'Ada' in chat 42 wrote.")
        stop(terminal)
        assert "Nothing was kept" in terminal.finish(code) and terminal.text.count("Is that you?") == 1
    assert stack.home.config.read_text() == MINE + "\n" and token.exists()


def test_remove_takes_one_table_out_and_asks_before_it_drops_messages(stack, phone):
    phone.refuse = lambda method, asked: (502, b"")
    after = "# About limits.\n[limits]\nmax_rounds = 9\n"
    stack.configure(phone.table("first") + phone.table() + after)
    stack.cli("routine", "add", "daily", "Go.", "--every", "1d", "--notify", "phone")
    stack.cli("run", "--notify", "phone", "Go.")
    wait_for(lambda: health(stack)["waiting_since"], "the report to be posted")
    until_health(stack, backlog=1)
    with_table = stack.home.config.read_text()
    stack.configure(after)
    until_health(stack, kind=None, state="failing", backlog=1)
    stack.configure(with_table)
    assert "Add --yes" in stack.cli("channel", "remove", "phone", code=1).stderr
    assert stack.json("channel", "remove", "phone", "--yes") == {
        "channel": "phone",
        "dropped": 1,
        "questions": 0,
        "routines": ["daily"],
    }
    assert stack.home.config.read_text() == phone.table("first") + after
    assert "There are: first." in stack.cli("channel", "remove", "phone", code=1).stderr
    stack.configure(phone.table())
    phone.refuse = lambda method, asked: None
    until_health(stack, state="up")
    phone.write("Hello.")
    phone.sees("ok")
    assert phone.texts() == ["ok"]


def test_remove_tells_of_a_question_that_can_no_longer_be_answered_there(stack, model, phone):
    stack.set(tools_approval="ask")
    obey(model)
    stack.cli("run", "--detach", "--notify", "phone", "run true")
    until_health(stack, questions=1, backlog=0)
    assert "It leaves 1 question open" in stack.cli("channel", "remove", "phone").stderr


def test_remove_refuses_a_channel_that_the_environment_sets(stack, phone):
    stack.configure(text := phone.table(token=None))
    stack.set(channels_phone_token=TOKEN)
    assert "set by PERDURE_CHANNELS_PHONE_TOKEN" in stack.cli("channel", "remove", "phone", code=1).stderr
    assert stack.home.config.read_text() == text


OTHERS = ['[model.headers]\na = "b"\n', '# """\n[tools] # """\ndeny = [\n"run a",\n"run b"]\n[model]\nname = "m"\n']


@pytest.mark.parametrize(
    "written",
    [
        '[channels.phone]\nallow = [\n "42",\n "43"]\nto = "42"\n',
        '[ "channels" . "ph\\u006fne" ] # """\nto = """\n[tools]\n"""\n',
    ],
)
def test_a_table_is_taken_out_however_it_is_written_and_nothing_else_is(stack, written):
    stack.configure(written.join(OTHERS))
    table.remove(stack.home, "phone")
    assert stack.home.config.read_text() == "".join(OTHERS)


def test_the_comments_above_a_table_that_is_taken_out_stay(stack):
    above, below = '[channels]\n# [channels.old]\n# to = "1"\n', '[channels.other]\nto = "43"\n'
    stack.configure(f'{above}[channels.phone]\nto = "42"\n{below}')
    table.remove(stack.home, "phone")
    assert stack.home.config.read_text() == above + below


NO_ROOM = {
    "as one inline table": 'channels = { old = { kind = "apprise", url = "json://127.0.0.1:1" } }\n',
    "over 1 MiB": "#" * config.MAX_CONFIG_BYTES,
}


@pytest.mark.parametrize(("words", "text"), NO_ROOM.items(), ids=NO_ROOM)
def test_no_table_is_added_that_would_make_the_file_unreadable(stack, words, text):
    stack.configure(text)
    with pytest.raises(PerdureError, match=words):
        table.write(stack.home, "new", Channel(kind="apprise", url="json://127.0.0.1:1"))
    assert stack.home.config.read_text() == text


def test_a_channel_that_has_no_table_of_its_own_is_left_for_its_owner_to_remove(stack):
    stack.configure(text := '[channels]\nphone.to = "42"\nother.to = "43"\n')
    with pytest.raises(PerdureError, match="no table of its own"):
        table.remove(stack.home, "phone")
    assert stack.home.config.read_text() == text


def test_an_edit_that_the_stack_ignores_is_named_beside_the_channels(stack, phone):
    stack.cli("up")
    stack.configure(phone.table(allow=["@bob"]))
    assert "earlier settings, `allow` included" in stack.cli("channel", "list").stderr
    assert "'@bob', which is no id" in stack.cli("status").stdout


def test_list_status_doctor_the_api_the_client_and_the_metrics_agree(stack, model, phone):
    assert "stopped" in stack.cli("channel", "list").stdout and stack.status() is None
    assert "There are: phone." in stack.cli("channel", "test", "fone", code=1).stderr and stack.status() is None
    web = Web(stack, model).start()
    assert web.request("/api/channels/phone/test", {}).json == {"account": "@agent_bot", "chat": "42"}
    assert web.request("/api/channels/fone/test", {}).refusal == (404, "no_such_channel")
    phone.refuse = lambda method, asked: method == "sendMessage" and refusal(400, "Bad Request: chat not found")
    assert web.request("/api/channels/phone/test", {}).refusal == (502, "channel_failed")
    web.request("/api/sessions", {"id": "a"})
    web.request("/api/sessions/a/prompt", {"content": "Go.", "notify": ["phone"], "wait": True})
    found = until_health(stack, state="failing", backlog=1)
    assert stack.json("status")["channels"] == web.request("/api/channels").json["channels"] == [found]
    with Perdure(environ=stack.env) as perdure:
        assert [(one.state, one.backlog) for one in perdure.channels.list()] == [("failing", 1)]
    metrics = web.request("/metrics").body.decode()
    assert 'perdure_channel_up{channel="phone"} 0.0' in metrics and 'channel_backlog{channel="phone"} 1.0' in metrics
    doctor = stack.cli("doctor", "--json", code=1).stdout
    assert "chat not found" in doctor and "Waiting to be sent: 1 message" in doctor
    assert TOKEN[5:] not in doctor + stack.cli("config", "show").stdout


def test_a_stack_without_a_channel_loads_none_of_their_code():
    code = "import sys; from perdure.workers import runtime; runtime.preload(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert [name for name in loaded if ".transport.channels" in name] == ["perdure.workers.transport.channels"]
    assert not {"apprise", "markdown_it"}.intersection(loaded)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ('token = "a"', "has no kind"),
        ('kind = "slack"', "one of matrix, telegram, apprise"),
        ('kind = "telegram"', "needs token or token_file"),
        ('kind = "telegram"\ntoken = "a"\nallow = ["ada"]', "'ada', which is no id"),
        ('kind = "telegram"\ntoken = "a"\nalerts = true', "no chat to send them to"),
        ('kind = "matrix"\ntoken = "a"\nurl = "example.com"', "needs its server's address"),
        ('kind = "matrix"\ntoken = "a"\nurl = "https://example.com"\nto = "#a:example.com"', "which is no id"),
        ('kind = "matrix"\ntoken = "a"\nurl = "https://example.com"\nallow = "ada:example.com"', "which is no id"),
        ('kind = "apprise"', "needs its Apprise URL"),
        ('kind = "apprise"\nurl = ["ntfys://example.com/a"]', "must be text, and its value is not"),
        ('kind = "apprise"\nurl = "ntfys://example.com/a"\nallow = [1]', "does not use"),
    ],
)
def test_a_table_that_cannot_work_is_refused_with_the_reason(stack, keys, words):
    stack.configure(f"[channels.phone]\n{keys}")
    with pytest.raises(PerdureError, match=words):
        config.load(stack.home, {})
