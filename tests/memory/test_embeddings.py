"""Ranking by meaning. What needs the real model is slow."""

import asyncio
import os
import shutil
import subprocess
import sys

import psutil
import pytest

from perdure.workers.memory.search.embeddings import AUTO_PASSAGES

from .finding import searching
from .logs import Writer


def encoders():
    return [child for child in psutil.Process().children() if "encoder" in " ".join(child.cmdline())]


def test_a_model_that_cannot_be_loaded_leaves_search_working_and_auto_tries_none_for_a_small_index(home):
    async def notices():
        async with searching(home, "auto", model_path=str(home.root / "missing")) as searcher:
            assert await searcher.texts("otter") == ["otter"]
            return searcher.notices

    log = Writer(home, "a").say("otter")
    assert asyncio.run(notices()) == []
    for _ in range(AUTO_PASSAGES // 2):
        log.say("filler")
    assert "the embedding model failed" in asyncio.run(notices())[-1]


def test_an_encoder_whose_worker_has_gone_leaves_without_a_word(home):
    command = [sys.executable, "-m", "perdure.workers.memory.search.encoder", "index", home.root / "missing"]
    unread, answers = os.pipe()
    os.close(unread)
    with open(answers, "wb") as stdout:
        assert subprocess.run(command, input=b"", stdout=stdout, stderr=subprocess.PIPE, check=False).stderr == b""


@pytest.mark.slow
def test_a_paraphrase_is_found_in_scope_through_a_killed_encoder_a_rebuild_and_a_deletion(home):
    async def scenario():
        async with searching(home, "on") as searcher:
            assert (await searcher.texts(question, workspace="/one"))[0] == answer
            assert answer not in await searcher.texts(question, workspace="/two")
            (encoder,) = encoders()
            encoder.kill()
            assert (await searcher.texts(question))[0] == answer
            await searcher.indexer.rebuild()
            assert (await searcher.texts(question))[0] == answer
            shutil.rmtree(home.session("a"))
            searcher.indexer.hint("a")
            assert answer not in await searcher.texts(question)
            assert searcher.notices == []

    question, answer = "Which furniture is broken?", "The sofa has a cracked leg."
    Writer(home, "a", "/one").say("We had soup today.").say(answer)
    Writer(home, "b", "/two").say("Rain is expected.")
    asyncio.run(scenario())
    assert encoders() == []
