"""The user's shell in a VM, on a serial port of its own. A frame's id names the shell that it is for."""

from __future__ import annotations

import base64
import fcntl
import os
import signal
import struct
import subprocess
import termios
import threading
import time
from contextlib import suppress
from typing import Any, NoReturn

from . import wire
from .processes import Child, readable
from .shell import LINGER_S, SHELL
from .tool import packed

READ_BYTES = 16 * 1024
REDIAL_S = 0.25


class Terminal:
    def __init__(self, port: str) -> None:
        self._stream = wire.Stream(open(port, "r+b", buffering=0))  # noqa: SIM115
        self._shell: _Shell | None = None

    def serve(self) -> NoReturn:
        while True:
            decoder = wire.Decoder()
            while data := self._stream.read():
                for frame in filter(None, decoder.feed(data)):
                    with suppress(OSError, RuntimeError):
                        self._handle(frame)
            self._hang_up()
            time.sleep(REDIAL_S)

    def _handle(self, frame: dict[str, Any]) -> None:
        if frame["op"] == "open":
            self._hang_up()
            self._shell = _Shell(self._stream, frame)
        elif self._shell and frame["op"] == "size":
            self._shell.resize(frame["size"])
        elif self._shell:
            self._shell.type(base64.b64decode(frame["data"]))

    def _hang_up(self) -> None:
        if self._shell and not self._shell.child.exited.is_set:
            with suppress(OSError):
                os.killpg(self._shell.child.process.pid, signal.SIGHUP)
        self._shell = None


class _Shell:
    """On a terminal if the user has one, and otherwise on pipes, so that a script's output comes back as it is."""

    def __init__(self, stream: wire.Stream, request: dict[str, Any]) -> None:
        self._stream = stream
        self._id = request["id"]
        environment = {**os.environ, "TERM": request["term"], "PAGER": "less", "GIT_PAGER": "less"}
        if request["size"]:
            output, sink = os.openpty()
            keys = os.dup(output)
            source = os.dup(sink)
            # The first terminal that a session's leader opens becomes its own.
            argv = [SHELL, "-c", f"exec {SHELL} -i <> {os.ttyname(sink)}"]
        else:
            output, sink = os.pipe()
            source, keys = os.pipe()
            argv = [SHELL]
        self._keys, self._output = open(keys, "wb"), open(output, "rb", buffering=0)  # noqa: SIM115
        try:
            self.resize(request["size"])
            streams = {"stdin": source, "stdout": sink, "stderr": subprocess.STDOUT}
            self.child = Child(argv, cwd=request["workspace"], env=environment, **streams)
        finally:
            os.close(source)
            os.close(sink)
        threading.Thread(target=self._relay, daemon=True).start()

    def resize(self, size: list[int] | None) -> None:
        if size:
            fcntl.ioctl(self._output, termios.TIOCSWINSZ, struct.pack("HH4x", size[1], size[0]))

    def type(self, data: bytes) -> None:
        """No data is the end of the input."""
        if data and not self._keys.closed:
            self._keys.write(data)
            self._keys.flush()
        else:
            self._keys.close()

    def _relay(self) -> None:
        with suppress(OSError):  # a terminal that has been closed reads as an error
            while (ready := readable([self._output], LINGER_S)) or not self.child.exited.is_set:
                if ready:
                    if not (data := self._output.read(READ_BYTES)):
                        break
                    self._stream.answer(self._id, packed(data))
        while not readable([self.child.exited], 3600):
            pass
        self._stream.answer(self._id, self.child.process.returncode)
