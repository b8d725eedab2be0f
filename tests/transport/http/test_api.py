"""The session API, and the figures."""

import base64
import re
from contextlib import closing
from pathlib import Path

import jsonschema
import pytest

from tests.rig import Hold, calls, says

from .web import PNG_URL, unique

ALERTS = Path(__file__).parents[3] / "deploy" / "alerts.yml"


def said(events):
    return "".join(event.data["text"] for event in events if event.name == "said")


def ended(event):
    return event.name == "ended"


def test_a_session_is_created_prompted_read_and_listed_as_the_description_says(web):
    description = web.ok("/api/openapi.json")

    def checked(template, method, *args):
        answer = web.ok(*args)
        response, _ = description["paths"][template][method]["responses"].values()
        schema = response["content"]["application/json"]["schema"]
        jsonschema.validate(answer, schema | {"components": description["components"]})
        return answer

    id = checked("/api/sessions", "post", "/api/sessions", {"title": "Notes"})["id"]
    path = f"/api/sessions/{id}"
    body = {"content": "hi", "speaker": "ann", "wait": True}
    started = checked("/api/sessions/{session}/prompt", "post", f"{path}/prompt", body)
    session = checked("/api/sessions/{session}", "get", path)
    assert (started["turn"], started["result"]["text"], started["result"]["revision"]) == (1, "ok", session["revision"])
    assert [(message["content"], message["speaker"]) for message in session["messages"]] == [
        ("hi", "ann"),
        ("ok", None),
    ]
    assert checked("/api/sessions", "get", "/api/sessions?limit=1")["sessions"][0]["title"] == "Notes"
    for other in ("/api/status", "/api/usage", "/api/logs"):
        checked(other, "get", other)


def test_a_repeated_key_creates_and_prompts_once(web):
    key, workspaces = unique(), web.stack.home.root / "workspaces"
    (id,) = {web.ok("/api/sessions", {}, Idempotency_Key=key)["id"] for _ in range(2)}
    turns = [web.ok(f"/api/sessions/{id}/prompt", {"content": "hi", "wait": True}, Idempotency_Key=key) for _ in "12"]
    assert (turns[0], len(web.model.requests)) == (turns[1], 1)
    assert web.request("/api/sessions", {"id": id}).refusal == (409, "session_exists")
    assert len(list(workspaces.glob(f"{id}.*"))) == 1


def test_a_prompt_against_an_old_revision_is_refused(web):
    path = web.session()
    body = {"content": "hi", "expected_revision": web.ok(path)["revision"], "wait": True}
    web.ok(f"{path}/prompt", body)
    assert web.request(f"{path}/prompt", body).refusal == (409, "compression_snapshot_stale")
    assert web.ok(path)["turns"] == 1


def test_text_files_reach_the_model_and_are_read_back_as_their_names(web):
    path, hold = web.session(), Hold()
    web.model.script(says("a", hold), says("b"))
    body = {"content": "read", "files": [{"name": "a.txt", "text": "the quota table"}]}
    assert web.request(f"{path}/prompt", body | {"files": [{"name": "", "text": ""}]}).status == 400
    web.ok(f"{path}/prompt", body)
    hold.wait_until_reached()
    web.ok(f"{path}/steer", body)
    web.ok(f"{path}/prompt", body | {"queue": True})
    with closing(web.stream(f"{path}/events")) as stream:
        hold.release()
        events = stream.until(lambda event: ended(event) and event.data["turn"] == 2)
    assert web.model.bodies[-1].count(b"the quota table") == 3
    assert "quota" not in str(events) and str(events).count("'files': ['a.txt']") == 4
    assert web.ok(path)["messages"][0]["files"] == ["a.txt"]


def test_a_running_turn_is_steered_and_cancelled(web):
    path, first, second = web.session(), Hold(), Hold()
    web.model.script(says("a", first), says("b", second))
    run = web.ok(f"{path}/prompt", {"content": "go"})["run"]
    first.wait_until_reached()
    assert web.request(f"{path}/prompt", {"content": "more"}).refusal == (409, "session_busy")
    assert web.request(f"{path}/steer", {"content": "x", "run": "other"}).refusal == (409, "no_such_run")
    web.ok(f"{path}/steer", {"content": "turn left", "run": run})
    first.release()
    second.wait_until_reached()
    assert "turn left" in web.model.last_text()
    web.ok(f"{path}/cancel", b"")
    assert list(web.stream(f"{path}/events?until=idle"))[-1].data["outcome"] == "cancelled"
    assert web.request(f"{path}/steer", {"content": "late"}).refusal == (409, "no_such_run")


@pytest.mark.parametrize(("verdict", "made"), [("allow", True), ("deny", False)])
def test_a_question_is_answered(web, verdict, made):
    path = web.session()
    web.model.script(calls("write_file", {"path": "made\u202e", "content": "x"}), says("done"))
    web.ok(f"{path}/prompt", {"content": "write"})
    with closing(web.stream(f"{path}/events")) as stream:
        question = stream.until(lambda event: event.data.get("kind") == "question")[-1].data
        assert question["about"]["subject"] == "made\\u202e"
        web.ok(f"{path}/answer", {"question": question["seq"], "verdict": verdict})
        stream.until(ended)
    assert Path(web.ok(path)["workspace"], "made\u202e").exists() == made


