"""Ranking by meaning: gives passages their vectors and finds those nearest a query, through the encoder process."""

import asyncio
import base64
import json
import logging
import os
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

from ....protocol.errors import PerdureError
from ....protocol.paths import Home
from ....protocol.settings import Settings
from ..index import database
from ..index.database import Index
from ..index.indexer import Indexer
from ..waiting import wait
from .words import split_questions

AUTO_PASSAGES = 200  # fewer are not worth a download and a process
AWAITED_PASSAGES = 10_000  # a search does not wait for more vectors than this
BATCH = 16
IDLE_S = 300.0
ANSWER_S = 900.0  # the first answer may follow a download
RETRY_S = 600.0
UNRELATED, KEYWORD_UNRELATED = 0.15, 0.3  # cosines that any two texts may have

Tell = Callable[[str], Awaitable[None]]
log = logging.getLogger(__name__)


@cache
def is_installed() -> bool:
    return all(map(find_spec, ("numpy", "onnxruntime", "tokenizers")))


class Embeddings:
    """Whatever goes wrong here, a search goes on by words alone."""

    def __init__(self, home: Home, settings: Callable[[], Settings], indexer: Indexer) -> None:
        self._home = home
        self._settings = settings
        self._indexer = indexer
        self._child: asyncio.subprocess.Process | None = None
        self._child_of: tuple[int, str] | None = None  # the index's generation and the model's folder
        self._lock = asyncio.Lock()
        self._work = asyncio.Event()
        self._done = asyncio.Event()
        self._trouble = ""
        self._retry_at = 0.0
        indexer.on_level.append(self._keep_up)

    def reconsider(self) -> None:
        """The operator has changed something, so a model that failed gets another try."""
        self._retry_at = 0.0
        self._keep_up()

    def _keep_up(self) -> None:
        """`on` embeds messages as they come; `auto` leaves that to the next search."""
        if self._settings().memory.embeddings == "on" and is_installed():
            self._work.set()

    async def prepare(self, patience_s: float | None, tell: Tell) -> bool:
        """Whether a search can use vectors, after waiting a while for those that are missing."""
        mode = self._settings().memory.embeddings
        if mode == "on" and not is_installed():
            await tell("Ranking by words alone: `memory.embeddings` is on, but the `embeddings` extra is missing.")
        if mode == "off" or not is_installed():
            return False
        total, missing = await self._indexer.use(_count_passages)
        if total < (AUTO_PASSAGES if mode == "auto" else 1):
            return False
        if missing and not self._is_failing:
            self._done.clear()
            self._work.set()
            if missing <= AWAITED_PASSAGES or patience_s is None:
                if missing >= AUTO_PASSAGES:
                    await tell(f"Computing the vectors of {missing} messages, which is done once.")
                await wait(self._done, patience_s)
                total, missing = await self._indexer.use(_count_passages)
        if self._is_failing:
            await tell(self._trouble)
        elif missing > total / 10:
            await tell(f"Ranking by words alone until {missing} more messages have their vectors.")
        return not self._is_failing and missing <= total / 10

    async def nearest(self, text: str, is_question: bool, sessions: list[int] | None) -> dict[int, float]:
        """The passages nearest in meaning, each with a strength from 0 to 1."""
        try:
            found = await self._ask({"query": text, "sessions": sessions})
        finally:
            self._work.set()  # so that the idle time is counted from now
        return strengths(found or [], is_question)

    async def run(self) -> None:
        while True:
            if not await wait(self._work, IDLE_S if self._child else None):
                async with self._lock:
                    await self.stop()
                continue
            self._work.clear()
            with suppress(PerdureError):  # the index's trouble, which the indexer reports
                while self._settings().memory.embeddings != "off" and await self._embed_batch():
                    pass
            self._done.set()

    @property
    def _is_failing(self) -> bool:
        return time.monotonic() < self._retry_at

    async def _embed_batch(self) -> bool:
        generation = self._indexer.generation
        texts = await self._indexer.use(_unembedded)
        if not texts or not (vectors := await self._ask({"texts": list(texts.values())})):
            return False
        await self._indexer.use(partial(self._store, generation, dict(zip(texts, vectors, strict=True))))
        return True

    def _store(self, generation: int, vectors: dict[int, str], index: Index) -> None:
        if generation != self._indexer.generation:
            return
        for id, vector in vectors.items():
            if index.db.execute("DELETE FROM unembedded WHERE id = ?", (id,)).rowcount:
                index.db.execute("INSERT INTO vectors (id, vector) VALUES (?, ?)", (id, base64.b64decode(vector)))
        index.db.commit()

    async def _ask(self, request: dict[str, Any]) -> Any:
        """None if the encoder fails. Shielded, since an answer left unread would be taken for the next one."""
        return await asyncio.shield(self._exchange(json.dumps(request).encode() + b"\n"))

    async def _exchange(self, request: bytes) -> Any:
        async with self._lock:
            for _ in range(0 if self._is_failing else 2):  # an encoder that was killed is simply started again
                try:
                    async with asyncio.timeout(ANSWER_S):
                        answer = await self._send(request)
                except (OSError, ValueError):
                    answer = {}
                if "result" in answer:
                    return answer["result"]
                await self.stop()
                if answer:
                    break
            if not self._is_failing:
                self._fail(answer.get("error", "its process ended"))
            return None

    async def _send(self, request: bytes) -> Any:
        wanted = self._indexer.generation, self._settings().memory.model_path
        if self._child is None or self._child_of != wanted:
            await self.stop()
            self._child = await self._start(wanted[1])
            self._child_of = wanted
        assert self._child.stdin and self._child.stdout
        self._child.stdin.write(request)
        return json.loads(await self._child.stdout.readline())

    async def _start(self, folder: str) -> asyncio.subprocess.Process:
        quiet = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "OPENBLAS_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
        command = sys.executable, "-P", "-m", f"{__package__}.encoder", str(database.path(self._home)), folder
        pipe = asyncio.subprocess.PIPE
        return await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, env=os.environ | quiet)

    async def stop(self) -> None:
        if child := self._child:
            self._child = None
            with suppress(ProcessLookupError):
                child.kill()
            await child.wait()

    def _fail(self, why: str) -> None:
        self._trouble = (
            f"Ranking by words alone: the embedding model failed ({why}). "
            'Set `memory.model_path` to a copy of it, or `memory.embeddings` to "off".'
        )
        self._retry_at = time.monotonic() + RETRY_S
        log.warning("%s", self._trouble)


def strengths(nearest: list[tuple[int, float]], is_question: bool) -> dict[int, float]:
    """Cosines mean little by themselves, so they are spread between the nearest and the farthest that was found."""
    if not nearest:
        return {}
    floor = UNRELATED if is_question else KEYWORD_UNRELATED
    if len(nearest) > 100:
        floor = max(floor, nearest[-1][1])
    top = max(nearest[0][1], floor + 0.2)
    return {id: (cosine - floor) / (top - floor) for id, cosine in nearest if cosine > floor}


def _count_passages(index: Index) -> tuple[int, int]:
    return index.value("SELECT count(*) FROM passages"), index.value("SELECT count(*) FROM unembedded")


def _unembedded(index: Index) -> dict[int, str]:
    """Each passage after the question that it answers, without which "Yes, in Lisbon" means little."""
    select = """SELECT id, coalesce((SELECT text FROM passages AS p WHERE p.id = passages.id - 1), ''), text
        FROM unembedded CROSS JOIN passages USING (id) ORDER BY unembedded.id DESC LIMIT ?"""
    rows = index.db.execute(select, (BATCH,))
    return {id: f"{split_questions(before)[1][-200:]} {text}" for id, before, text in rows}
