"""A search from end to end: let the index catch up, ask the model if there is one, rank."""

import asyncio
import time
from contextlib import suppress
from typing import NamedTuple

from ....protocol.messages.memory import Hit, Hits
from ..index.database import Index
from ..index.indexer import Indexer, Rebuilding
from . import query
from .actions import ActionSearch
from .candidates import Scope, Search
from .embeddings import Embeddings, Tell
from .ranking import Weights


class Finder(NamedTuple):
    indexer: Indexer
    embeddings: Embeddings
    weights: Weights = Weights()

    async def find(self, text: str, scope: Scope, limit: int, patience_s: float, tell: Tell) -> Hits:
        query.check(text)
        with suppress(Rebuilding):
            return await self._find(text, scope, limit, patience_s, tell)
        return await self._find(text, scope, limit, patience_s, tell)

    async def _find(self, text: str, scope: Scope, limit: int, patience_s: float, tell: Tell) -> Hits:
        def search(index: Index) -> Search:
            return Search(index, text, scope, time.time(), self.weights)

        def hits(index: Index) -> list[Hit]:
            messages = search(index)
            actions = ActionSearch(index, text, scope, time.time(), is_question=messages.query.is_question)
            return actions.among(messages.hits(limit, near), limit)

        near: dict[int, float] = {}
        if not (complete := await self.indexer.catch_up(patience_s)):
            await tell("The index is still catching up with the logs, so some messages may be missing.")
        elif await self.embeddings.prepare(patience_s, tell):
            asked, sessions = await self.indexer.use(lambda index: ((made := search(index)).query, made.sessions()))
            try:
                async with asyncio.timeout(patience_s):
                    near = await self.embeddings.nearest(asked.gist, asked.is_question, sessions)
            except TimeoutError:
                await tell("Ranking by words alone: the embedding model did not answer in time.")
        return Hits(await self.indexer.use(hits), complete)
