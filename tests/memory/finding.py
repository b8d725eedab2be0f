"""The memory worker's search, put together in this process."""

import asyncio
from contextlib import asynccontextmanager

from perdure.protocol.settings import Memory, Settings
from perdure.workers.memory.index.indexer import Indexer
from perdure.workers.memory.search.candidates import Scope
from perdure.workers.memory.search.embeddings import Embeddings
from perdure.workers.memory.search.finder import Finder
from perdure.workers.memory.search.ranking import Weights


class Searcher:
    def __init__(self, home, memory):
        self.indexer = Indexer(home)
        self.embeddings = Embeddings(home, lambda: Settings(memory=memory), self.indexer)
        self.notices = []

    async def hits(self, query, weights=None, limit=10, **scope):
        async def tell(notice):
            self.notices.append(notice)

        finder = Finder(self.indexer, self.embeddings, weights or Weights())
        return (await finder.find(query, Scope(**scope), limit, 600, tell)).hits

    async def texts(self, query, **options):
        return [hit.text for hit in await self.hits(query, **options)]


@asynccontextmanager
async def searching(home, embeddings="off", **memory):
    searcher = Searcher(home, Memory(embeddings=embeddings, **memory))
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(part.run()) for part in (searcher.indexer, searcher.embeddings)]
            yield searcher
            for task in tasks:
                task.cancel()
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    finally:
        await searcher.embeddings.stop()
        await searcher.indexer.close()
