"""The OpenAI-compatible endpoint, mostly through the official client."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import openai
import pytest

from perdure.protocol.store.reader import session_ids
from perdure.workers.transport.http.openai.request import MAX_MESSAGES
from tests.rig import Hold, calls, fails, says, wait_for
from tests.rig.stack import API_KEY

from .chats import PATH, content, messages, read_until, sent
from .web import DAY_S, PNG_URL, unique


def test_the_official_client_holds_a_streamed_conversation_in_one_session(web, chat):
    hold = Hold()
    web.model.script(says("Hel", hold, "lo", usage=(10, 5, 17)), says("Again"))
    name = {"X-OpenWebUI-User-Name": "Zo%C3%AB M"}
    stream = chat.create("hi", stream=True, stream_options={"include_usage": True}, headers=name)
    chunks = read_until(stream, "Hel")
    hold.release()
    chunks += stream
    first = chat.session

    assert content(chunks) == "Hello"
    assert chunks[-2].choices[0].finish_reason == "stop"
    assert (chunks[-1].choices, chunks[-1].usage.prompt_tokens, chunks[-1].usage.total_tokens) == ([], 10, 17)
    second = list(chat.create("hi", "Hello", "more", stream=True))
    assert (content(second), second[-1].usage.total_tokens, chat.session) == ("Again", 15, first)
    assert sent(web) == ["hi", "Hello", "more"]
    assert [record.get("speaker") for record in chat.records("user")] == ["Zoë M", None]
    assert web.stack.json("sessions", "report", first)["chat"] == chat.id


def test_models_are_listed_and_chosen(web, client, chat):
    assert [model.id for model in client.models.list()] == ["perdure", "perdure/other"]
    assert client.models.retrieve("perdure/other").id == "perdure/other"
    chat.ask("a", model="perdure/other")
    chat.ask("a", "ok", "b", model="gpt-4o")
    chat.ask("a", "ok", "b", "ok", "c")
    assert [request["model"] for request in web.model.requests] == ["second", "second", "scripted"]
    with pytest.raises(openai.NotFoundError):
        chat.ask("a", model="perdure/missing")


def test_unreported_usage_is_absent_and_a_cut_reply_says_length(web, chat):
    web.model.script(says("cut", usage=None, finish="length"))
    answer = chat.create("hi")
    assert (answer.usage, answer.choices[0].finish_reason) == (None, "length")


def test_an_answer_that_is_not_streamed_tells_of_an_image_that_was_left_out(web, chat):
    damaged = {"type": "image_url", "image_url": {"url": PNG_URL[:62]}}
    message = chat.create([{"type": "text", "text": "look"}, damaged]).choices[0].message
    assert message.content == "ok" and "damaged" in message.reasoning_content


def test_a_refusal_is_explained_and_not_sent_again_with_the_clients_history(web, chat):
    web.model.script(says("Partly", finish="content_filter"), says("ok"))
    (refused,) = chat.create("forbidden").choices
    assert refused.finish_reason == "content_filter" and "refused to answer" in refused.message.content
    chat.create("forbidden", refused.message.content, "harmless")
    assert sent(web) == ["harmless"]


def test_a_regenerated_or_edited_message_rewinds_the_session(web, chat):
    chat.ask("one", answer="1")
    chat.ask("one", "1", "two", answer="2")
    session = chat.session
    assert chat.ask("one", "1", "two", answer="II") == "II"
    assert sent(web) == ["one", "1", "two"]
    chat.ask("one", "1", "two", "II", "three")
    assert sent(web) == ["one", "1", "two", "II", "three"]
    chat.ask("uno")
    assert (sent(web), chat.session) == (["uno"], session)


def test_a_history_that_the_session_lacks_goes_on_in_a_branch_that_keeps_the_calls(web, chat):
    web.model.script(calls("plan", {"tasks": ["look"]}, "Planning."), says("1"), says("2"))
    seen = content(chat.create("one", stream=True))
    assert seen == "Planning.\n\n1"
    chat.ask("one", seen, "two")
    trunk = chat.session

    chat.ask("one", seen, "two", "edited by the user", "three", answer="3")
    assert chat.session == f"{trunk}-2"
    assert sent(web)[-4:] == ["1", "two", "edited by the user", "three"]
    assert [message["role"] for message in web.model.requests[-1]["messages"]].count("tool") == 1
    assert web.stack.state(chat.session).start.workspace == web.stack.state(trunk).start.workspace
    chat.ask("one", seen, "two", "2", "back on the first branch")
    assert chat.session == trunk


@pytest.mark.parametrize(
    ("logged", "remembered"),
    [
        ("### Task:\nRespond to the user query.\n<context>\nfacts\n</context>\nwhy?", ("why?", "ok")),
        (f"my key is {API_KEY}.", (f"my key is {API_KEY}.", "ok")),
        ("hi", ("hi\n", '<details type="reasoning" done="true">\n> hm\n</details>\nok\n')),
    ],
    ids=["retrieval", "secret", "folded thinking"],
)
def test_a_history_that_differs_only_in_form_stays_in_its_session(chat, logged, remembered):
    chat.ask(logged)
    session = chat.session
    chat.ask(*remembered, "next")
    assert (chat.session, len(chat.records("user")), chat.records("rewind")) == (session, 2, [])


def test_without_a_chat_id_the_history_starts_a_new_session_each_time(web):
    image = {"type": "image_url", "image_url": {"url": PNG_URL}}
    history = [
        {"role": "system", "content": "Be brief."},
        {"role": "assistant", "content": "Welcome."},
        *messages([{"type": "text", "text": "look"}, image], f"a dot {API_KEY}", "sure?"),
    ]
    sessions = {web.request(PATH, {"messages": history}).headers["X-Perdure-Session"] for _ in range(3)}
    assert len({web.stack.state(session).start.workspace for session in sessions}) == 3
    assert sent(web)[1:] == ["Welcome.", "look", "a dot [secret masked by Perdure]", "sure?"]
    assert web.model.requests[-1]["messages"][0]["content"].startswith("Be brief.")
    assert PNG_URL in json.dumps(web.model.requests[-1])


def test_identical_requests_at_once_get_a_session_each_and_those_with_one_key_share_a_turn(web):
    def sessions(**headers):
        body = {"messages": messages(unique())}
        with ThreadPoolExecutor() as pool:
            responses = list(pool.map(lambda _: web.request(PATH, body, **headers), range(4)))
        assert [response.status for response in responses] == [200] * 4
        return {response.headers["X-Perdure-Session"] for response in responses}

    assert len(sessions()) == 4
    assert len(sessions(Idempotency_Key=unique())) == 1
    assert len(sessions(Idempotency_Key="k", X_OpenWebUI_Chat_Id=unique())) == 1
    assert len(web.model.requests) == 6


def test_a_known_key_gives_the_first_answer_even_after_later_turns(web, chat):
    chat.ask("one", answer="1", headers={"Idempotency-Key": "first"})
    chat.ask("one", "1", "two", answer="2")
    assert chat.ask("one", headers={"Idempotency-Key": "first"}) == "1"
    assert (len(web.model.requests), chat.records("rewind")) == (2, [])


@pytest.mark.parametrize("headers", [{}, {"X-OpenWebUI-Chat-Id": "retried"}], ids=["no chat", "chat"])
def test_the_sdks_own_retry_after_a_kill_joins_the_turn(web, client, headers):
    hold = Hold()
    web.model.script(says("once ", hold, "only"))
    with ThreadPoolExecutor() as pool:
        create = client.chat.completions.create
        answer = pool.submit(create, model="perdure", messages=messages(unique()), extra_headers=headers)
        hold.wait_until_reached()
        web.kill("transport")
        hold.release()
        assert answer.result().choices[0].message.content == "once only"
    assert len(web.model.requests) == 1


def test_a_stream_goes_on_through_a_kill_of_the_loop_and_says_when_the_answer_restarts(web, chat):
    web.model.script(says("First try", Hold()), says("Second"), says("next"))
    stream = chat.create("hi", stream=True)
    chunks = read_until(stream, "First try")
    web.kill("loop")
    seen, session = content([*chunks, *stream]), chat.session
    before, aside, after = seen.split("\n\n")
    assert (before, aside.startswith("> **Perdure:**"), after) == ("First try", True, "Second")
    chat.ask("hi", seen, "go on")
    assert (chat.session, sent(web)) == (session, ["hi", "Second", "go on"])


def test_a_failed_turn_is_an_error_that_the_sdk_does_not_repeat(web, chat):
    web.model.script(fails(400, "the model is unwell"))
    with pytest.raises(openai.InternalServerError, match="the model is unwell"):
        chat.ask("hi")
    assert len(web.model.requests) == 1


def test_a_failure_in_mid_stream_raises_and_the_chat_goes_on(web, chat):
    web.model.script(says("Half", finish=None), fails(400, "the model is unwell"), says("ok"))
    stream = chat.create("hi", stream=True)
    read_until(stream, "Half")
    with pytest.raises(openai.APIError, match="the model is unwell"):
        list(stream)
    session = chat.session
    assert (chat.ask("hi", "Half", "and?"), chat.session) == ("ok", session)


def test_a_stream_points_to_the_console_when_a_call_needs_permission(web, chat):
    web.model.script(calls("run", {"command": "echo `id` > made\n# ![x](y)"}), says("Done."))
    stream = chat.create("make it", stream=True)
    aside = content(read_until(stream, "permission"))
    assert "`` run echo `id` > made\\n# ![x](y) ``" in aside
    assert f"({web.url}/#/sessions/{chat.session})" in aside
    path = f"/api/sessions/{chat.session}"
    web.ok(f"{path}/answer", {"question": web.question(path)["seq"], "verdict": "allow"})
    rest = content(stream)
    chat.ask("make it", aside + rest, "thanks")
    assert (rest, f"/api/sessions/{chat.session}") == ("\n\nDone.", path)


def test_a_turn_outlives_its_client_until_the_chat_moves_on(web, chat):
    web.model.script(says("Slow", Hold()), says("Quick"))
    with closing(chat.create("one", stream=True)) as stream:
        read_until(stream, "Slow")
        with pytest.raises(openai.ConflictError, match="still running"):
            chat.ask("one", "Slow", "two")
    assert web.stack.state(chat.session).open_turn

    body = {"messages": messages("one", "Slow", "two")}
    wait_for(lambda: web.request(PATH, body, X_OpenWebUI_Chat_Id=chat.id).status == 200)
    assert [record["outcome"] for record in chat.records("end")] == ["cancelled", "done"]


def test_a_turn_with_a_key_is_kept_for_the_client_that_left_it(web, chat):
    web.model.script(says("Slow", hold := Hold(), " and sure"), says("Quick"))
    key = {"Idempotency-Key": "chat-1-message-1"}
    with closing(chat.create("one", stream=True, headers=key)) as stream:
        read_until(stream, "Slow")
    wait_for(lambda: b"perdure_http_streams 0.0" in web.request("/metrics").body)
    body = {"messages": messages("one", "Slow", "two")}
    assert web.request(PATH, body, X_OpenWebUI_Chat_Id=chat.id).refusal == (409, "session_busy")
    hold.release()
    assert chat.ask("one", headers=key) == "Slow and sure"


def test_a_stream_tells_of_a_long_wait_and_not_of_other_clients_prompts(web, chat):
    web.model.script(calls("wait", {"seconds": DAY_S}, "Later."), says("Now."))
    stream = chat.create("one", stream=True)
    chunks = read_until(stream, "Waiting since")
    session, path = chat.session, f"/api/sessions/{chat.session}"
    number = web.ok(f"{path}/prompt", {"content": "somebody else's", "queue": True})["queued"]
    web.ok(f"{path}/withdraw", {"number": number})
    web.ok(f"{path}/wake", {})
    chunks += stream
    assert "queued" not in str(chunks).lower()
    chat.ask("one", content(chunks), "two")
    assert (chat.session, len(chat.records("user")), chat.records("rewind")) == (session, 2, [])


def test_an_outage_has_one_aside_however_often_the_turn_tries(web, chat):
    down = fails(503, "down", {"Retry-After": "3600"})
    web.model.script(calls("plan", {"tasks": ["look"]}), down, down, down, says("Back."))
    stream = chat.create("one", stream=True)
    path = f"/api/sessions/{chat.session}"
    for tries in (1, 2, 3):
        wait_for(lambda: len(chat.records("park")) == tries)  # noqa: B023
        web.ok(f"{path}/wake", {})
    aside, answer = content(stream).split("\n\n")
    assert ("Waiting for the model since" in aside, answer) == (True, "Back.")


@pytest.mark.slow
def test_a_stream_is_kept_alive_while_its_turn_waits(web):
    web.model.script(calls("wait", {"seconds": DAY_S}), says("Now."))
    with closing(web.stream(PATH, {"messages": messages(unique()), "stream": True})) as stream:
        assert b": keep-alive\n" in iter(stream.response.readline, b"")
        web.ok(f"/api/sessions/{stream.response.headers['X-Perdure-Session']}/wake", {})
        assert list(stream)[-1].data == "[DONE]"


def test_a_turn_that_ended_with_a_check_agrees_with_its_last_reply_and_is_kept_in_a_branch(web, chat):
    chat.ask("one", answer="1")
    session = chat.session
    web.model.script(calls("plan", {"tasks": ["look"]}, "Planning."), says("2"))
    web.ok(f"/api/sessions/{session}/prompt", {"content": "two", "until": "true", "allow_all": True, "wait": True})
    chat.ask("one", "1", "two", "2", "three", answer="3")
    assert (chat.session, chat.records("rewind")) == (session, [])
    chat.ask("one", "1", "two", "2", "three", "edited", "four")
    assert (chat.session, len(chat.records("check"))) == (f"{session}-2", 1)


def test_a_chat_whose_session_has_queued_prompts_is_busy_and_cancels_nothing(web, chat):
    web.model.script(calls("wait", {"seconds": DAY_S}))
    with closing(chat.create("one", stream=True)) as stream:
        read_until(stream, "Waiting")
    wait_for(lambda: web.scrape()["perdure_http_streams",] == 0)
    web.ok(f"/api/sessions/{chat.session}/prompt", {"content": "next", "queue": True})
    with pytest.raises(openai.ConflictError, match="queued prompts"):
        chat.ask("one", "", "two")
    assert chat.records("cancel") == []


def test_the_longest_run_of_answers_is_read_without_hanging_the_worker(web):
    history = [{"role": "assistant", "content": "x" * 1500}] * (MAX_MESSAGES - 1)
    body = {"messages": [*history, *messages("hi")], "model": "perdure/missing"}
    assert web.request(PATH, body).refusal == (404, "no_such_model")


@pytest.mark.parametrize(
    "body",
    [
        b"not json",
        b"\xff\xfe\x00",
        b'{"messages": [], "x": ' + b"[" * 100_000,
        [],
        {},
        {"messages": []},
        {"messages": messages(" ")},
        {"messages": messages("hi", "unfinished")},
        {"messages": messages(7)},
        {"messages": messages("hi"), "n": 2},
        {"messages": messages([{"type": "input_audio"}])},
        {"messages": messages([{"type": "image_url", "image_url": {"url": "cat.png"}}])},
        {"messages": messages([{"type": "image_url", "image_url": {"url": "data:image/png;base64,é"}}])},
    ],
    ids=lambda body: repr(body)[:60],
)
def test_a_bad_request_is_refused_and_leaves_nothing(web, body):
    before = set(session_ids(web.stack.home))
    assert web.request(PATH, body).refusal == (400, "invalid_request")
    assert set(session_ids(web.stack.home)) == before


def test_odd_text_in_a_body_or_a_header_is_kept_as_text(web):
    body = b'\xef\xbb\xbf{"messages": [{"role": "user", "content": "cut \\ud83d"}]}'
    response = web.request(PATH, body, X_OpenWebUI_Chat_Id=b"local:../\xff", X_OpenWebUI_User_Name="%FF%0A<b>")
    assert sent(web) == ["cut \ufffd"]
    assert web.stack.records(response.headers["X-Perdure-Session"], "user")[0]["speaker"] == "\ufffd\n<b>"
