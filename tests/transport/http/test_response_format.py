"""`response_format`, through the official client."""

import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from pydantic import BaseModel

from perdure.protocol.store.reader import session_ids
from tests.rig import Hold, calls, says, wait_for

from .chats import PATH, content, messages
from .web import unique

OBJECT = {"type": "json_object"}
FENCED = 'Here it is:\n```json\n{"broken": true, "files": ["é.py"]}\n```'


class Verdict(BaseModel):
    broken: bool
    files: list[str]


def named(schema, **more):
    return {"type": "json_schema", "json_schema": {"name": "n", "schema": schema, **more}}


@pytest.mark.parametrize("streamed", [False, True], ids=["parse", "stream"])
def test_a_program_gets_only_the_value_that_fits_its_model(web, client, streamed):
    web.model.script(calls("plan", {"tasks": ["look"]}, "Looking."), says('{"broken": "yes"}'), says(FENCED))
    request = {"model": "perdure", "messages": messages(unique()), "response_format": Verdict}
    if streamed:
        with client.chat.completions.stream(**request) as stream:
            completion = stream.get_final_completion()
    else:
        completion = client.chat.completions.parse(**request)
    message = completion.choices[0].message
    assert message.content == '{"broken":true,"files":["é.py"]}'
    assert (message.parsed, len(web.model.requests)) == (Verdict(broken=True, files=["é.py"]), 3)


def test_a_chat_stays_in_its_session_through_json_and_text(web, chat):
    web.model.script(says("[1]"), says(FENCED), says("Plain."))
    answer = chat.ask("one", response_format=OBJECT)
    session = chat.session
    assert json.loads(answer)["broken"] is True
    assert chat.ask("one", answer, "two", response_format={"type": "text"}) == "Plain."
    assert (chat.session, chat.records("rewind")) == (session, [])


def test_the_model_is_told_what_the_format_is_for(web, chat):
    chat.ask("one", answer="7", response_format=named({"type": "integer"}, description="The count of ferries"))
    assert b"The count of ferries" in web.model.bodies[-1]


def test_a_question_in_a_stream_of_json_is_kept_out_of_its_content(web, chat):
    web.model.script(calls("run", {"command": "touch made"}), says("{}"))
    stream = chat.create("one", stream=True, response_format=OBJECT)
    path = f"/api/sessions/{chat.session}"
    web.ok(f"{path}/answer", {"question": web.question(path)["seq"], "verdict": "deny"})
    chunks = list(stream)
    assert content(chunks) == "{}" and "Open the console" in str(chunks)


def test_an_answer_that_never_fits_is_an_error_with_no_content(web, chat):
    web.model.script(says("No JSON from me."))
    with pytest.raises(openai.APIStatusError, match="does not fit the schema"):
        chat.ask("one", response_format=OBJECT)
    chunks = []
    with pytest.raises(openai.APIError, match="does not fit the schema"):
        chunks.extend(chat.create("one", stream=True, response_format=OBJECT))
    assert chunks and content(chunks) == ""


@pytest.mark.parametrize("finish", ["length", "content_filter"])
def test_half_a_value_is_left_out_and_the_finish_reason_says_why(web, chat, finish):
    web.model.script(says('{"broken": tr', finish=finish))
    (choice,) = chat.create("one", response_format=OBJECT).choices
    assert (choice.message.content, choice.finish_reason) == ("", finish)
    assert bool(choice.message.refusal) == (finish == "content_filter")


def test_a_turn_that_is_cancelled_gives_no_empty_success(web, chat):
    web.model.script(says("{", hold := Hold()))
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(chat.ask, "one", response_format=OBJECT)
        hold.wait_until_reached()
        web.stop_all()
        with pytest.raises(openai.APIStatusError, match="cancelled"):
            answer.result()


def test_an_answer_in_text_is_never_passed_off_as_one_that_was_checked(web, chat):
    chat.ask("one", headers={"Idempotency-Key": "k"})
    with pytest.raises(openai.BadRequestError, match="has no schema"):
        chat.ask("one", headers={"Idempotency-Key": "k"}, response_format=OBJECT)

    web.model.script(says("Text", Hold()), says("{}"))
    chat.create("one", "ok", "two", stream=True).close()
    wait_for(lambda: len(web.model.requests) == 2 and web.scrape()["perdure_http_streams",] == 0)
    assert chat.ask("one", "ok", "two", response_format=OBJECT) == "{}"


@pytest.mark.parametrize(
    ("wanted", "kind"),
    [
        (named({"type": "thing"}), "invalid_schema"),
        (named({"$ref": "#/$defs/missing"}), "invalid_schema"),
        (named({"broken": True}, description="An example, not a schema"), "invalid_schema"),
        (named("object"), "invalid_request"),
        ({"type": "json_schema", "schema": {"type": "object"}}, "invalid_request"),
        ({"type": "json_schema", "json_schema": {"type": "object"}}, "invalid_request"),
        ({"type": "yaml"}, "invalid_request"),
    ],
    ids=range(7),
)
def test_a_bad_format_is_refused_before_any_session_or_request(web, wanted, kind):
    before = set(session_ids(web.stack.home))
    assert web.request(PATH, {"messages": messages("hi"), "response_format": wanted}).refusal == (400, kind)
    assert (set(session_ids(web.stack.home)), web.model.requests) == (before, [])
