"""The memory worker: its parts put together, and its requests."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from ...protocol.errors import PerdureError
from ...protocol.messages import memory as m
from ...protocol.messages.calls import Outcome
from ...protocol.paths import check_name
from ...protocol.settings import Settings
from ...protocol.settings.config import secrets
from ...protocol.settings.redact import mask
from ...protocol.store import facts
from ...protocol.store.disk import LocalDisk
from ...protocol.wire.frames import Ok, Working
from ..runtime import Worker
from ..server import Caller, Handlers
from .fact_store import FactStore
from .honcho.scheduler import MirrorScheduler
from .index.database import Index
from .index.indexer import Indexer
from .search import sessions
from .search.candidates import Scope
from .search.embeddings import Embeddings, Tell
from .search.finder import Finder
from .tools import MemoryTools
from .traces.exporter import Exporter

PATIENCE_S = 20.0  # how long the operator's search waits for the index, and again for vectors
TYPING_PATIENCE_S = 0.5  # likewise for a search that a page repeats

log = logging.getLogger(__name__)


class Service:
    def __init__(self, worker: Worker) -> None:
        def settings() -> Settings:
            return worker.settings

        home = worker.home
        disk = LocalDisk()
        self._home = home
        self._settings = settings
        self.indexer = Indexer(home)
        self.embeddings = Embeddings(home, settings, self.indexer)
        self.mirror_scheduler = MirrorScheduler(home, settings)
        self.exporter = Exporter(home, settings)
        self._finder = Finder(self.indexer, self.embeddings)
        self._fact_store = FactStore(home, disk, time.time)
        self._tools = MemoryTools(home, disk, settings, self._fact_store, self._finder)

    async def updated(self, message: m.SessionUpdated, caller: Caller) -> Ok:
        self.indexer.hint(check_name(message.session))
        self.mirror_scheduler.hint(message.session)
        return Ok()

    async def ended(self, message: m.TurnEnded, caller: Caller) -> Ok:
        caller.hint(Working())  # at once, or after two quick kills a `Consult` would wait behind each in turn
        await self.exporter.export(message)
        return Ok()

    async def consult(self, message: m.Consult, caller: Caller) -> Outcome:
        return await self._tools.run(message.call)

    async def search(self, message: m.SearchMemory, caller: Caller) -> m.Hits:
        scope = Scope(message.workspace, message.session, message.speaker)
        limit = max(1, min(message.limit, m.MAX_HITS))
        return await self._finder.find(message.query, scope, limit, PATIENCE_S, _notifier(caller))

    async def find_sessions(self, message: m.FindSessions, caller: Caller) -> m.SessionMatches:
        complete = await self.indexer.catch_up(TYPING_PATIENCE_S)
        limit = max(1, min(message.limit, m.MAX_HITS))
        matches = await self.indexer.use(lambda index: sessions.find(index, message.text, limit))
        return m.SessionMatches(matches, complete)

    async def reindex(self, message: m.Reindex, caller: Caller) -> m.Indexed:
        await self.indexer.rebuild()
        self.embeddings.reconsider()
        if self._settings().memory.embeddings == "on":
            await self.embeddings.prepare(None, _notifier(caller))
        return await self.indexer.use(_size)

    async def survey_mirror(self, message: m.SurveyMirror, caller: Caller) -> m.MirrorHealth:
        return self.mirror_scheduler.health()

    async def add(self, message: m.AddFact, caller: Caller) -> m.FactChanged:
        text = mask(message.text, secrets(self._settings(), self._home))
        workspace = message.workspace and os.path.realpath(message.workspace)
        reach = facts.reach(self._settings(), workspace) if workspace else None
        return _changed(
            await asyncio.to_thread(self._fact_store.remember, message.key, text, "operator", workspace, reach)
        )

    async def forget(self, message: m.ForgetFact, caller: Caller) -> m.FactChanged:
        return _changed(await asyncio.to_thread(self._fact_store.forget, message.key, message.id))

    async def trust(self, message: m.TrustFact, caller: Caller) -> m.FactChanged:
        return _changed(await asyncio.to_thread(self._fact_store.trust, message.key, message.id))


@asynccontextmanager
async def serve(worker: Worker) -> AsyncIterator[Handlers]:
    service = Service(worker)
    for part in (service.indexer, service.embeddings, service.mirror_scheduler, service.exporter):
        worker.spawn(part.run())
    worker.on_settings += (
        service.embeddings.reconsider,
        service.mirror_scheduler.reconsider,
        service.exporter.reconsider,
    )
    with suppress(PerdureError):
        if notice := facts.damage_notice(worker.home, facts.read(worker.home)):
            log.warning("%s", notice)
    yield {
        m.SessionUpdated: service.updated,
        m.TurnEnded: service.ended,
        m.Consult: service.consult,
        m.SearchMemory: service.search,
        m.FindSessions: service.find_sessions,
        m.Reindex: service.reindex,
        m.SurveyMirror: service.survey_mirror,
        m.AddFact: service.add,
        m.ForgetFact: service.forget,
        m.TrustFact: service.trust,
    }
    await service.exporter.stop()
    await service.embeddings.stop()
    await service.indexer.close()


def _notifier(caller: Caller) -> Tell:
    return lambda text: caller.send(m.MemoryNotice(text))


def _changed(receipt: facts.Receipt) -> m.FactChanged:
    return m.FactChanged(receipt.id, receipt.effect)


def _size(index: Index) -> m.Indexed:
    return m.Indexed(index.value("SELECT count(*) FROM sessions"), index.value("SELECT count(*) FROM passages"))
