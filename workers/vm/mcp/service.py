"""The host's end of the wire. Each request of the vm worker has a task, which outlasts the connection."""

import asyncio
import logging
import os
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from typing import Any, TypeVar

import msgspec

from ....protocol.errors import PerdureError
from ....protocol.messages import vm
from ....protocol.messages.calls import Outcome
from ....protocol.messages.remarks import Remark
from ....protocol.paths import new_key
from ....protocol.settings import Settings
from ....protocol.text import well_formed
from ....protocol.wire.frames import Failure, Message
from ...runtime import Worker
from ..guest import wire
from .calls import Calls
from .servers import Servers

MIN_IDLE_S = 60.0  # so that it outlasts the time from preparing a call to asking for it
MAX_REMARKS = 2000  # that wait for a vm worker; the oldest give way

Request = dict[str, Any]
Op = Callable[[Request], Awaitable[object]]
M = TypeVar("M", bound=Message)


class Host:
    def __init__(self, worker: Worker) -> None:
        self.remarks = Remarks()
        self._worker = worker
        self._epoch = new_key()
        self._servers = Servers(worker, self._epoch)
        self._calls = Calls(worker)
        self._used_at = time.monotonic()
        self._ops: dict[str, Op] = {
            "hello": self._hello,
            "execute": self._execute,
            "interrupt": lambda request: self._calls.interrupt(request["call"]),
            "list_tools": _taking(vm.ListTools, self._servers.list_tools),
            "prepare": _taking(vm.Prepare, self._servers.prepare),
            "reread": _taking(vm.ListTools, self._servers.reread),
            "try_server": _taking(vm.TryServer, self._servers.try_server),
            "retry_login": _taking(vm.AwaitLogin, self._servers.retry_login),
            "survey": _taking(vm.SurveyServers, self._servers.survey),
        }

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        decoder = wire.Decoder()
        telling: asyncio.Task[None] | None = None
        with closing(writer), suppress(ConnectionError):
            while data := await reader.read(wire.READ_BYTES):
                for request in filter(None, decoder.feed(data)):
                    if request["op"] == "release":  # it has no answer
                        self._calls.release(request["call"])
                    elif request["op"] == "remarks":
                        telling = self._worker.spawn(_answer(writer, request, self.remarks.take()))
                    else:  # a ping needs only an answer, and an op of a newer vm worker gets the same
                        op = self._ops.get(request["op"])
                        self._worker.spawn(_answer(writer, request, op(request) if op else asyncio.sleep(0)))
        if telling:
            telling.cancel()  # or it would take the next ones from that worker's successor

    async def wait_until_unused(self) -> None:
        """By then each server has been stopped for being idle."""
        while True:
            await asyncio.sleep(MIN_IDLE_S / 10)
            idle_s = min(self._calls.idle_s(), time.monotonic() - self._used_at)
            if idle_s > max(self._worker.settings.machine.idle_s, MIN_IDLE_S) and self._servers.are_stopped:
                return

    async def close(self) -> None:
        await self._servers.close()

    async def _hello(self, request: Request) -> str:
        """It comes before every other request."""
        self._used_at = time.monotonic()
        os.environ.update(request["environment"])  # the stack may have been started again, from another shell
        if (settings := msgspec.convert(request["settings"], Settings)) != self._worker.settings:
            self._worker.settings = settings
            self._servers.follow_settings()
        return self._epoch

    async def _execute(self, request: Request) -> Outcome:
        owner = msgspec.convert(request["owner"], vm.Owner)
        return await self._calls.execute(
            request["call"], lambda: self._servers.call(owner, request["name"], request["arguments"])
        )


class Remarks(logging.Handler):
    """Lines for the process log, kept until a vm worker asks for them. Only the event loop's thread logs any."""

    def __init__(self) -> None:
        super().__init__()
        self._untold: deque[Remark] = deque(maxlen=MAX_REMARKS)
        self._some = asyncio.Event()

    def emit(self, record: logging.LogRecord) -> None:
        self._untold.append(Remark(record.levelname.lower(), well_formed(self.format(record)), time=record.created))
        self._some.set()

    async def take(self) -> list[Remark]:
        await self._some.wait()
        self._some.clear()
        return [self._untold.popleft() for _ in range(len(self._untold))]


def _taking(kind: type[M], handler: Callable[[M], Awaitable[Message]]) -> Op:
    return lambda request: handler(msgspec.convert(request["request"], kind))


async def _answer(writer: asyncio.StreamWriter, request: Request, work: Awaitable[object]) -> None:
    try:
        value = await work
    except PerdureError as error:
        value = Failure(error.problem)
    if not writer.is_closing():  # or else the vm worker has died, and the next one will ask again
        writer.write(wire.encode({"id": request["id"], "value": msgspec.to_builtins(value)}))
