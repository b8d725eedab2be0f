"""What the sessions have used, by day, model and session."""

import shutil

import pytest

from perdure.protocol.session import records as r
from perdure.protocol.session.usage import Usage
from tests.cli.sessions.logs import Written
from tests.rig import says

from .web import DAY_S

DAY = "since=2023-11-15&until=2023-11-15"


@pytest.fixture
def past(web):
    """Twelve sessions on one day, each dearer and shorter than the last, one that was cut, and one a day later."""
    logs = [Written(web.stack.home, f"past{n}") for n in range(14)]
    for n, log in enumerate(logs[:12]):
        log.turn(f"Task {n}", model="dear" if n == 11 else "cheap", usage=Usage(100 - n, 1, usd=2.0**n))
    logs[12].ask("Cut")
    logs[12].add(r.Request(model="cut", estimate=5, estimate_usd=1500.0))
    logs[12].end()
    logs[13].now += DAY_S
    logs[13].turn()
    yield
    for log in logs:
        shutil.rmtree(log.folder)


def names(used):
    return [one["name"] for one in used]


def test_a_turn_counts_on_its_day(web):
    before = web.ok("/api/usage?days=2")["total"]["usage"]["input_tokens"]
    web.model.script(says("ok", usage=(1000, 500, 1500)))
    web.ok(f"{web.session()}/prompt", {"content": "hi", "wait": True})
    assert sum(day["usage"]["input_tokens"] for day in web.ok("/api/usage?days=2")["days"]) == before + 1000
    assert len(web.ok("/api/usage")["days"]) == 30


def test_any_past_day_lists_its_models_and_titled_sessions_with_the_dearest_first(web, past):
    found = web.ok(f"/api/usage?{DAY}")
    assert (names(found["days"]), names(found["models"])) == (["2023-11-15"], ["dear", "cheap", "cut"])
    assert [one["title"] for one in found["sessions"][:3]] == ["Task 11", "Cut", "Task 10"]
    assert (len(found["sessions"]), found["session_count"]) == (10, 13)


def test_the_pages_of_sessions_add_up_to_the_total(web, past):
    pages = [web.ok(f"/api/usage?{DAY}&limit=5&offset={offset}") for offset in (0, 5, 10, 15)]
    sessions = [one for page in pages for one in page["sessions"]]
    assert sessions == web.ok(f"/api/usage?{DAY}&limit=1000")["sessions"]
    for figure in ("budget_usd", "budget_tokens", "unreported_rounds"):
        assert sum(one["usage"][figure] for one in sessions) == pages[0]["total"]["usage"][figure]


def test_a_period_may_be_given_by_either_end(web):
    recent = names(web.ok("/api/usage?days=3")["days"])
    assert names(web.ok(f"/api/usage?since={recent[0]}")["days"])[:3] == recent
    assert names(web.ok("/api/usage?until=2024-03-01&days=2")["days"]) == ["2024-02-29", "2024-03-01"]
    assert names(web.ok("/api/usage?until=0001-01-01")["days"]) == ["0001-01-01"]
    assert len(web.ok("/api/usage?since=2024-01-01&until=2024-12-31")["days"]) == 366


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("since=2024-01-01&until=2025-01-01", "367 days"),
        ("since=2024-01-02&until=2024-01-01", "after its end"),
        ("since=9999-12-31", "after its end"),
        ("since=yesterday", "since"),
        ("until=2023-02-30", "until"),
        ("limit=1001", "limit"),
        ("offset=-1", "offset"),
    ],
)
def test_a_period_or_page_that_cannot_be_is_refused_with_the_reason(web, query, words):
    response = web.request(f"/api/usage?{query}")
    assert response.refusal == (400, "invalid_request") and words in response.json["error"]["message"]
