import asyncio

import pytest

from perdure.protocol.paths import Home

from .finding import searching


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path / "memory home")
    home.create()
    return home


@pytest.fixture
def find(home):
    """Each search starts the indexer afresh, as after a restart of the worker."""

    async def search(query, **options):
        async with searching(home) as searcher:
            return await searcher.hits(query, **options)

    return lambda query, **options: asyncio.run(search(query, **options))


@pytest.fixture
def honcho():
    from .honcho_server import HonchoServer

    with HonchoServer() as server:
        yield server
        server.shutdown()
