"""Turns that wait, prompts that queue, and checks, through the session API and in the metrics."""

import time
from contextlib import closing
from math import inf
from pathlib import Path

import jsonschema
import pytest

from perdure.protocol.messages.loop import MAX_QUEUED
from tests.rig import Hold, calls, fails, says, wait_for

from .web import DAY_S, unique


def ending(web, path):
    return list(web.stream(f"{path}/events?until=idle"))[-1].data


def prompts(web, path):
    return [message["content"] for message in web.ok(path)["messages"] if message["role"] == "user"]


def test_a_wait_is_shown_through_a_restart_and_cut_short(web):
    path, park = web.parked()
    assert (park["awaits"], park["until"] - park["since"]) == ("time", pytest.approx(3 * DAY_S))
    web.kill("loop", "transport")
    (turn,) = wait_for(lambda: web.ok("/api/status")["turns"])
    assert (turn["waiting"], web.ok(path)["waiting"]) == (park, park)
    assert web.ok(f"{path}/wake", {"park": park["seq"] - 1}) == {"waiting": None}
    assert web.ok(f"{path}/wake", b"") == {"waiting": park}
    assert ending(web, path)["outcome"] == "done"
    assert "ended early" in web.model.last_text()
    assert (web.ok(f"{path}/wake", b""), web.ok(path)["waiting"]) == ({"waiting": None}, None)


def test_a_turn_waits_out_an_outage_and_tries_now_when_told(web):
    path = web.session()
    web.model.script(fails(503, "down for repairs", {"Retry-After": "3600"}), says("back"))
    web.ok(f"{path}/prompt", {"content": "go", "detach": True})
    park = web.wait(path, "model")
    assert "down for repairs" in park["about"]
    figures = web.scrape()
    assert figures["perdure_waiting_turns", "model"] == 1 and figures["perdure_longest_wait_seconds", "model"] > 0
    web.ok(f"{path}/wake", {"park": park["seq"]})
    assert ending(web, path)["text"] == "back"


def test_a_repeated_key_tells_what_has_become_of_a_queued_prompt_at_each_stage(web):
    path, _ = web.parked()
    key, hold, body = unique(), Hold(), {"content": "next", "speaker": "ann", "queue": True}

    def repeat(**more):
        return web.ok(f"{path}/prompt", body | more, Idempotency_Key=key)

    queued = repeat()
    (listed,) = web.ok(f"{path}/queue")["prompts"]
    assert (queued["queued"], queued["turn"], queued["run"]) == (listed["number"], 0, "")
    assert (listed["content"], listed["speaker"], listed["key"], web.ok(path)["queue"]) == (
        "next",
        "ann",
        key,
        [listed],
    )
    web.kill("loop", "transport")
    assert repeat() == queued

    with closing(web.send(f"{path}/prompt", body | {"wait": True}, Idempotency_Key=key)) as waiting:
        web.model.script(says("first"), says("second", hold))
        web.ok(f"{path}/wake", {})
        hold.wait_until_reached()
        begun = repeat()
        assert (begun["queued"], begun["turn"], begun["run"]) == (None, 2, web.ok(path)["run"])
        hold.release()
        ended = web.response(waiting).json
    assert (ended["result"]["text"], ended | {"result": None}) == ("second", begun)
    assert (repeat(), repeat(wait=True), prompts(web, path)) == (begun, ended, ["go", "next"])


def test_a_prompt_that_may_queue_begins_at_once_in_an_idle_session(web):
    path = web.session()
    started = web.ok(f"{path}/prompt", {"content": "hi", "queue": True})
    assert (started["turn"], started["queued"], ending(web, path)["text"]) == (1, None, "ok")


def test_a_withdrawn_prompt_never_runs_and_whoever_waits_for_it_is_told(web):
    path, _ = web.parked()
    key, body = unique(), {"content": "never mind", "queue": True, "wait": True}
    with closing(web.send(f"{path}/prompt", body, Idempotency_Key=key)) as waiting:
        (listed,) = wait_for(lambda: web.ok(path)["queue"])
        web.ok(f"{path}/prompt", {"content": "kept", "queue": True})
        for _ in range(2):
            web.ok(f"{path}/withdraw", {"number": listed["number"]}, Idempotency_Key=key)
        assert web.response(waiting).refusal == (409, "withdrawn")
    assert web.request(f"{path}/withdraw", {"number": listed["number"]}).refusal == (409, "not_queued")
    assert web.request(f"{path}/prompt", body, Idempotency_Key=key).refusal == (409, "withdrawn")
    web.ok(f"{path}/cancel", {})
    assert (ending(web, path)["outcome"], prompts(web, path)) == ("done", ["go", "kept"])


def test_a_full_queue_refuses_more_and_is_counted(web):
    path, _ = web.parked()
    body = {"content": "more", "queue": True}
    numbers = [web.ok(f"{path}/prompt", body)["queued"] for _ in range(MAX_QUEUED)]
    assert web.request(f"{path}/prompt", body).refusal == (503, "overloaded")
    assert web.scrape()["perdure_queued_prompts",] == web.ok("/api/status")["turns"][0]["queued"] == MAX_QUEUED
    assert [prompt["number"] for prompt in web.ok(f"{path}/queue")["prompts"]] == numbers


