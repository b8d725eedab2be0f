"""The index follows the logs, whatever happened to them or to it."""

import asyncio
import shutil
import sqlite3
from contextlib import closing

import pytest

from perdure.protocol.errors import PerdureError
from perdure.protocol.session import records as r
from perdure.workers.memory.index import database

from .finding import searching
from .logs import Writer


def places(hits):
    return sorted((hit.session, hit.turn) for hit in hits)


def test_it_catches_up_through_new_segments_and_counts_nothing_twice(home, find):
    log = Writer(home, "a").say("otter one")
    assert places(find("otter")) == [("a", 1)]
    log.roll().say("otter two").roll().say("otter three", outcome="failed")
    assert places(find("otter")) == places(find("otter")) == [("a", 1), ("a", 2), ("a", 3)]


@pytest.mark.parametrize("indexed_before", [True, False])
def test_what_was_rewound_is_dropped_and_is_no_context_for_what_follows(home, find, indexed_before):
    log = Writer(home, "a").say("otter one", "first").say("otter two", "second")
    if indexed_before:
        assert len(find("otter")) == 2
    log.roll().add(r.Rewind(to_turn=1)).say("otter three")
    assert sorted((hit.turn, hit.before) for hit in find("otter")) == [(1, ""), (3, "first")]


def test_a_name_that_is_used_again_keeps_nothing_of_the_deleted_session(home, find):
    Writer(home, "a").say("old otter").say("same")
    Writer(home, "b").say("other otter")
    assert len(find("otter")) == 2
    shutil.rmtree(home.session("a"))
    shutil.rmtree(home.session("b"))
    Writer(home, "a").say("new otter").say("same")
    assert [hit.text for hit in find("otter")] == ["new otter"]


def test_lines_that_the_writer_took_back_leave_the_index(home, find):
    log = Writer(home, "a").say("kept otter")
    synced = log.path.read_bytes()
    log.say("lost otter")
    assert len(find("otter")) == 2
    log.path.write_bytes(synced)
    log.say("next otter, which is longer")
    assert sorted(hit.text for hit in find("otter")) == ["kept otter", "next otter, which is longer"]


def test_a_line_is_read_once_it_is_whole_and_damage_costs_only_its_line(home, find):
    log = Writer(home, "a").say("otter one").say("otter two").add(r.User(content="otter three"))
    whole = log.path.read_bytes().replace(b"otter one", b"otter 0ne")
    log.path.write_bytes(whole[:-30])
    (home.sessions / "empty").mkdir()
    (home.sessions / "stray").write_text("not a folder")
    assert places(find("otter")) == [("a", 2)]
    log.path.write_bytes(whole)
    assert places(find("otter")) == [("a", 2), ("a", 3)]


def altered(statement):
    """What a flipped byte in a row's header does, which SQLite cannot notice."""

    def harm(path):
        with closing(sqlite3.connect(path)) as db, db:
            db.execute(statement)

    return harm


HARMS = {
    "a cursor of another type": altered("UPDATE sessions SET cursor = 7"),
    "a cursor of other bytes": altered("UPDATE sessions SET cursor = x'c1'"),
    "terms of another type": altered("UPDATE passages SET terms = NULL"),
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "overwritten": lambda path: path.write_bytes(b"junk" * 5000),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:9000]),
    "zeroed inside": lambda path: path.write_bytes(path.read_bytes()[:4096].ljust(path.stat().st_size, b"\0")),
    "of another version": lambda path: path.write_bytes((data := path.read_bytes())[:60] + b"\0\0\0\1" + data[64:]),
}


@pytest.mark.parametrize("harm", HARMS)
def test_a_harmed_index_is_built_again(home, find, harm):
    Writer(home, "a").say("otter")
    assert find("otter")
    HARMS[harm](database.path(home))
    assert places(find("otter")) == [("a", 1)]


def test_an_index_that_is_deleted_while_in_use_comes_back(home):
    async def scenario():
        async with searching(home) as searcher:
            assert await searcher.texts("otter") == ["otter"]
            shutil.rmtree(home.memory)
            assert await searcher.texts("otter") == ["otter"]

    Writer(home, "a").say("otter")
    asyncio.run(scenario())
    assert database.path(home).exists()


def test_an_index_that_cannot_be_written_is_an_error_until_it_can(home):
    async def scenario():
        async with searching(home) as searcher:
            with pytest.raises(PerdureError, match="Could not use the search index"):
                await searcher.texts("otter")
            database.path(home).rmdir()
            assert await searcher.texts("otter") == ["otter"]

    Writer(home, "a").say("otter")
    database.path(home).mkdir()
    asyncio.run(scenario())
