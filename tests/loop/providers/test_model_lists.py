"""What a server says of its models."""

import pytest

from perdure.workers.loop.model.providers.model_lists import entries, summarise
from tests.loop.providers.wire import attempt, http, model_at, on_a_loop, serving

TODAY = "2030-06-01"


def test_the_current_chat_models_are_named_newest_first_and_the_doomed_last():
    models = [
        {"id": "old", "created": 1},
        {"id": "doomed", "created": 9, "shutdown_date": "2030-07-01"},
        {"id": "gone", "created": 9, "shutdown_date": "2030-05-01"},
        {"id": "overdue", "lifecycle": "deprecated", "retires_at": "2030-05-01T00:00:00Z"},
        {"id": "retired", "lifecycle": "retired"},
        {"id": "new", "created_at": "2030-01-01T00:00:00Z"},
        *({"id": id} for id in ("text-embedding-9", "a\x1b[2J", "x" * 999, 7, None)),
    ]
    assert summarise(models, "m", TODAY).names == ["new", "old", "doomed", "overdue"]


@pytest.mark.parametrize(
    ("origin", "id", "name"),
    [
        ("generativelanguage.googleapis.com", "models/gemini-flash-latest", "gemini-flash-latest"),
        ("127.0.0.1", "models/Qwen3-8B", "models/Qwen3-8B"),
        ("127.0.0.1", "/data/embeddings/Qwen3-embedded-systems", "/data/embeddings/Qwen3-embedded-systems"),
        ("127.0.0.1", "watts-7b", "watts-7b"),
    ],
)
def test_a_model_is_offered_under_the_name_that_its_server_takes(origin, id, name):
    found = summarise(entries({"data": [{"id": id}]}, origin), name, TODAY)
    assert (found.names, found.listed) == ([name], True)


@pytest.mark.parametrize(
    ("entry", "warning"),
    [
        ({"id": "m", "shutdown_date": None, "lifecycle": "active"}, ""),
        ({"id": "m", "shutdown_date": "2030-07-01"}, "2030-07-01"),
        ({"id": "m:latest", "expiration_date": "2030-07-01"}, "2030-07-01"),
        ({"id": "m", "retires_at": "2030-07-01T00:00:00Z"}, "2030-07-01"),
        ({"id": "m", "lifecycle": "deprecated"}, "deprecated"),
    ],
)
def test_a_shutdown_is_known_in_each_providers_words(entry, warning):
    found = summarise([entry], "m", TODAY)
    assert found.listed and warning in found.warning and bool(found.warning) == bool(warning)


def refusing(status, message, pages):
    refusal = http(status, {"error": {"message": message}})
    return lambda request: http(200, pages[request.target]) if request.target in pages else refusal


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (404, "The model `m` has been deprecated, learn more here"),
        (404, "model: m"),
        (400, "m is not a valid model ID"),
        (400, "The model `m` has been decommissioned and is no longer supported."),
        (400, "Model Not Exist"),
        (410, "Gone"),
    ],
)
@on_a_loop
async def test_a_missing_model_is_an_error_that_names_the_current_ones(status, message):
    pages = {"/v1/models": {"data": [{"id": f"current-{n}", "created": n} for n in range(30)]}}
    async with serving(refusing(status, message, pages)) as peer, model_at(peer.url) as model:
        problem = (await attempt(model)).problem
    assert problem.type == "model_not_found" and message in problem.message
    assert "current-29, current-28" in problem.hint and "18 more" in problem.hint


@on_a_loop
async def test_a_long_list_is_asked_for_whole():
    first, whole = {"data": [{"id": "a"}], "has_more": True}, {"data": [{"id": "a"}, {"id": "m"}]}
    answer = refusing(404, "no", {"/v1/models": first, "/v1/models?limit=1000": whole})
    async with serving(answer) as peer, model_at(peer.url, provider="anthropic") as model:
        assert (await model.offered()).names == ["a", "m"]
        hint = (await attempt(model)).problem.hint
    assert "serves: a." in hint and "`model.api`" in hint


@on_a_loop
async def test_ollama_gets_its_command_even_where_it_may_not_be_asked_for_a_list():
    async with serving(refusing(404, "model 'a b' not found", {})) as peer:
        async with model_at(peer.url, name="a b", probe=False) as model:
            assert "`ollama pull 'a b'`" in (await attempt(model)).problem.hint
        assert len(peer.requests) == 1
