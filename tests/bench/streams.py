"""500 event streams at once, each following a running turn, through a kill of the transport in mid-answer."""

import asyncio
import json
import resource
import time
from contextlib import closing, suppress

import aiohttp
import psutil

from tests.rig import PATIENCE_S, Hold, ScriptedModel, Stack, says, wait_for
from tests.transport.http.web import Web

STREAMS, SESSIONS = 500, 100
WORDS = [f"word{n} " for n in range(40)]


class Reader:
    """Follows one session as a client should: after a break, from the last id."""

    def __init__(self):
        self.text, self.last, self.connections, self.ended = "", "", 0, False

    async def follow(self, http, path):
        while not self.ended:
            with suppress(aiohttp.ClientError):
                async with http.get(f"{path}/events", headers={"Last-Event-ID": self.last}) as response:
                    assert response.status == 200, await response.text()
                    self.connections += 1
                    await self._read(response)
                    continue
            await asyncio.sleep(0.05)

    async def _read(self, response):
        while not self.ended and (block := await response.content.readuntil(b"\n\n")):
            fields = dict(line.partition(": ")[::2] for line in block.decode().split("\n"))
            self.last, self.ended = fields.get("id", self.last), fields.get("event") == "ended"
            if fields.get("event") == "said":
                self.text += json.loads(fields["data"])["text"]


async def seconds_until(condition, since):
    await asyncio.to_thread(wait_for, condition)
    return time.perf_counter() - since


async def measure(web, hold):
    paths, readers = [web.session() for _ in range(SESSIONS)], [Reader() for _ in range(STREAMS)]
    transport = psutil.Process(web.stack.pids()["transport"])
    before = transport.memory_info().rss
    options = {"connector": aiohttp.TCPConnector(limit=0), "headers": {"Authorization": f"Bearer {web.token}"}}
    async with aiohttp.ClientSession(web.url, **options) as http, asyncio.timeout(5 * PATIENCE_S):
        began = time.perf_counter()
        following = asyncio.gather(*(reader.follow(http, paths[n % SESSIONS]) for n, reader in enumerate(readers)))
        opened_s = await seconds_until(lambda: all(reader.connections for reader in readers), began)
        for path in paths:
            await asyncio.to_thread(web.ok, f"{path}/prompt", {"content": "go"})
        await seconds_until(lambda: all(reader.text.endswith(WORDS[19]) for reader in readers), began)
        grown = transport.memory_info().rss - before
        scraped = (await asyncio.to_thread(web.request, "/metrics")).body.decode()
        held = float(scraped.partition("\nperdure_http_streams ")[2].split()[0])

        began = time.perf_counter()
        transport.kill()
        back_s = await seconds_until(lambda: all(reader.connections > 1 for reader in readers), began)
        began = time.perf_counter()
        hold.release()
        await following
        finished_s = time.perf_counter() - began
    exact = sum(reader.text == "".join(WORDS) for reader in readers)
    print(f"streams held at once, over {SESSIONS} running turns: {held:.0f} (target {STREAMS})")
    print(f"streams with the whole answer once, after a kill of the transport: {exact} (target {STREAMS})")
    print(f"all open in {opened_s:.2f} s; all back after the kill in {back_s:.2f} s; all ended in {finished_s:.2f} s")
    print(f"transport memory: {grown / STREAMS / 1024:.0f} KB a stream")
    assert held == exact == STREAMS


def main() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 8192), hard))
    with closing(ScriptedModel()) as model, closing(Stack(model.url)) as stack:
        model.script(says(*WORDS[:20], hold := Hold(), *WORDS[20:]))
        asyncio.run(measure(Web(stack, model).start(), hold))
