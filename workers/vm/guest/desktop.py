"""The screen tools, on an Xvfb of the machine's own. It starts on first use, and again if it has died."""

from __future__ import annotations

import os
import shutil
import socket
import struct
import subprocess
import tempfile
import threading
import time
import zlib
from contextlib import suppress
from typing import Any

from . import shell, x11
from .keyboard import Keyboard
from .output import fitted
from .processes import Child, readable
from .tool import Context, Refusal, Result, failed, ok, packed

WIDTH = 1280
HEIGHT = 800
START_S = 30.0
WINDOW_S = 10.0
POLL_S = 0.02
MAX_CLICKS = 3
MAX_NOTCHES = 100

_BUTTONS = {"left": 1, "middle": 2, "right": 3}
_WHEEL = {"up": 4, "down": 5, "left": 6, "right": 7}
_ANY_HOST = 0xFFFF
_UNHEARD = "No window is open to take the keys. Start a program with launch_app."

_lock = threading.Lock()  # there is one pointer and one keyboard
_desktop: Desktop | None = None


class Desktop:
    """Each public method is the tool of its name."""

    def __init__(self) -> None:
        cookie = os.urandom(16)  # without one, every user of the host could watch and type
        self._authority = tempfile.TemporaryFile()  # noqa: SIM115 - it lasts as long as the server, and leaves no name
        fields = (b"", b"", x11.AUTHORISATION, cookie)
        self._authority.write(struct.pack(">H", _ANY_HOST) + b"".join(struct.pack(">H", len(f)) + f for f in fields))
        self._authority.flush()
        authority = f"/proc/{os.getpid()}/fd/{self._authority.fileno()}"
        self.server, number = _start_server(authority)
        self._display = x11.Display(number, cookie)
        self._keyboard = Keyboard(self._display)
        os.environ.update(DISPLAY=f":{number}", XAUTHORITY=authority)

    def launch_app(self, context: Context, command: str) -> Result:
        before = set(self._display.windows())
        began = time.monotonic()
        app = shell.Command(context, command)
        try:
            while not (new := [window for window in self._display.windows() if window not in before]):
                code = app.child.process.returncode  # a launcher may exit with 0 and leave a child to open the window
                if code or context.interrupted.is_set or time.monotonic() - began > WINDOW_S:
                    break
                if code is None:
                    app.follow(POLL_S)
                else:
                    time.sleep(POLL_S)
            if context.interrupted.is_set:
                app.child.end()
        finally:
            app.leave()
        code = app.child.process.returncode
        facts = {"seconds": round(time.monotonic() - began, 3)}
        if new:
            self._display.focus(new[-1])
            self._keyboard.settle()
            return ok("Its window is open and has the focus.", facts=facts)
        said = fitted(context.output.kept(), shell.SHOWN_CHARACTERS)
        state = "It still runs." if code is None else shell.describe_exit(code)
        text = f"No new window appeared in {facts['seconds']:.0f} s. {state}\n{said}".strip()
        return {**(failed(text) if code else ok(text)), "facts": {**facts, "exit_code": code}}

    def screenshot(self, context: Context) -> Result:
        _, width, height, _ = self._display.screen
        image = _png(width, height, self._display.pixels())
        picture = {"mime": "image/png", "data": packed(image)}
        facts = {"width": width, "height": height}
        return ok(f"The screen, {width}x{height}.", picture=picture, facts={**facts, "bytes": len(image)})

    def move(self, context: Context, x: int, y: int) -> Result:
        self._point(x, y)
        self._keyboard.settle()
        return ok(f"Moved the pointer to {x}, {y}.")

    def click(self, context: Context, x: int, y: int, button: str = "left", count: int = 1) -> Result:
        if not 1 <= count <= MAX_CLICKS:
            raise Refusal(f"count must be 1 to {MAX_CLICKS}.")
        self._point(x, y)
        if (window := self._display.window_at_pointer()) in self._display.windows():
            self._display.focus(window)  # there is no window manager to do it
        self._push(_BUTTONS[button], count)
        return ok(f"Clicked at {x}, {y}.")

    def scroll(
        self, context: Context, direction: str = "down", amount: int = 3, x: int | None = None, y: int | None = None
    ) -> Result:
        if not 1 <= amount <= MAX_NOTCHES or (x is None) != (y is None):
            raise Refusal(f"amount must be 1 to {MAX_NOTCHES}, and x and y go together.")
        if x is not None and y is not None:
            self._point(x, y)
        self._push(_WHEEL[direction], amount)
        return ok(f"Scrolled {direction} by {amount}.")

    def key(self, context: Context, keys: str) -> Result:
        heard = self._ensure_focus()
        self._keyboard.press(keys)
        return ok(f"Pressed {keys[:200]}.") if heard else failed(_UNHEARD)

    def type(self, context: Context, text: str) -> Result:
        heard = self._ensure_focus()
        self._keyboard.type(context, text)
        return ok(f"Typed {len(text)} characters.") if heard else failed(_UNHEARD)

    def _ensure_focus(self) -> bool:
        """See that a window has the focus. False if there is none."""
        if (windows := self._display.windows()) and not self._display.focused():
            self._display.focus(windows[-1])
        return bool(windows)

    def _point(self, x: int, y: int) -> None:
        _, width, height, _ = self._display.screen
        if not (0 <= x < width and 0 <= y < height):
            limits = f"x runs from 0 to {width - 1}, and y from 0 to {height - 1}"
            raise Refusal(f"{x}, {y} is off the screen, which is {width}x{height}: {limits}.")
        self._display.fake(x11.MOTION, 0, x, y)

    def _push(self, button: int, times: int) -> None:
        for _ in range(times):
            self._display.fake(x11.BUTTON_PRESS, button)
            self._display.fake(x11.BUTTON_RELEASE, button)
        self._keyboard.settle()


