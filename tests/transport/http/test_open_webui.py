"""Open WebUI's background tasks, its wrappers around a message, and its summaries."""

import json

import pytest

from perdure.protocol.store.reader import session_ids
from perdure.workers.transport.http.openai.wrappers import unwrap
from tests.rig import says
from tests.rig.stack import API_KEY

from .chats import WebChat, sent

FILES = '<attached_files>\n<file type="file" id="7" url="7" name="notes.txt"/>\n</attached_files>\n\n'
SOURCE = '<source id="1" name="notes.txt">facts</source>'
RETRIEVED = f"### Task:\nRespond to the user query.\n<context>\n{SOURCE}\n</context>\n\n"
SUMMARY = "[CONVERSATION SUMMARY]\n- user: one"


@pytest.fixture
def chat(web):
    return WebChat(web)


def template(opening, last="Plan my trip"):
    history = f"USER: Hello\nASSISTANT: Hi\nUSER: {last}\nASSISTANT: Sure"
    return f"### Task:\n{opening}\n### Chat History:\n<chat_history>\n{history}\n</chat_history>"


@pytest.mark.parametrize(
    ("task", "prompt", "expected"),
    [
        ("title_generation", template("Name this."), {"title": "Hello"}),
        ("tags_generation", "a template of the operator's own", {"tags": []}),
        ("query_generation", template("Search.", f"{FILES}Trains\nto Rome"), {"queries": ["Trains to Rome"]}),
        ("image_prompt_generation", template("Draw.", "A cat\nin a hat"), {"prompt": "A cat\nin a hat"}),
        ("{{TASK}}", template("Generate a concise title for it."), {"title": "Hello"}),
        ("", template("Suggest 3 follow-up questions."), {"follow_ups": []}),
        ("", template("Predict messages this user might send next."), {"follow_ups": []}),
        ("", template("Analyze it and write search queries."), {"queries": ["Plan my trip"]}),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_background_requests_become_no_turn(web, chat, task, prompt, expected):
    before = set(session_ids(web.stack.home))
    assert json.loads(chat.ask(prompt, task=task)) == expected
    assert (set(session_ids(web.stack.home)), web.model.requests) == (before, [])


@pytest.mark.parametrize(
    ("task", "system", "prompt"),
    [
        ("context_compaction", None, "anything"),
        ("something_new", None, template("Do something new.")),
        ("title_generation", None, "a template that quotes no chat"),
        ("query_generation", None, "a template that quotes no chat"),
        ("", None, template("Do something new.")),
        ("", None, "### Task:\nSummarize the conversation history that will be compacted out of the chat."),
        ("", "You are Open WebUI's private memory reviewer. Return JSON.", "Review the turn."),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_task_that_has_no_true_answer_is_refused_and_leaves_the_session_alone(web, chat, task, system, prompt):
    chat.ask("one")
    before = web.stack.records(chat.session)
    response = chat.request(prompt, system=system, task=task)
    assert response.refusal == (400, "invalid_request") and "background task" in response.json["error"]["message"]
    assert web.stack.records(chat.session) == before


@pytest.mark.parametrize("prompt", ["### Task:\nFix the title of the page.", template("Respond to the user query.")])
def test_a_message_that_only_looks_like_a_background_request_is_a_turn(chat, prompt):
    assert chat.ask(prompt, task="{{TASK}}") == "ok"


@pytest.mark.parametrize(
    ("prompt", "subject"),
    [
        (f"{RETRIEVED}{FILES}why?", "why?"),
        (f"{RETRIEVED}{FILES}\n{RETRIEVED}why?", "why?"),  # with an image, each part is wrapped
        (f"{RETRIEVED}<user_query>\nwhy?\n</user_query>\n\nwhy?", "why?"),
        (f"Our own template: {SOURCE}\nwhy?", "why?"),
        (FILES, "notes.txt"),
        ("### Task:\nFix it.", "### Task:\nFix it."),
        ("What closes <context>? Is it </context> here?", "What closes <context>? Is it </context> here?"),
    ],
    ids=range(7),
)
def test_the_subject_of_a_message_is_what_its_user_wrote(prompt, subject):
    assert unwrap(prompt).subject == subject


def test_a_session_that_begins_with_an_upload_is_titled_by_the_question_less_its_secrets(web, chat):
    question = f"{'why ' * 17}{API_KEY}"
    chat.ask(RETRIEVED + FILES + question)
    session = chat.session
    assert web.stack.state(session).title == f"{'why ' * 17}[secret mask"
    assert sent(web)[0].startswith(RETRIEVED)
    chat.ask(FILES + question, "ok", "and?")
    assert (chat.session, web.stack.records(session, "rewind")) == (session, [])


@pytest.mark.parametrize(
    ("remembered", "kept"),
    [(["two", "2", "three", "3"], 6), (["three", "3"], 6), ([], 6), (["two", "2"], 4)],
    ids=["two turns", "one turn", "none", "regenerated"],
)
def test_a_chat_that_its_client_has_summarised_goes_on_with_all_that_the_session_knows(web, chat, remembered, kept):
    said = ["one", "1", "two", "2", "three", "3"]
    web.model.script(says("1"), says("2"), says("3"))
    for count in (1, 3, 5):
        chat.ask(*said[:count])
    session = chat.session
    chat.ask(*remembered, "next", system=SUMMARY)
    assert (chat.session, sent(web)) == (session, [*said[:kept], "next"])


def test_an_edit_of_a_message_that_only_looks_as_if_it_had_retrieved_text_reaches_the_model(web, chat):
    chat.ask('Translate <source id="1">apple</source>')
    chat.ask(edited := 'Translate <source id="1">pear</source>', "ok", "Again.")
    assert sent(web)[0] == edited
