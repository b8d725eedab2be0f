"""Index time, index size and search time at 10,000 and 100,000 messages, by words alone, inside one process."""

import asyncio
import json
import random
import string
import tempfile
import time
from itertools import accumulate
from pathlib import Path
from statistics import median, quantiles

from perdure.protocol.paths import Home
from perdure.protocol.session import records as r
from perdure.workers.memory.search.english import STOP_WORDS
from tests.memory.finding import searching
from tests.memory.logs import DAY, NOON, Writer

SIZES = (10_000, 100_000)
SESSION_MESSAGES = 100
QUERIES = 200
TARGET_MS = 50


class Language:
    """Words as unevenly used as in a real one (Zipf's law). Queries are drawn like messages, common words included."""

    def __init__(self, size):
        self.random = random.Random(size)
        made_up = (
            "".join(self.random.choices(string.ascii_lowercase, k=self.random.randint(4, 9))) for _ in range(size)
        )
        self.words = [*self.random.sample(sorted(STOP_WORDS), 20), *made_up]
        self.odds = list(accumulate(1 / rank for rank in range(1, len(self.words) + 1)))

    def text(self, least, most):
        return " ".join(self.random.choices(self.words, cum_weights=self.odds, k=self.random.randint(least, most)))


def write(home, language, messages):
    for number in range(messages // SESSION_MESSAGES):
        log = Writer(home, f"s{number}", time=NOON + number * DAY)
        for _ in range(SESSION_MESSAGES // 2):
            log.say(language.text(5, 30), language.text(10, 60), language.random.choice(["Ada", "Bo", "Cy"]))


def write_commands(home, language, commands):
    for number in range(commands // SESSION_MESSAGES):
        log = Writer(home, f"s{number}", time=NOON + number * DAY).add(r.User(content="Go."))
        for _ in range(SESSION_MESSAGES):
            log.add(r.Reply(calls=[r.Call("c", "run", json.dumps({"command": language.text(2, 12)}))]))
            log.add(r.Result(reply=log.seq, index=0, status="ok", text="", facts={"exit_code": 0}))


async def measure(home, language):
    async with searching(home) as searcher:
        began = time.perf_counter()
        await searcher.indexer.rebuild()
        index_s = time.perf_counter() - began
        await searcher.indexer.use(lambda index: index.db.executescript("PRAGMA wal_checkpoint(TRUNCATE)") and None)
        times_ms = []
        for number in range(QUERIES):
            query = f"What did Ada say about {language.text(2, 8)}?" if number % 2 else language.text(1, 4)
            began = time.perf_counter()
            await searcher.hits(query)
            times_ms.append(1000 * (time.perf_counter() - began))
    return index_s, (home.memory / "index.db").stat().st_size / 1e6, times_ms


def main() -> None:
    for fill, vocabulary, name in (
        (write, 30_000, "messages of 30,000 words"),
        (write, 100, "messages of 100 words, every one common"),
        (write_commands, 30_000, "commands of 30,000 words"),
    ):
        figures = []
        for size in SIZES:
            with tempfile.TemporaryDirectory() as folder:
                home, language = Home(Path(folder)), Language(vocabulary)
                fill(home, language, size)
                index_s, size_mb, times_ms = asyncio.run(measure(home, language))
            figures.append((index_s, size_mb))
            print(
                f"{size:>7,} {name}: indexed in {index_s:.1f} s, {size_mb:.0f} MB; search median "
                f"{median(times_ms):.1f} ms (target: under {TARGET_MS}), p95 {quantiles(times_ms, n=20)[-1]:.1f} ms"
            )
        time_growth, size_growth = (large / small for small, large in zip(*figures, strict=True))
        print(f"  {time_growth:.1f} times the time and {size_growth:.1f} times the size (target: about 10, linear)")