def perform(context: Context, name: str, arguments: dict[str, Any]) -> Result:
    with _lock:
        desktop = _running()
        try:
            result: Result = getattr(desktop, name)(context, **arguments)
        except (ConnectionError, socket.timeout) as error:  # noqa: UP041 - not yet a TimeoutError in Python 3.9
            desktop.server.end()
            raise Refusal(f"The desktop failed ({error}). The next call gets a new, empty one.") from None
    return result


def offer() -> None:
    """Let a command open windows too. If there can be no desktop, the screen tools will say why."""
    with suppress(Refusal, OSError), _lock:
        _running()


def _running() -> Desktop:
    global _desktop
    if _desktop is None or _desktop.server.exited.is_set:
        _desktop = Desktop()
    return _desktop


def _start_server(authority: str) -> tuple[Child, int]:
    if not (program := shutil.which("Xvfb")):
        raise Refusal("The desktop needs Xvfb, which is not installed. Install it with `sudo apt install xvfb`.")
    with suppress(FileExistsError):  # Xvfb makes it only for root
        os.mkdir("/tmp/.X11-unix")
        os.chmod("/tmp/.X11-unix", 0o1777)
    reader, writer = os.pipe()
    with open(reader, "rb") as ready, tempfile.TemporaryFile() as words:
        screen = ["-screen", "0", f"{WIDTH}x{HEIGHT}x24", "-nolisten", "tcp", "-noreset", "-s", "0", "-r"]
        try:
            argv = [program, "-displayfd", str(writer), "-auth", authority, *screen]
            server = Child(argv, pass_fds=[writer], stdout=subprocess.DEVNULL, stderr=words)
        finally:
            os.close(writer)
        if readable([ready], START_S) and (number := ready.readline().strip()).isdigit():
            return server, int(number)
        server.end()
        words.seek(0)
        raise Refusal(f"Xvfb did not start: {words.read(2000).decode('utf-8', 'replace')}")


def _png(width: int, height: int, pixels: bytes) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    colours = bytearray(3 * width * height)
    row = 3 * width
    colours[0::3] = pixels[2::4]
    colours[1::3] = pixels[1::4]
    colours[2::3] = pixels[0::4]
    rows = b"".join(b"\0" + colours[start : start + row] for start in range(0, len(colours), row))
    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