def test_a_stream_resumes_after_a_kill_in_mid_answer_with_each_event_once(web):
    path, hold = web.session(), Hold()
    web.model.script(says("Half\u2028", hold, " and the rest"))
    web.ok(f"{path}/prompt", {"content": "go"})
    with closing(web.stream(f"{path}/events")) as stream:
        events = stream.until(lambda event: event.name == "said")
        web.kill("transport")
    hold.release()
    events += web.stream(f"{path}/events?until=idle", Last_Event_ID=events[-1].id)
    assert said(events) == "Half\u2028 and the rest"
    assert [event.data.get("kind", event.name) for event in events if event.name != "said"] == [
        *("user", "briefing", "request", "reply", "ended")
    ]
    for n, event in enumerate(events):
        rest = list(web.stream(f"{path}/events?until=now", Last_Event_ID=event.id))
        assert said(events[: n + 1]) + said(rest) == said(events)


def test_a_stream_can_begin_with_the_last_turns(web):
    path = web.session()
    for text in "abc":
        web.ok(f"{path}/prompt", {"content": text, "wait": True})
    events = web.stream(f"{path}/events?turns=2&until=now")
    assert [event.data["content"] for event in events if event.data.get("kind") == "user"] == ["b", "c"]


def test_a_blob_is_served_as_what_its_bytes_are(web):
    path, page = web.session(), base64.b64encode(b"<script>alert(1)</script>").decode()
    web.ok(f"{path}/prompt", {"content": "see", "images": [PNG_URL, f"data:image/png;base64,{page}"], "wait": True})
    blobs = [web.request(f"{path}/blobs/{image['blob']}") for image in web.ok(path)["messages"][0]["images"]]
    assert [blob.headers["Content-Type"] for blob in blobs] == ["image/png", "text/plain"]
    assert web.request(f"{path}/blobs/{'0' * 64}").refusal == (404, "not_found")


def test_mistakes_are_named(web):
    path = web.session()
    for route, body in (("", None), ("/events", None), ("/prompt", {"content": "hi"}), ("/cancel", {})):
        assert web.request(f"/api/sessions/missing{route}", body).refusal == (404, "no_such_session")
    invalid = [
        web.request("/api/sessions/..%2F..%2Fconfig.toml"),
        web.request("/api/sessions/%FF/events"),
        web.request("/api/sessions", {"id": "../up"}),
        web.request("/api/sessions?limit=many"),
        web.request("/api/sessions?cursor=%FF"),
        web.request(f"{path}/blobs/..%2F0.jsonl"),
        web.request(f"{path}/prompt", {"content": "hi", "expected_revison": "x"}),
        web.request(f"{path}/prompt", {"content": ""}),
        web.request(f"{path}/answer", {"question": 10**30, "verdict": "allow"}),
        web.request(f"{path}/events", Last_Event_ID="soon"),
        web.request(f"{path}/events", Last_Event_ID="999.0.0.0.0"),
    ]
    assert [response.refusal for response in invalid] == [(400, "invalid_request")] * len(invalid)
    assert web.request("/chat/completions", {}).refusal == (404, "not_found")
    assert web.request(path, method="PUT").refusal == (405, "method_not_allowed")


def test_metrics_count_a_turn_and_a_restart(web):
    before = web.scrape()
    web.model.script(says("ok", usage=(1000, 500, 1500)))
    web.ok(f"{web.session()}/prompt", {"content": "hi", "wait": True})
    web.kill("transport")
    after = web.scrape()

    def rise(name, *labels):
        return after[f"perdure_{name}", *labels] - before[f"perdure_{name}", *labels]

    assert (rise("turns_total", "done"), rise("tokens_total", "input"), rise("tokens_total", "output")) == (
        1,
        1000,
        500,
    )
    assert rise("cost_usd_total") == pytest.approx(0.006)
    assert rise("worker_restarts_total", "transport") == 1
    assert rise("sync_seconds_count") >= 2
    assert after["perdure_worker_recovery_seconds", "transport"] > 0
    declared = re.findall(r"perdure_\w+", web.request("/metrics").body.decode())
    assert set(re.findall(r"perdure_\w+", ALERTS.read_text())) <= set(declared)
    assert "SIGKILL" in web.ok("/api/logs?text=sigkill&limit=1")["lines"][0]["text"]
    assert web.ok("/api/logs?worker=nobody")["lines"] == []
    events = {line["event"] for line in web.ok("/api/logs?event=worker_died,retry")["lines"]}
    assert events - {"retry"} == {"worker_died"}  # other files' tests retry on this stack
    assert web.request("/api/logs?event=worker_dead").status == 400
