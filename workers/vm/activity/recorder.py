"""When activity files are written: in one thread, so that no call ever waits for one or fails with one."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from ....protocol.errors import PerdureError
from ....protocol.messages.vm import Owner
from ...runtime import Worker
from .recording import Recording, unfinished

log = logging.getLogger(__name__)


class Recorder:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._thread = ThreadPoolExecutor(1, "activity")
        self._touched = dict.fromkeys(unfinished(worker.home), time.monotonic())  # whose file may be open, and when
        self._queued: set[tuple[Owner, str]] = set()  # one entry a session bounds the thread's queue
        # These two belong to the thread.
        self._recordings: dict[str, Recording] = {}
        self._complaints: set[str] = set()

    def is_recording(self, owner: Owner) -> bool:
        return owner in self._touched

    def quiet(self, for_s: float) -> list[Owner]:
        return [owner for owner, touched in self._touched.items() if time.monotonic() - touched >= for_s]

    def catch_up(self, owner: Owner, session: str, backend: str, running: bool) -> None:
        """Record what is new in the logs of the owner and of `session`, which may be its child."""

        def work(recording: Recording) -> None:
            recording.catch_up(session, backend, running)

        self._touched[owner] = time.monotonic()
        if (owner, session) not in self._queued:
            self._queued.add((owner, session))
            self._submit(owner, work, lambda: self._queued.discard((owner, session)))

    def end(self, owner: Owner, why: str) -> None:
        self._forget(owner)
        self._submit(owner, lambda recording: recording.end(why))

    def erase(self, owner: Owner) -> None:
        self._forget(owner)
        self._submit(owner, Recording.erase, keep=False)

    async def flush(self) -> None:
        await asyncio.wrap_future(self._thread.submit(lambda: None))

    def _forget(self, owner: Owner) -> None:
        self._touched = {known: touched for known, touched in self._touched.items() if known.uid != owner.uid}
        self._queued.difference_update([entry for entry in list(self._queued) if entry[0].uid == owner.uid])

    def _submit(
        self,
        owner: Owner,
        work: Callable[[Recording], None],
        begin: Callable[[], None] = lambda: None,
        keep: bool = True,
    ) -> None:
        def attempt() -> None:
            begin()
            try:
                # One that fails is dropped, and so is read back from the disk the next time.
                work(recording := self._recordings.pop(owner.uid, None) or Recording(self._worker.home, owner))
                if keep and recording.is_open:
                    self._recordings[owner.uid] = recording
            except (OSError, PerdureError) as error:
                self._complain(owner, error)

        async def watch(done: "asyncio.Future[None]") -> None:
            await done

        self._worker.spawn(watch(asyncio.wrap_future(self._thread.submit(attempt))))

    def _complain(self, owner: Owner, error: Exception) -> None:
        if owner.uid not in self._complaints:
            self._complaints.add(owner.uid)
            about = {"session": owner.session}
            log.warning("The activity file cannot be written, and calls go on without it: %s", error, extra=about)
