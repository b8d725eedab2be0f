"""A configured model: its format, server, key, window and price, put together."""

import asyncio
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from ....protocol import settings
from ....protocol.errors import PerdureError, Problem
from ....protocol.records import Tool
from ....protocol.secrets import mask
from ....protocol.usage import Usage
from ..model import AssistantMessage, Completion, Listener, Model, ModelError, UserMessage
from . import prices, window
from .amendments import Amendments
from .anthropic import Messages
from .keys import Key
from .openai import ChatCompletions
from .route import Route
from .server import Server

STARTING_S = 30.0  # how long the supervised server may take to listen
LOADING_S = 600.0  # and to load its model
ASK_AGAIN_S = 60.0  # about a window that the server could not tell yet

_FREE = prices.Listing((prices.Rates(0, 0, 0, 0),))


class Remote:
    def __init__(self, config: settings.Model, environ: Mapping[str, str]) -> None:
        self.config = config
        self.name = config.name or config.provider
        if config.provider == "local" and not config.base_url:
            hint = "Run `perdure up` in a terminal to download it, or choose a provider with `perdure init`."
            raise PerdureError("no_model", "No provider is configured, and the local model is not installed.", hint)
        route = Route.to(config.base_url)
        self._format = (Messages if config.provider == "anthropic" else ChatCompletions)(config, route.origin)
        self._origin = route.origin
        self._url = route.url(self._format.path)
        self._server = Server(route, config, environ)
        self._amendments = Amendments()
        self._key = Key(config, environ)
        self._listing = prices.with_settings(_FREE if config.provider == "local" else prices.Listing(), config)
        self._lookup: asyncio.Task[None] | None = None
        self._window = config.context_tokens
        self._window_until = float("inf") if config.context_tokens else 0.0
        self._asking: asyncio.Task[None] | None = None

    @property
    def secrets(self) -> Sequence[str]:
        return self._key.secrets

    def encode(self, message: UserMessage | AssistantMessage) -> bytes:
        return self._format.encode(message)

    def body(self, system: str, tools: Sequence[Tool], parts: Sequence[bytes], max_output_tokens: int = 0) -> bytes:
        return self._format.body(system, tools, parts, max_output_tokens)

    async def window(self) -> int:
        if time.monotonic() >= self._window_until:
            if self._asking is None or self._asking.done():
                self._asking = asyncio.create_task(self._find_window())
            await asyncio.shield(self._asking)
        return self._window

    async def priced(self) -> bool:
        if not self._listing.tiers:
            await self._look_up()
        return bool(self._listing.tiers)

    def price(self, usage: Usage) -> float | None:
        return self._listing.price(usage)

    async def read_key(self) -> None:
        with suppress(ModelError):
            await self._key.get()

    def forget_key(self) -> None:
        self._key.forget()

    async def send(self, body: bytes, listener: Listener) -> Completion:
        body = self._amendments.apply(body)
        try:
            return await self._attempt(body, listener)
        except ModelError as error:
            said = mask(error.problem.message, self.secrets)  # servers quote the key that they refuse
            error.problem = replace(error.problem, message=said)
            if error.problem.type == "model_refused" and self._amendments.learn(said, body):
                error.cause = "transient"
            raise

    async def close(self) -> None:
        if running := [task for task in (self._lookup, self._asking) if task and task.cancel()]:
            await asyncio.wait(running)
        await self._key.close()
        await self._server.close()

    async def _attempt(self, body: bytes, listener: Listener) -> Completion:
        headers = self._format.headers(await self._key.get())
        if self.config.provider == "local":
            await self._wait_until_loaded()
        draft = self._format.draft(self._origin, listener, self.price)
        await self._server.post(self._url, headers, body, draft)
        return draft.completion()

    async def _wait_until_loaded(self) -> None:
        """The supervised server may be starting, loading, or coming back after a kill."""
        began = heard = time.monotonic()
        while (status := (await self._server.ask("/health", {}))[0]) in (0, 503):
            now = time.monotonic()
            heard = now if status else heard
            if now > min(heard + STARTING_S, began + LOADING_S):
                message = f"The local model's server was not ready after {now - began:.0f} s."
                raise ModelError("permanent", Problem("model_unreachable", message, "See `perdure logs` for why."))
            await asyncio.sleep(0.1)

    async def _find_window(self) -> None:
        found = window.Window(0)
        if self.config.probe:
            try:
                found = await window.served(self._server, self._format.headers(await self._key.get()), self.config.name)
            except ModelError:
                found = window.Window(0, settled=False)  # the request that follows reports what is wrong with the key
        if not found.tokens:
            await self._look_up()
        self._window = found.tokens or self._listing.window or window.DEFAULT_TOKENS
        self._window_until = float("inf") if found.settled else time.monotonic() + ASK_AGAIN_S

    async def _look_up(self) -> None:
        """Once, and only for a server that the catalogue could know."""
        if not self._server.route.on_this_host:
            self._lookup = self._lookup or asyncio.create_task(self._read_catalogue())
            if not self._lookup.done():
                await asyncio.shield(self._lookup)

    async def _read_catalogue(self) -> None:
        listing = await prices.look_up(str(self._server.route), self.config.name)
        self._listing = prices.with_settings(listing, self.config)


class Providers:
    def __init__(self, settings: Callable[[], settings.Settings], environ: Mapping[str, str] = os.environ) -> None:
        self._settings = settings
        self._environ = environ
        self._current: dict[str, Remote] = {}
        self._replaced: list[Remote] = []  # one for each edit of the settings; a request may still be using it

    def get(self, choice: str) -> Model:
        now = self._settings()
        config = now.models.get(choice) if choice else now.model
        if config is None:
            known = ", ".join(sorted(now.models)) or "none"
            hint = f"Add a section [models.NAME] to config.toml. Those there now: {known}."
            raise PerdureError("no_such_model", f"There is no model {choice[:80]!r} in the settings.", hint)
        model = self._current.get(choice)
        if model is None or model.config != config:
            self._current[choice] = Remote(config, self._environ)
            if model:
                self._replaced.append(model)
        return self._current[choice]

    async def close(self) -> None:
        for model in (*self._current.values(), *self._replaced):
            await model.close()
