"""A command on a real pseudo-terminal, and what a person would see of it."""

import fcntl
import os
import re
import struct
import subprocess
import sys
import termios
import threading
from contextlib import suppress

import pyte

from tests.rig import PATIENCE_S, wait_for
from tests.rig.stack import PROGRAM

# Clears the screen, sets the title, writes the clipboard, overwrites the line, rings, and turns the text around.
HOSTILE = "<b>[red]x\x1b[2J\x1b]0;title\x07\x1b]52;c;eA==\x07\x9b31m\ry\x08\u202e&#x202e;z"

# Tests that were started with `&` or under nohup ignore signals that a shell's foreground command does not.
_ON_TERMINAL = """
import os, signal, sys
for number in (signal.SIGINT, signal.SIGHUP):
    signal.signal(number, signal.SIG_DFL)
os.login_tty(0)
os.execv(sys.argv[1], sys.argv[1:])
"""
_OWN_SEQUENCE = re.compile(r"\x1b\[[0-9;]*m")


def obeyed(output):
    """The characters in a plain command's output that a terminal would act on, colours and line ends excepted."""
    return re.findall("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e]", _OWN_SEQUENCE.sub("", output).replace("\r\n", ""))


class Terminal:
    def __init__(self, stack, *args, columns=100, rows=30, **env):
        self._fd, self._child_fd = os.openpty()
        fcntl.ioctl(self._fd, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
        self.modes = termios.tcgetattr(self._fd)
        self.screen, self._raw, self._lock = pyte.HistoryScreen(columns, rows, history=10_000), b"", threading.Lock()
        self.process = subprocess.Popen(
            [sys.executable, "-Sc", _ON_TERMINAL, PROGRAM, *args],
            stdin=self._child_fd,
            env=stack.env | {"TERM": "xterm-256color"} | env,
            cwd=stack.workspace,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self._drain()
        os.close(self._fd)

    @property
    def raw(self):
        return self._raw.decode(errors="replace")

    @property
    def text(self):
        """The scrollback and the screen."""
        with self._lock:
            rows = [*self.screen.history.top, *(self.screen.buffer[y] for y in range(self.screen.lines))]
            return "\n".join("".join(row[x].data for x in range(self.screen.columns)).rstrip() for row in rows)

    def type(self, keys):
        os.write(self._fd, keys.encode())

    def see(self, words, times=1):
        try:
            wait_for(lambda: self.text.count(words) >= times, repr(words))
        except AssertionError as error:
            raise AssertionError(f"{error} on:\n{self.text}") from None

    def finish(self, code=0):
        """Waits for the exit, and checks that the terminal was left as it was found."""
        self.process.wait(PATIENCE_S)
        modes = termios.tcgetattr(self._fd)
        self._drain()
        assert self.process.returncode == code and "Traceback" not in self.raw, self.text
        assert modes == self.modes and not self.screen.cursor.hidden
        return self.text

    def _drain(self):
        self.process.wait()
        if self._reader.is_alive():
            os.close(self._child_fd)
            self._reader.join(PATIENCE_S)

    def _read(self):
        stream = pyte.ByteStream(self.screen)
        with suppress(OSError):
            while data := os.read(self._fd, 65536):
                with self._lock:
                    self._raw += data
                    stream.feed(data)
