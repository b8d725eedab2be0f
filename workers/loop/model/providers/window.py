"""How many tokens a server will really take, which is often fewer than its model could."""

import asyncio
from typing import Any, NamedTuple

from . import model_lists
from .connection import Server
from .loose_json import Json, count, dumps, mapping, mappings, string

DEFAULT_TOKENS = 128_000
OLLAMA_TOKENS = 4096  # its smallest default; it cuts a longer prompt and reports no error
OLLAMA_LOAD_S = 300.0

# In a list of models: vLLM, Anthropic, OpenRouter and Together, Groq, Mistral.
_FIELDS = ("max_model_len", "max_input_tokens", "context_length", "context_window", "max_context_length")
_NOT_NOW = (0, 401, 429, 502, 503, 504, 529)


class Served(NamedTuple):
    tokens: int  # 0 if the server does not say
    settled: bool = True  # or else it is worth asking again
    guess: int = DEFAULT_TOKENS


async def served(server: Server, headers: dict[str, str], name: str) -> Served:
    """llama.cpp's and Ollama's own pages come first: a list of models tells what a model was trained for."""
    (status, models), (_, props), (_, running) = await asyncio.gather(
        model_lists.listed(server, headers), server.ask("/props", headers), server.ask("/api/ps", headers)
    )
    if tokens := count(mapping(mapping(props).get("default_generation_settings")).get("n_ctx")):
        return Served(tokens)
    if isinstance(mapping(running).get("models"), list) and not name.endswith("cloud"):
        if not _loaded(running, name):  # Ollama chooses the window when it loads a model, which no prompt makes it do
            await server.ask("/api/generate", headers, dumps({"model": name}), OLLAMA_LOAD_S)
            _, running = await server.ask("/api/ps", headers)
        model = _loaded(running, name)
        return Served(count(model.get("context_length")) or 0, settled=bool(model), guess=OLLAMA_TOKENS)
    return Served(_listed(model_lists.entry_of(models, name)), settled=status not in _NOT_NOW)


def _loaded(running: Any, name: str) -> Json:
    names = (name.lower(), f"{name.lower()}:latest")
    models = mappings(mapping(running).get("models"))
    return next((model for model in models if string(model.get("name")).lower() in names), {})


def _listed(model: Json) -> int:
    served = count(mapping(model.get("top_provider")).get("context_length"))
    return served or next(filter(None, (count(model.get(field)) for field in _FIELDS)), 0)
