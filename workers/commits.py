"""Getting one log's records to the disk: off the event loop, one sync at a time, each for all that waits."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from ..protocol.messages.events import Ended, Logged
from ..protocol.messages.remarks import Remark
from ..protocol.session.records import Checkpoint, Record
from ..protocol.store.writer import Writer

STRAGGLER_S = 0.05  # a record is synced after this even if whoever would wait for it was cancelled

R = TypeVar("R", bound=Record)


class Item(NamedTuple, Generic[R]):
    record: R
    line: bytes
    event: Logged | Ended | None = None
    first: Sequence[Callable[[], None]] = ()  # each must have returned before the line is written
    remark: Remark | None = None  # for the process log


class Commits(Generic[R]):
    """`on_durable` gets each batch with the seconds that it took. After `on_failure`, nothing more is written."""

    def __init__(
        self,
        writer: Writer,
        on_durable: Callable[[list[Item[R]], float], None],
        on_failure: Callable[[OSError], None],
    ) -> None:
        self.writer = writer
        self.busy = self.stopped = False
        self._stay_open = False
        self._on_durable = on_durable
        self._on_failure = on_failure
        self._waiting: list[Item[R]] = []
        self._straggler: asyncio.TimerHandle | None = None  # set while anything waits

    @property
    def is_settled(self) -> bool:
        return not self.busy and not self._waiting

    def close(self) -> None:
        """Its owner can then be freed at once, without waiting for the collector of cycles."""
        assert not self.busy
        self.stopped = True
        self.writer.close()
        del self._on_durable, self._on_failure

    def stay_open(self, stay: bool) -> None:
        """Whether the log keeps its descriptor between two batches."""
        self._stay_open = stay
        if not (stay or self.busy or self.stopped):
            self.writer.rest()

    def add(self, item: Item[R]) -> None:
        self._straggler = self._straggler or asyncio.get_running_loop().call_later(STRAGGLER_S, self.start)
        self._waiting.append(item)

    def start(self) -> None:
        if self.busy or self.stopped or not self._straggler:
            return
        self._straggler.cancel()
        batch = self._waiting
        self._waiting = []
        self._straggler = None
        self.busy = True
        loop = asyncio.get_running_loop()
        started = loop.time()

        def finished(done: "asyncio.Future[None]") -> None:
            self.busy = False
            try:
                done.result()
            except OSError as error:
                self.stopped = True
                self._on_failure(error)
            else:
                self.stay_open(self._stay_open)  # which may have changed during the write
                self._on_durable(batch, loop.time() - started)
                self.start()

        loop.run_in_executor(None, self._write, batch).add_done_callback(finished)

    def _write(self, batch: list[Item[R]]) -> None:
        run: list[bytes] = []
        for item in batch:
            for step in item.first:
                step()
            if isinstance(item.record, Checkpoint):
                self.writer.append(b"".join(run))
                self.writer.roll(item.line)
                run.clear()
            else:
                run.append(item.line)
        if run:
            self.writer.append(b"".join(run))
        if not self._stay_open:  # here and now, since many batches may end before the event loop hears of any
            self.writer.rest()
