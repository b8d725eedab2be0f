"""The host's end of `perdure machine shell` for a VM, as a program: `console SOCKET WORKSPACE`."""

import base64
import os
import select
import signal
import socket
import sys
import termios
import tty
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from .....protocol import locks
from .....protocol.paths import new_key, socket_address
from ...guest import wire
from ...guest.tool import packed

READ_BYTES = 4096


class Console:
    def __init__(self, port: socket.socket) -> None:
        self._port = port
        self._id = new_key()
        self._unsent = bytearray()

    def send(self, op: str, **fields: Any) -> None:
        self._unsent += wire.encode({"id": self._id, "op": op, **fields})

    def relay(self, resized: int) -> int:
        """The shell's exit code. Keys are read only as fast as the VM takes them, and output is read meanwhile."""
        decoder = wire.Decoder()
        keys = [0]
        while True:
            sources = [self._port.fileno(), resized, *([] if self._unsent else keys)]
            readable, writable, _ = select.select(sources, [self._port] if self._unsent else [], [])
            if writable:
                del self._unsent[: self._port.send(self._unsent, socket.MSG_DONTWAIT)]
            if resized in readable and os.read(resized, READ_BYTES):
                self.send("size", size=_size())
            if 0 in readable:
                self.send("keys", data=packed(typed := os.read(0, READ_BYTES)))
                keys = keys if typed else []
            if self._port.fileno() in readable:
                if not (data := self._port.recv(wire.READ_BYTES)):
                    raise ConnectionError("the machine has stopped")
                for value in (frame.get("value") for frame in decoder.feed(data) if frame and frame["id"] == self._id):
                    if isinstance(value, int):
                        return value if value >= 0 else 128 - value
                    sys.stdout.buffer.write(base64.b64decode(str(value)))
                    sys.stdout.buffer.flush()


def _size() -> tuple[int, int] | None:
    return os.get_terminal_size() if os.isatty(0) and os.isatty(1) else None


def _converse(address: Path, workspace: str) -> int:
    with socket.socket(socket.AF_UNIX) as port, ExitStack() as stack:
        port.connect(socket_address(address))
        resized, bell = os.pipe2(os.O_NONBLOCK)
        signal.set_wakeup_fd(bell)
        signal.signal(signal.SIGWINCH, lambda *_: None)
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        if _size():
            stack.callback(termios.tcsetattr, 0, termios.TCSADRAIN, termios.tcgetattr(0))
            tty.setraw(0, termios.TCSADRAIN)
        console = Console(port)
        console.send("open", workspace=workspace, term=os.environ.get("TERM", "dumb"), size=_size())
        return console.relay(resized)


def main(address: Path, workspace: str) -> int | str:
    try:
        if locks.take(address.with_suffix(".lock")) is None:
            return "Error: A VM has one shell at a time, and another is open."
        return _converse(address, workspace)
    except (OSError, ValueError) as error:
        return f"Error: The shell was cut off: {error}."


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2]))
