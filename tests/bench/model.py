"""A scripted model that costs as little as a server can, in a process of its own, so that it is not what is measured.

It counts a request's bytes and never parses them. It is steered through its stdin, one JSON line for each call.
"""

import asyncio
import json
import resource
import subprocess
import sys
import time

PIECE = "Every turn that starts also ends, and what the client saw is kept in the log. "
PIECES = 5
REPLY = PIECE * PIECES
PATIENCE_S = 120


class InstantModel:
    def __init__(self):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen([sys.executable, "-I", __file__], stdin=pipe, stdout=pipe, text=True)
        self.url = f"http://127.0.0.1:{int(self.process.stdout.readline())}/v1"

    def script(self, piece=PIECE, pieces=PIECES, gap_s=0.0, held=False):
        """Answer from now on with a piece every `gap_s`. A held answer does not end before `release`."""
        self._call("script", piece, pieces, gap_s, held)

    def script_wait(self, seconds):
        """Answer from now on with a call of `wait`."""
        self._call("script_wait", seconds)

    def release(self):
        self._call("release")

    def arrival(self, number):
        """Wait for this request since `script`, counted from 1, and return its `time.monotonic()` and its bytes."""
        found = self._call("arrival", number)
        assert found, f"request {number} never reached the model"
        return found

    def requests(self):
        """How many have arrived since `script`."""
        return self._call("requests")

    def close(self):
        self.process.kill()
        self.process.communicate()

    def _call(self, *words):
        print(json.dumps(words), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())


def _event(data):
    return b"%x\r\ndata: %s\n\n\r\n" % (len(data) + 8, data)


def _chunk(delta, reason=None):
    return _event(json.dumps({"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}).encode())


_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
_USAGE = b'{"choices":[],"usage":{"prompt_tokens":%d,"completion_tokens":%d,"total_tokens":%d}}'
_STOP, _DONE = _chunk({}, "stop"), _event(b"[DONE]") + b"0\r\n\r\n"
_BUFFER = memoryview(bytearray(1 << 20))  # shared, since bodies are thrown away


class _Server:
    def __init__(self):
        self._arrived, self._released = asyncio.Event(), asyncio.Event()
        self._streams = set()

    async def script(self, piece, pieces, gap_s, held):
        self._piece, self._pieces, self._gap_s = _chunk({"content": piece}), pieces, gap_s
        self._tokens, self._arrivals = len(piece) * pieces // 4, []
        (self._released.clear if held else self._released.set)()

    async def script_wait(self, seconds):
        await self.script("", 1, 0.0, False)
        function = {"name": "wait", "arguments": json.dumps({"seconds": seconds})}
        self._piece = _chunk({"tool_calls": [{"index": 0, "id": "call", "type": "function", "function": function}]})

    async def release(self):
        self._released.set()

    async def requests(self):
        return len(self._arrivals)

    async def arrival(self, number):
        try:
            async with asyncio.timeout(PATIENCE_S):
                while len(self._arrivals) < number:
                    self._arrived.clear()
                    await self._arrived.wait()
        except TimeoutError:
            return None
        return self._arrivals[number - 1]

    def answer(self, transport, size):
        self._arrivals.append((time.monotonic(), size))
        self._arrived.set()
        ending = _STOP + _event(_USAGE % (size // 4, self._tokens, size // 4 + self._tokens)) + _DONE
        if self._gap_s:
            self._streams.add(task := asyncio.create_task(self._stream(transport, ending)))
            task.add_done_callback(self._streams.remove)
        else:
            transport.write(_HEAD + self._piece * self._pieces + ending)

    async def _stream(self, transport, ending):
        began = time.monotonic()
        transport.write(_HEAD)
        for number in range(1, self._pieces + 1):
            await asyncio.sleep(began + number * self._gap_s - time.monotonic())  # so that lateness does not add up
            if transport.is_closing():
                return
            transport.write(self._piece)
        await self._released.wait()
        if not transport.is_closing():
            transport.write(ending)


class _Connection(asyncio.BufferedProtocol):
    def __init__(self, server):
        self._server, self._head, self._size, self._owed = server, b"", 0, None

    def connection_made(self, transport):
        self._transport = transport

    def get_buffer(self, sizehint):
        return _BUFFER[:4096] if self._owed is None else _BUFFER

    def buffer_updated(self, nbytes):
        if self._owed is None:
            self._head += _BUFFER[:nbytes]
            head, found, body = self._head.partition(b"\r\n\r\n")
            if not found:
                return
            self._owed = self._size = int(head.lower().partition(b"content-length:")[2].split()[0])
            nbytes = len(body)
        self._owed -= nbytes
        if not self._owed:
            self._head, self._owed = b"", None
            self._server.answer(self._transport, self._size)


async def _serve():
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 10_240), most))
    server = _Server()
    await server.script(PIECE, PIECES, 0.0, False)
    listener = await asyncio.get_running_loop().create_server(lambda: _Connection(server), "127.0.0.1", 0, backlog=4096)
    print(listener.sockets[0].getsockname()[1], flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        name, *arguments = json.loads(line)
        print(json.dumps(await getattr(server, name)(*arguments)), flush=True)


if __name__ == "__main__":
    asyncio.run(_serve())
