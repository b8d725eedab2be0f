"""The owner of a webhook, who also sends its deliveries: signed, over HTTP, and again until each is acknowledged.

Its runs report to the chat.
"""

import asyncio
import base64
import hmac
import json
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import aiohttp
from msgspec.structs import replace

from ....protocol.messages.routines import AddRoutine
from ....protocol.paths import new_key
from . import script
from .evidence import GIVING_UP, Acknowledgement, Delivery, Evidence, Trouble
from .folder import TrialFolder
from .owner import Owner

HOST = "127.0.0.1"
PARALLEL = 2
MAX_AT_ONCE = 4  # deliveries: more than may run, so that some queue
REPEATED = 0.5  # the share of batches that also hold a delivery which was acknowledged long ago
DOUBLED = 0.2  # the share of deliveries that are sent on two connections at once
SPREAD_S = 0.5  # over which a batch is sent
RETRY_S = 0.05


@contextmanager
def reserved_port() -> Iterator[int]:
    """Bound, and not listened on. The stack can listen there, and nobody is given the port while the stack is dead."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((HOST, 0))
        yield holder.getsockname()[1]


class Sender(Owner):
    name = "hook"

    def __init__(self, folder: TrialFolder, evidence: Evidence, seed: int, port: int) -> None:
        super().__init__(folder, evidence, seed)
        self._url = f"http://{HOST}:{port}/hooks/{self.name}"
        self._key = os.urandom(24)
        self._secret = f"whsec_{base64.b64encode(self._key).decode()}"
        self._owned.parallel = PARALLEL
        self._owned.has_slots = False

    async def _add(self) -> None:
        routine = replace(self._routine, webhook=True, parallel=PARALLEL, notify=(script.CHANNEL,))
        self._owned.added = await self._timed(AddRoutine(self.name, new_key(), routine, self._secret))

    async def _work(self) -> None:
        earlier = self._owned.deliveries
        batch = [self._random.choice(earlier)] if earlier and self._random.random() < REPEATED else []
        for _ in range(self._random.randint(1, MAX_AT_ONCE)):
            batch += [self._new_delivery()] * (2 if self._random.random() < DOUBLED else 1)
        async with aiohttp.ClientSession() as http:
            sending = [asyncio.create_task(self._deliver(http, delivery)) for delivery in batch]
            try:
                await asyncio.gather(*sending)
            finally:
                for task in sending:
                    task.cancel()

    def _new_delivery(self) -> Delivery:
        task = script.prompt(f"r{len(self._owned.deliveries)}", 1)
        delivery = Delivery(new_key(), task, self._random.choice(("GitHub", "Standard Webhooks")))
        self._owned.deliveries.append(delivery)
        return delivery

    async def _deliver(self, http: aiohttp.ClientSession, delivery: Delivery) -> None:
        await asyncio.sleep(self._random.uniform(0, SPREAD_S))
        while not (acknowledgement := await self._post(http, delivery)):
            delivery.unanswered += 1
            await asyncio.sleep(RETRY_S)
        delivery.acknowledgements.append(acknowledgement)

    async def _post(self, http: aiohttp.ClientSession, delivery: Delivery) -> Acknowledgement | None:
        """None if a kill got in the way."""
        body = json.dumps({"task": delivery.task}).encode()
        headers = {"Content-Type": "application/json", **self._signed(delivery, body)}
        with suppress(aiohttp.ClientError):
            async with http.post(self._url, data=body, headers=headers) as response:
                text = await response.text()
            if response.status == 202:
                answer = json.loads(text)
                return Acknowledgement(answer["key"], is_repeat=answer["status"] == "repeated")
            if response.status != 503 and not GIVING_UP.search(text):
                raise Trouble(f"delivery {delivery.id} was answered with {response.status}: {text[:300]}")
        return None

    def _signed(self, delivery: Delivery, body: bytes) -> dict[str, str]:
        if delivery.signature == "GitHub":
            digest = hmac.digest(self._secret.encode(), body, "sha256")
            return {
                "X-GitHub-Delivery": delivery.id,
                "X-GitHub-Event": "push",
                "X-Hub-Signature-256": f"sha256={digest.hex()}",
            }
        now = str(int(time.time()))
        digest = hmac.digest(self._key, f"{delivery.id}.{now}.".encode() + body, "sha256")
        return {
            "webhook-id": delivery.id,
            "webhook-timestamp": now,
            "webhook-signature": f"v1,{base64.b64encode(digest).decode()}",
        }
