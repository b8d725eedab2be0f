"""When activity files are written: in batches, in a thread, so that no call ever waits for one or fails with one."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from ....protocol.errors import PerdureError
from ....protocol.messages.vm import Owner
from ...runtime import Worker
from .recording import Recording, unfinished

GATHER_S = 0.05  # so that the thread does not compete with the very call that woke it

Work = Callable[[Recording], None]
log = logging.getLogger(__name__)


class Recorder:
    def __init__(self, worker: Worker) -> None:
        self._home = worker.home
        self._touched = dict.fromkeys(unfinished(worker.home), time.monotonic())  # whose file may be open, and when
        self._batch: list[tuple[Owner, Work]] = []
        self._batched: dict[str, set[str]] = {}  # the sessions that the batch catches up, by the owner's uid
        self._wanted = asyncio.Event()
        self._urgent = asyncio.Event()
        self._writing = asyncio.Lock()
        # These two belong to the thread.
        self._recordings: dict[str, Recording] = {}
        self._complaints: set[str] = set()
        worker.spawn(self._keep_writing())

    def is_recording(self, owner: Owner) -> bool:
        return owner in self._touched

    def quiet(self, for_s: float) -> list[Owner]:
        return [owner for owner, touched in self._touched.items() if time.monotonic() - touched >= for_s]

    def catch_up(self, owner: Owner, session: str, backend: str, *, running: bool, urgent: bool) -> None:
        """Record what is new in the logs of the owner and of `session`, which may be its child."""
        if urgent or not self.is_recording(owner):
            self._urgent.set()
        self._touched[owner] = time.monotonic()
        if session not in (batched := self._batched.setdefault(owner.uid, set())):
            batched.add(session)
            self._add(owner, lambda recording: recording.catch_up(session, backend, running))

    def end(self, owner: Owner, why: str) -> None:
        self._finish(owner, lambda recording: recording.end(why))

    def erase(self, owner: Owner) -> None:
        self._finish(owner, Recording.erase)

    async def flush(self) -> None:
        async with self._writing:
            batch = self._batch
            self._batch = []
            self._batched = {}
            self._wanted.clear()
            self._urgent.clear()
            await asyncio.to_thread(self._write, batch)

    def _add(self, owner: Owner, work: Work) -> None:
        self._batch.append((owner, work))
        self._wanted.set()

    def _finish(self, owner: Owner, work: Work) -> None:
        self._touched = {known: touched for known, touched in self._touched.items() if known.uid != owner.uid}
        self._batched.pop(owner.uid, None)
        self._add(owner, work)
        self._urgent.set()

    async def _keep_writing(self) -> None:
        while await self._wanted.wait():
            with suppress(TimeoutError):
                async with asyncio.timeout(GATHER_S):
                    await self._urgent.wait()
            await self.flush()

    def _write(self, batch: list[tuple[Owner, Work]]) -> None:
        for owner, work in batch:
            try:
                # One that fails is dropped, and so is read back from the disk the next time.
                work(recording := self._recordings.pop(owner.uid, None) or Recording(self._home, owner))
                if recording.is_open:
                    self._recordings[owner.uid] = recording
            except (OSError, PerdureError) as error:
                if owner.uid not in self._complaints:
                    self._complaints.add(owner.uid)
                    about = {"session": owner.session}
                    log.warning("The activity file cannot be written, and calls go on: %s", error, extra=about)
