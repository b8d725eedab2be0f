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
def user(tmp_path, monkeypatch):
    """An empty $HOME, so that the developer's own instructions and skills stay out."""
    (tmp_path / "user").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    return tmp_path / "user"


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def top(work):
    """Of a repository with the subfolder apps/shop."""
    for folder in (".git/objects", "apps/shop"):
        (work / folder).mkdir(parents=True)
    (work / ".git/HEAD").touch()
    return work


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
