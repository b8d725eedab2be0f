"""All that the loop knows of the outside. A simulation passes in its own, and runs it on its own event loop."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ...protocol.errors import PerdureError
from ...protocol.paths import Home
from ...protocol.session.records import FORMAT, Start
from ...protocol.session.state import State
from ...protocol.settings import Settings
from ...protocol.settings.config import secrets_in_files
from ...protocol.settings.redact import worth_masking
from ...protocol.store.disk import Disk
from ...protocol.wire.peer import Peer
from .decide.briefing import Surroundings
from .decide.models import configure, in_use
from .marks import Marks
from .metrics import Metrics
from .model.daily_spending import DailySpending
from .model.interface import Fitted, Models
from .sessions.baseline import Baseline
from .sessions.surroundings import Place

SLOW_THREADS = 2  # of the pool that syncs need too
SCRIPTS = 2  # processes that decode an image or check an answer; sessions take turns


@dataclass(frozen=True)
class World:
    home: Home
    disk: Disk
    models: Models
    vm: Peer
    memory: Peer
    settings: Callable[[], Settings]
    now: Callable[[], float]  # the time of day; waits go by the event loop's clock
    token: Callable[[], str]  # random, in hex
    baseline: Callable[[Home, Settings, str, str | None, str], Baseline]
    spawn: Callable[[Coroutine[Any, Any, None]], "asyncio.Task[None]"]
    day: DailySpending
    marks: Marks
    fit_image: Callable[[bytes], Awaitable[Fitted]]
    answer_faults: Callable[[str, str], Awaitable[list[str]]]  # given a schema and an answer
    boot: str  # names this run of the kernel, within which every process has the same monotonic clock
    file_limit: Callable[[], int]  # descriptors
    surroundings: Callable[[Home, Settings, Place, float], Surroundings]
    environ: Mapping[str, str]
    check_workspace: Callable[[str], None]  # it blocks
    zone: Callable[[], str]  # the host's, or ""; it blocks
    read_tokens: Callable[[], set[str]] = set  # of the logins to MCP servers; it blocks
    tokens: set[str] = field(default_factory=set)  # the latest of those
    secrets: set[str] = field(default_factory=set)  # every one that this process has known, less old tokens
    metrics: Metrics = field(default_factory=Metrics)
    slow_work: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(SLOW_THREADS))
    scripts: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(SCRIPTS))

    def start_record(self, workspace: str, system: str | None = None, appended: str = "") -> Start:
        """Of a new session. It blocks."""
        baseline = self.baseline(self.home, self.settings(), workspace, system, appended)
        return Start(format=FORMAT, uid=self.token(), workspace=workspace, system=baseline.system, tools=baseline.tools)

    async def learn_key(self, state: State) -> None:
        """A key from a file or a command must be known before any text that may hold it is logged."""
        with suppress(PerdureError):  # an unknown choice is for the turn to report
            settings = self.settings()
            if settings.secrets:
                self.secrets.update(worth_masking(await asyncio.to_thread(secrets_in_files, settings)))
            if settings.mcp or state.servers:
                await self._learn_tokens()
            model = self.models.get(configure(settings, in_use(state, settings)))
            await model.read_key()
            self.secrets.update(worth_masking(model.secrets))

    async def _learn_tokens(self) -> None:
        """They are replaced every hour or so, and would pile up."""
        latest = set(worth_masking(await asyncio.to_thread(self.read_tokens)))
        self.secrets.difference_update(self.tokens - latest)
        self.secrets.update(latest)
        self.tokens.clear()
        self.tokens.update(latest)