def test_a_detached_question_stays_open_for_days_and_the_model_is_told_why_it_was_denied(web):
    path = web.session()
    web.model.script(calls("run", {"command": "true"}), says("done"))
    web.ok(f"{path}/prompt", {"content": "go", "detach": True})
    assert web.wait(path, "permission")["until"] > time.time() + 6 * DAY_S
    assert web.scrape()["perdure_question_expiry_seconds",] > 6 * DAY_S
    assert web.request(f"{path}/wake", {}).refusal == (409, "needs_answer")
    answer = {"question": web.question(path)["seq"], "verdict": "deny"}
    assert web.request(f"{path}/answer", answer | {"reason": "x" * 20_000}).refusal == (413, "too_large")
    web.ok(f"{path}/answer", answer | {"reason": "Not on a Friday."})
    ending(web, path)
    assert "Not on a Friday." in web.model.last_text()


def test_a_turn_goes_on_until_its_check_succeeds_with_every_call_allowed(web):
    path = web.session()
    web.model.script(says("Done?"), calls("write_file", {"path": "made", "content": "x"}), says("Done."))
    body = {"content": "go", "until": "test -f made", "allow_all": True, "wait": True}
    result = web.ok(f"{path}/prompt", body)["result"]
    assert (result["outcome"], result["text"], result["calls"]["check"]) == ("done", "Done.", 2)
    assert Path(web.ok(path)["workspace"], "made").exists()
    checks = [event.data for event in web.stream(f"{path}/events?until=now") if event.data.get("kind") == "check"]
    assert [check["calls"][0]["subject"] for check in checks] == ["test -f made"] * 2


def test_a_check_that_fails_or_never_ran_does_not_pass_for_a_success(web):
    path, key = web.session(), unique()
    body = {"content": "go", "until": "false", "allow_all": True, "wait": True}
    assert web.ok(f"{path}/prompt", body)["result"]["problem"]["type"] == "check_failed"
    web.ok(f"{path}/prompt", {"content": "go", "wait": True}, Idempotency_Key=key)
    assert web.request(f"{path}/prompt", body, Idempotency_Key=key).refusal == (422, "check_failed")


def test_a_prompt_with_terms_that_cannot_hold_is_refused(web):
    path = web.session()
    for terms in ({"until": ""}, {"until": "a\0"}, {"queue": True, "expected_revision": web.ok(path)["revision"]}):
        assert web.request(f"{path}/prompt", {"content": "hi", **terms}).refusal == (400, "invalid_request")
    for route, body in (("queue", None), ("wake", {}), ("withdraw", {"number": 1})):
        assert web.request(f"/api/sessions/missing/{route}", body).refusal == (404, "no_such_session")
    assert web.ok(path)["turns"] == 0


def test_the_status_lists_the_most_pressing_turns_and_counts_them_all(web):
    idle = web.scrape()
    assert (idle["perdure_waiting_turns", "time"], idle["perdure_question_expiry_seconds",]) == (0, inf)
    web.parked()
    web.parked()
    figures = web.scrape()
    assert (figures["perdure_waiting_turns", "time"], figures["perdure_oldest_running_turn_seconds",]) == (2, 0)
    assert figures["perdure_oldest_open_turn_seconds",] > 0
    asking = web.session()
    web.model.script(calls("run", {"command": "true"}))
    web.ok(f"{asking}/prompt", {"content": "go"})
    wait_for(lambda: len(web.ok("/api/status")["waits"]) == 2)
    status = web.ok("/api/status?turns=1")
    assert ([turn["doing"] for turn in status["turns"]], status["open_turns"]) == (["permission"], 3)
    assert [(wait["words"], wait["turns"]) for wait in status["waits"]] == [("permission", 1), ("a set time", 2)]


def test_waits_and_queues_are_as_the_description_says(web):
    description = web.ok("/api/openapi.json")
    path, _ = web.parked()
    for route, body in (("/prompt", {"content": "hi", "queue": True}), ("", None), ("/queue", None), ("/wake", {})):
        operation = description["paths"][f"/api/sessions/{{session}}{route}"]["get" if body is None else "post"]
        schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
        jsonschema.validate(web.ok(path + route, body), schema | {"components": description["components"]})


def test_a_standing_answer_is_listed_explained_and_taken_back(web):
    path = web.session()
    id = path.rpartition("/")[2]
    web.model.script(calls("run", {"command": "mkdir a"}), says("done"))
    web.ok(f"{path}/prompt", {"content": "go"})
    question = web.question(path)
    web.ok(f"{path}/answer", {"question": question["seq"], "verdict": "allow_always"})
    standing = dict.fromkeys(question["rules"], "allow_always")
    assert web.ok(path)["standing"] == web.ok(f"/api/rules?session={id}")["standing"] == standing
    assert web.ok("/api/rules/check", {"command": "mkdir b", "session": id})["verdict"] == "allow"
    assert web.ok(f"{path}/forget", {"rule": "run mkdir *"}) == {"standing": {}}
    assert web.request(f"{path}/forget", {"rule": "run mkdir *"}).status == 404
