"""What a closed connection and a repeated request mean, from a client that sends what Open WebUI does."""

from contextlib import closing

import pytest

from tests.rig import Hold, calls, fails, says, wait_for

from .chats import PATH, WebChat, messages, sent
from .web import DAY_S, Web, free_port, unique


@pytest.fixture
def chat(web):
    return WebChat(web)


def streaming(chat, *texts, until):
    stream = chat.stream(*texts)
    stream.until(lambda event: until in str(event.data))
    return closing(stream)


def words(stream):
    with closing(stream):
        *chunks, done = stream
    assert done.data == "[DONE]"
    return "".join(chunk.data["choices"][0]["delta"].get("content", "") for chunk in chunks)


@pytest.mark.parametrize(
    "answer", [says("Slow", Hold()), calls("wait", {"seconds": DAY_S}, "Slow")], ids=["run", "wait"]
)
def test_stop_cancels_the_turn(web, chat, answer):
    web.model.script(answer)
    with streaming(chat, "one", until="Slow"):
        pass
    assert wait_for(chat.outcomes) == ["cancelled"]


def test_stop_cancels_a_turn_that_is_not_streamed(web, chat):
    chat.ask("one")
    web.model.script(says(hold := Hold()))
    with closing(chat.send("one", "ok", "two")):
        hold.wait_until_reached()
    wait_for(lambda: chat.outcomes() == ["done", "cancelled"])


def test_regenerate_right_behind_stop_is_a_new_turn(web, chat):
    web.model.script(says("Slow", Hold()), says("Quick"))
    with streaming(chat, "one", until="Slow"):
        pass
    assert (words(chat.stream("one")), chat.outcomes(), sent(web)) == ("Quick", ["cancelled", "done"], ["one"])


def test_a_turn_is_stopped_only_when_its_last_request_leaves(web, chat):
    web.model.script(says("Slow", hold := Hold(), " and sure"))
    with streaming(chat, "one", until="Slow"):
        second = chat.stream("one")
    wait_for(lambda: web.scrape()["perdure_http_streams",] == 1)
    hold.release()
    assert words(second) == "Slow and sure"


@pytest.mark.parametrize("has_ended", [True, False], ids=["ended", "running"])
def test_an_answer_that_a_kill_took_is_given_by_regenerate_once(web, chat, has_ended):
    chat.ask("one")
    web.model.script(calls("plan", {"tasks": ["look"]}), says("Slow", hold := Hold(), " and sure"), says("Another"))
    with streaming(chat, "one", "ok", "two", until="Slow"):
        web.kill("transport")
    if has_ended:
        hold.release()
        wait_for(lambda: len(chat.outcomes()) == 2)
    again = chat.stream("one", "ok", "two")
    hold.release()
    assert (words(again), len(web.model.requests)) == ("Slow and sure", 3)
    assert chat.ask("one", "ok", "two") == "Another"


def test_an_answer_that_was_delivered_stays_so_through_a_kill(web, chat):
    web.model.script(says("First"), says("Second"))
    assert words(chat.stream("one")) == "First"
    web.kill("transport")
    assert chat.ask("one") == "Second"


def test_a_lost_answer_is_not_given_for_an_edited_message_nor_a_lost_failure_at_all(web, chat):
    for ending, prompt, outcome in (says("Lost"), "edited", "done"), (fails(400, "unwell"), "one", "failed"):
        web.model.script(says("Slow", hold := Hold(), finish=None), ending, says("New"))
        with streaming(chat, "one", until="Slow"):
            web.kill("transport")
        hold.release()
        wait_for(lambda: not web.stack.state(chat.session).open_turn)
        assert (chat.outcomes()[-1], chat.ask(prompt)) == (outcome, "New")


def test_regenerate_finds_a_lost_answer_though_other_text_was_retrieved_for_it(web, chat):
    wrapped = '### Task:\nRespond to the user query.\n<context>\n<source id="1">{}</source>\n</context>\n\nwhy?'
    web.model.script(says("Slow", hold := Hold()), says("Another"))
    with streaming(chat, wrapped.format("these facts"), until="Slow"):
        web.kill("transport")
    hold.release()
    assert chat.ask(wrapped.format("those facts")) == "Slow"


def test_neither_a_new_port_nor_a_restart_is_taken_for_stop(stack, model):
    web = Web(stack, model)
    stack.configure(f"http.port = {web.port}")
    stack.set(http_token=web.token)
    stack.cli("up")
    chat = WebChat(web)
    model.script(says("Slow", hold := Hold(), " and sure"))
    with streaming(chat, "one", until="Slow"):
        web.port = free_port()
        stack.configure(f"http.port = {web.port}")
        wait_for(web.is_listening)
    with streaming(chat, "one", until="Slow"):
        stack.cli("restart", "transport")
    hold.release()
    assert (wait_for(chat.outcomes), chat.ask("one"), len(model.requests)) == (["done"], "Slow and sure", 1)


def test_another_client_that_hangs_up_finds_its_turn_again(web):
    web.model.script(says("Slow", hold := Hold(), " and sure"))
    request = PATH, {"messages": messages("one"), "stream": True}
    headers = {"X_OpenWebUI_Chat_Id": unique(), "User_Agent": "curl/8.5.0"}
    with closing(web.stream(*request, **headers)) as first:
        first.until(lambda event: "Slow" in str(event.data))
    wait_for(lambda: web.scrape()["perdure_http_streams",] == 0)
    second = web.stream(*request, **headers)
    hold.release()
    assert words(second) == "Slow and sure" and len(web.model.requests) == 1
