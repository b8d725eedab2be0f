"""How many tokens a server will really take, which is often fewer than its model could."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from .loose import Json, count, mapping, mappings, string

DEFAULT_TOKENS = 128_000
OLLAMA_TOKENS = 4096  # its smallest default; it cuts a longer prompt and reports no error

# In a list of models: vLLM, Anthropic, OpenRouter and Together, Groq, Mistral.
_FIELDS = ("max_model_len", "max_input_tokens", "context_length", "context_window", "max_context_length")

Ask = Callable[[str], Awaitable[tuple[int, Any]]]


class Window(NamedTuple):
    tokens: int  # 0 if the server does not say
    settled: bool  # or else it is worth asking again


async def served(ask: Ask, name: str, *, hosted: bool) -> Window:
    """`hosted` services have only the list of models; anything else may be llama.cpp or Ollama."""
    paths = ["models"] if hosted else ["models", "/props", "/api/ps"]
    answers = await asyncio.gather(*map(ask, paths))
    models, props, running = (*(mapping(body) if status == 200 else {} for status, body in answers), {}, {})[:3]
    if tokens := count(mapping(props.get("default_generation_settings")).get("n_ctx")):
        return Window(tokens, True)
    if isinstance(running.get("models"), list):
        return _ollama(mappings(running["models"]), name)
    if tokens := _listed(mappings(models.get("data")), name):
        return Window(tokens, True)
    return Window(0, all(200 <= status < 500 and status != 429 for status, _ in answers))


def _ollama(running: list[Json], name: str) -> Window:
    """It names the window only of a model that is loaded, which the first request brings about."""
    for model in running:
        if string(model.get("name")).lower() in (name.lower(), f"{name.lower()}:latest"):
            return Window(count(model.get("context_length")) or OLLAMA_TOKENS, True)
    return Window(0, False) if name.endswith("cloud") else Window(OLLAMA_TOKENS, False)


def _listed(models: list[Json], name: str) -> int:
    for id in (name, name.partition(":")[0]):  # OpenRouter's suffixes choose a route to the same model
        for model in models:
            if model.get("id") == id:
                served = count(mapping(model.get("top_provider")).get("context_length"))
                return served or next(filter(None, (count(model.get(field)) for field in _FIELDS)), 0)
    return 0
