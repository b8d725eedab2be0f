"""The routes by which the console finds things: search, attention, earlier turns and the process log."""

from tests.rig import calls, fails, says, wait_for

from .test_projects import described
from .web import unique


def id_of(path):
    return path.rpartition("/")[2]


def found(web, text):
    def complete():
        answer = web.ok(f"/api/search?text={text}")
        return answer["complete"] and answer

    return {one["session"]["id"]: one["turn"] for one in wait_for(complete)["found"]}


def test_a_search_needs_every_word_in_the_title_or_in_one_message_and_takes_none_for_syntax(web):
    one, other = unique(), unique()
    titled, spoken = web.session(title=f"Größe {one}"), web.session()
    for content in (f"first {other}", f"deploying {one}"):
        web.ok(f"{spoken}/prompt", {"content": content, "wait": True})
    wait_for(lambda: found(web, one) == {id_of(titled): 0, id_of(spoken): 2})
    assert found(web, f"GR%C3%96SSE+{one}") == {id_of(titled): 0}
    assert found(web, f"{one}+deploy") == {id_of(spoken): 2}
    assert found(web, f"{one}+{other}") == found(web, f"%22{one}%22+OR+*+NEAR(%25") == found(web, "%25") == {}
    web.stack.cli("sessions", "delete", id_of(spoken), "--yes")
    assert found(web, other) == {}


def test_attention_has_questions_first_and_the_failures(web):
    waiting, _ = web.parked()
    web.model.script(fails(400, "unwell"), calls("run", {"command": "true"}))
    web.ok(f"{(failed := web.session())}/prompt", {"content": "go", "wait": True})
    web.ok(f"{(asking := web.session())}/prompt", {"content": "go"})
    web.wait(asking, "permission")
    attention = described(web, "/api/attention", "/api/attention")
    assert [one["id"] for one in attention["open"]] == [id_of(asking), id_of(waiting)]
    assert attention["failed"][0]["id"] == id_of(failed) and "unwell" in attention["failed"][0]["reason"]
    assert web.ok(f"{asking}/question")["question"]["display"]["proposal"] == "run true"
    assert web.ok(f"{failed}/question") == {"question": None}
    assert {one["id"] for one in web.ok("/api/sessions?state=waiting")["sessions"]} == {id_of(asking), id_of(waiting)}
    for query in ("sessions?state=stuck", "sessions?ids=../x", "logs?after=x"):
        assert web.request(f"/api/{query}").refusal == (400, "invalid_request")


def test_earlier_turns_are_counted_back_over_a_rewind_and_a_compaction(web):
    path = web.session()
    for turn in range(1, 9):
        web.ok(f"{path}/prompt", {"content": "go", "wait": True})
        if turn in (2, 5):
            web.stack.cli("sessions", *(["compact"] if turn == 2 else ["rewind", "--to-turn", 3]), id_of(path))

    def turns(query):
        return [event.data["turn"] for event in web.stream(f"{path}/events?until=now&{query}") if event.name == "ended"]

    assert (turns("turns=2"), turns("turns=3&before=7"), turns("turns=3&before=2")) == ([7, 8], [2, 3, 6], [1])


def test_a_session_is_made_with_a_model_or_not_at_all(web):
    assert web.ok("/api/choices")["models"] == {"": "scripted", "other": "second"}
    id = unique()
    assert web.request("/api/sessions", {"id": id, "model": "none"}).refusal == (404, "no_such_model")
    web.model.script(says("ok"))
    web.ok(f"{web.session(id=id, model='other')}/prompt", {"content": "go", "wait": True})
    assert web.model.requests[-1]["model"] == "second"
