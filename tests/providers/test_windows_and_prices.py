"""What a model can take and what it costs."""

import asyncio

import genai_prices
import pytest

from perdure.protocol.usage import Usage
from perdure.workers.loop.providers.window import DEFAULT_TOKENS, OLLAMA_TOKENS
from tests.providers.wire import http, model_at, ok, on_a_loop, once, serving


def listing(**fields):
    return {"/v1/models": {"data": [{"id": "other", "context_length": 1}, {"id": "m", **fields}]}}


def pages(served):
    return lambda request: http(200, served[request.target]) if request.target in served else http(404)


@pytest.mark.parametrize(
    ("served", "tokens"),
    [
        (listing(context_length=99999) | {"/props": {"default_generation_settings": {"n_ctx": 2048}}}, 2048),
        (listing(max_model_len=8000), 8000),
        (listing(max_input_tokens=200000), 200000),
        (listing(context_length=99999, top_provider={"context_length": 32000}), 32000),
        (listing(context_length=99999) | {"/api/ps": {"models": [{"name": "m:latest", "context_length": 4000}]}}, 4000),
        ({"/api/ps": {"models": []}}, OLLAMA_TOKENS),
        (listing(context_length=-5), DEFAULT_TOKENS),
        ({"/props": b"<html>", "/v1/models": [1]}, DEFAULT_TOKENS),
    ],
)
@on_a_loop
async def test_the_window_is_the_one_that_is_served_and_is_asked_for_once(served, tokens):
    async with serving(pages(served)) as peer, model_at(peer.url) as model:
        assert [*await asyncio.gather(model.window(), model.window()), await model.window()] == [tokens] * 3
    assert [request.target for request in peer.requests].count("/v1/models") == 1


@on_a_loop
async def test_ollama_is_made_to_load_the_model_so_that_it_can_tell():
    served = {"/api/ps": {"models": []}}

    def answer(request):
        if request.target == "/api/generate" and request.json == {"model": "m"}:
            served["/api/ps"] = {"models": [{"name": "m:latest", "context_length": 32768}]}
        return pages(served)(request)

    async with serving(answer) as peer, model_at(peer.url) as model:
        assert await model.window() == 32768


@pytest.mark.parametrize(("fields", "tokens"), [({"context_tokens": 777}, 777), ({"probe": False}, DEFAULT_TOKENS)])
@on_a_loop
async def test_a_server_is_not_asked_when_the_settings_say_so(fields, tokens):
    async with serving(ok()) as peer, model_at(peer.url, **fields) as model:
        assert (await model.window(), await model.priced(), peer.requests) == (tokens, False, [])


@on_a_loop
async def test_prices_from_the_settings_reach_the_usage():
    assert (await once(ok(), input_usd=2.0, output_usd=10.0)).usage.usd == 70e-6
    assert (await once(ok(), input_usd=2.0)).usage.usd is None
    async with model_at("http://127.0.0.1/v1", input_usd=2.0, output_usd=10.0, cached_usd=0.5) as model:
        assert await model.priced()
        assert model.price(Usage(1000, 10, total=1100, cache_read=800)) == (200 * 2 + 800 * 0.5 + 100 * 10) / 1e6


@on_a_loop
async def test_a_listed_model_costs_what_the_catalogue_says_in_every_tier_and_an_unlisted_one_is_unknown():
    """The addresses only select a price list; nothing is sent."""
    url, name = "https://api.anthropic.com/v1", "claude-sonnet-4-5"
    async with model_at(url, name=name, probe=False) as model, model_at(url, name="no-such", probe=False) as unknown:
        assert await asyncio.gather(model.priced(), unknown.priced()) == [True, False]
    for tokens in (5_000, 200_000, 200_001):
        theirs = genai_prices.Usage(
            input_tokens=tokens, output_tokens=70, cache_read_tokens=900, cache_write_tokens=300
        )
        expected = genai_prices.calc_price(theirs, name, provider_id="anthropic").total_price
        assert model.price(Usage(tokens, 70, None, 900, 300)) == pytest.approx(float(expected))
