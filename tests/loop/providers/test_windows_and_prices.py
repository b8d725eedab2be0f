"""What a model can take and what it costs."""

import asyncio
import time
from datetime import UTC, datetime
from typing import get_args

import genai_prices
import pytest

from perdure.cli.presets import PRESETS
from perdure.protocol.session.usage import Usage
from perdure.workers.loop.model.providers.window import DEFAULT_TOKENS, OLLAMA_TOKENS
from tests.loop.providers.wire import http, model_at, ok, on_a_loop, once, serving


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
        windows = [*await asyncio.gather(model.window(), model.window()), await model.window()]
    assert windows == [(tokens, tokens not in (DEFAULT_TOKENS, OLLAMA_TOKENS), tokens)] * 3
    assert [request.target for request in peer.requests].count("/v1/models") == 1


@on_a_loop
async def test_ollama_is_made_to_load_the_model_so_that_it_can_tell():
    served = {"/api/ps": {"models": []}}

    def answer(request):
        if request.target == "/api/generate" and request.json == {"model": "m"}:
            served["/api/ps"] = {"models": [{"name": "m:latest", "context_length": 32768}]}
        return pages(served)(request)

    async with serving(answer) as peer, model_at(peer.url) as model:
        assert (await model.window()).tokens == 32768


@pytest.mark.parametrize(("fields", "tokens"), [({"context_tokens": 777}, 777), ({"probe": False}, DEFAULT_TOKENS)])
@on_a_loop
async def test_a_server_is_not_asked_when_the_settings_say_so(fields, tokens):
    async with serving(ok()) as peer, model_at(peer.url, **fields) as model:
        assert ((await model.window()).tokens, await model.priced(), peer.requests) == (tokens, False, [])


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


@on_a_loop
async def test_the_context_is_kept_under_a_dearer_tier_unless_the_settings_name_a_window_or_one_price():
    async def window(**fields):
        async with model_at("https://api.openai.com/v1", name="gpt-6.1-terra", probe=False, **fields) as model:
            await model.priced()
            return await model.window()

    assert await window() == (1_050_000, True, 272_000)
    assert await window(context_tokens=900_000) == (900_000, True, 900_000)
    assert await window(input_usd=1.0) == (1_050_000, True, 1_050_000)


@on_a_loop
async def test_a_price_that_depends_on_the_hour_is_the_one_of_each_request(monkeypatch):
    moments = [datetime(2027, 1, *when, tzinfo=UTC) for when in ((4, 0, 59), (4, 1, 0), (4, 4, 0), (7, 6, 30), (3, 5))]
    prices = []
    async with model_at("https://api.deepseek.com/v1", name="deepseek-flash", probe=False) as model:
        for moment in moments:
            monkeypatch.setattr(time, "time", moment.timestamp)
            assert await model.priced()
            prices.append(model.price(Usage(10**6)))
    assert prices == [0.15, 0.3, 0.15, 0.3, 0.15]


@pytest.mark.parametrize(
    "preset", [preset for preset in PRESETS.values() if preset.key_variable], ids=lambda it: it.title
)
def test_each_hosted_presets_model_is_one_that_the_catalogue_has_and_has_not_deprecated(preset):
    found = genai_prices.calc_price(genai_prices.Usage(), preset.model, provider_api_url=preset.base_url).model
    assert not found.deprecated


def test_the_default_models_are_ones_that_their_sdks_name():
    from anthropic.resources.messages.messages import DEPRECATED_MODELS
    from anthropic.types import Model
    from openai.types import ChatModel

    assert PRESETS["openai"].model in get_args(ChatModel)
    assert PRESETS["anthropic"].model in set(get_args(get_args(Model)[0])) - set(DEPRECATED_MODELS)
