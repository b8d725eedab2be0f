"""A configured model: its format, server, key, window and price, put together."""

import asyncio
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from msgspec.structs import replace

from .....protocol import settings
from .....protocol.errors import PerdureError, Problem
from .....protocol.messages.loop import ModelList
from .....protocol.session.records import Tool
from .....protocol.session.usage import Usage
from .....protocol.settings.endpoints import is_azure
from .....protocol.settings.redact import mask
from ....route import Route
from ..interface import AssistantMessage, Completion, Listener, Model, ModelError, UserMessage, Window
from . import model_lists, prices, window
from .anthropic import Messages
from .connection import Server
from .format import Format
from .keys import Key
from .openai import ChatCompletions
from .quirks import amend, asked_for
from .responses import Responses

STARTING_S = 30.0  # how long the supervised server may take to listen
LOADING_S = 600.0  # and to load its model
ASK_AGAIN_S = 60.0  # about a window that the server could not tell yet

_FORMATS: dict[str, type[Format]] = {"anthropic": Messages, "chat": ChatCompletions, "responses": Responses}


class RemoteModel:
    def __init__(self, config: settings.Model, environ: Mapping[str, str]) -> None:
        self.config = config
        self.name = config.name or config.provider
        if config.provider == "local" and not config.base_url:
            hint = "Run `perdure up` in a terminal to download it, or choose a provider with `perdure init`."
            raise PerdureError("no_model", "No provider is configured, and the local model is not installed.", hint)
        route = Route.to(config.base_url)
        self.identity = f"{self.name} at {route.origin}"
        self.longest_reply = config.max_output_tokens
        self.quirks: list[str] = []
        self._format = _FORMATS["anthropic" if config.provider == "anthropic" else config.api](config, route.origin)
        self._origin = route.origin
        self._url = route.url(self._format.path)
        self._server = Server(route, config, environ)
        self._key = Key(config, environ)
        self._listing = prices.with_settings(prices.FREE if config.provider == "local" else prices.Listing(), config)
        self._lookup: asyncio.Task[None] | None = None
        self._served = window.Served(config.context_tokens)
        self._served_until = float("inf") if config.context_tokens else 0.0
        self._asking: asyncio.Task[None] | None = None

    @property
    def secrets(self) -> Sequence[str]:
        return self._key.secrets

    def encode(self, message: UserMessage | AssistantMessage) -> bytes:
        return self._format.encode(message)

    def body(self, system: str, tools: Sequence[Tool], parts: Sequence[bytes], max_output_tokens: int = 0) -> bytes:
        return self._format.body(system, tools, parts, max_output_tokens)

    async def window(self) -> Window:
        if time.monotonic() >= self._served_until:
            if self._asking is None or self._asking.done():
                self._asking = asyncio.create_task(self._find_window())
            await asyncio.shield(self._asking)
        known = self._served.tokens or self._listing.window
        tokens = known or self._served.guess
        dearer_above = 0 if self.config.context_tokens else self._listing.at(time.time()).dearer_above
        return Window(tokens, bool(known), min(tokens, dearer_above or tokens))

    def forget_window(self) -> None:
        if not self.config.context_tokens:
            self._served_until = 0.0

    async def offered(self) -> ModelList:
        """Azure lists what could be deployed, and those are not the names that a request takes."""
        if not self.config.probe or is_azure(self.config.base_url):
            return ModelList()
        try:
            _, models = await model_lists.listed(self._server, await self._headers())
        except ModelError as error:
            raise PerdureError.of(error.problem) from error
        return model_lists.summarise(models, self.name, datetime.fromtimestamp(time.time(), UTC).date().isoformat())

    async def priced(self) -> bool:
        now = time.time()
        if not (self._listing.at(now).tiers and self._listing.holds_at(now)):
            await self._look_up()
        return bool(self._listing.at(now).tiers)

    def price(self, usage: Usage) -> float | None:
        return self._listing.at(time.time()).price(usage)

    async def read_key(self) -> None:
        with suppress(ModelError):
            await self._key.get()

    def forget_key(self) -> None:
        self._key.forget()

    async def send(self, body: bytes, listener: Listener, quirks: Sequence[str] = ()) -> Completion:
        try:
            completion = await self._attempt(amend(body, quirks), listener)
        except ModelError as error:
            own_headers = (value.removeprefix("Bearer ") for value in self.config.headers.values())
            said = mask(error.problem.message, [*self.secrets, *own_headers])  # servers quote the key that they refuse
            error.problem = replace(error.problem, message=said)
            if error.problem.type == "model_refused":
                error.quirk = asked_for(said, body, quirks)
                if field := next((field for field in self.config.body if field and field in said), ""):
                    error.problem = replace(error.problem, hint=f"Check `{field}` in `model.body`.")
            elif error.problem.type == "model_not_found":
                error.problem = await self._with_advice(error.problem)
            elif error.cause == "auth" and not self.config.has_key:
                error.missing_key = "unset"
            raise
        self.quirks += [name for name in quirks if name not in self.quirks]
        return completion

    async def close(self) -> None:
        if running := [task for task in (self._lookup, self._asking) if task and task.cancel()]:
            await asyncio.wait(running)
        await self._key.close()
        await self._server.close()

    async def _headers(self) -> dict[str, str]:
        """The user's own win, whatever their case. Lists of Anthropic's betas are joined."""
        headers = {name.lower(): (name, value) for name, value in self._format.headers(await self._key.get()).items()}
        for name, value in self.config.headers.items():
            ours = headers.get(name.lower()) if name.lower() == "anthropic-beta" else None
            headers[name.lower()] = name, f"{ours[1]},{value}" if ours else value
        return dict(headers.values())

    async def _attempt(self, body: bytes, listener: Listener) -> Completion:
        headers = await self._headers()
        if self.config.provider == "local":
            await self._wait_until_loaded()
        draft = self._format.draft(self._origin, listener, self._listing.at(time.time()).price)
        await self._server.post(self._url, headers, body, draft)
        if draft.stop == "end_turn" and draft.usage and self._format.was_cut(draft.usage, body, self._served.tokens):
            draft.stop = "max_tokens"
        return draft.completion()

    async def _with_advice(self, problem: Problem) -> Problem:
        with suppress(PerdureError, ModelError):
            offered = await self.offered()
            ollama = await model_lists.is_ollama(
                self._server, await self._headers(), problem.message, self.config.probe
            )
            return model_lists.advise(problem, offered, self.name, ollama=ollama)
        return problem

    async def _wait_until_loaded(self) -> None:
        """The supervised server may be starting, loading, or coming back after a kill."""
        began = heard = time.monotonic()
        while (status := (await self._server.ask("/health", {}))[0]) in (0, 503):
            now = time.monotonic()
            heard = now if status else heard
            if now > min(heard + STARTING_S, began + LOADING_S):
                message = f"The local model's server was not ready after {now - began:.0f} s."
                raise ModelError("starting", Problem("model_unreachable", message, "See `perdure logs` for why."))
            await asyncio.sleep(0.1)

    async def _find_window(self) -> None:
        found = window.Served(0)
        if self.config.probe:
            try:
                found = await window.served(self._server, await self._headers(), self.config.name)
            except ModelError:
                found = window.Served(0, settled=False)  # the request that follows reports what is wrong with the key
        if not found.tokens:
            await self._look_up()
        self._served = found
        self._served_until = float("inf") if found.settled else time.monotonic() + ASK_AGAIN_S

    async def _look_up(self) -> None:
        """Only for a server that genai-prices could know, and again only once its answer has run out."""
        if self._server.route.on_this_host:
            return
        if self._lookup is None or (self._lookup.done() and not self._listing.holds_at(time.time())):
            self._lookup = asyncio.create_task(self._look_up_price())
        if not self._lookup.done():
            await asyncio.shield(self._lookup)

    async def _look_up_price(self) -> None:
        listing = await prices.look_up(str(self._server.route), self.config.name, time.time())
        self._listing = prices.with_settings(listing, self.config)


class Providers:
    def __init__(self, environ: Mapping[str, str] = os.environ) -> None:
        self._environ = environ
        # One more for each edit of the settings: a turn may still be using the old one.
        self._models: list[RemoteModel] = []

    def get(self, config: settings.Model) -> Model:
        model = next((model for model in reversed(self._models) if model.config == config), None)
        if model is None:
            self._models.append(model := RemoteModel(config, self._environ))
        return model

    async def close(self) -> None:
        for model in self._models:
            await model.close()
