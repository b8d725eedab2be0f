"""The few X11 requests that the desktop needs, spoken directly.

Xlib would do the same, but it ends the process when its server dies, and that would take the whole machine with it.
"""

from __future__ import annotations

import socket
import struct
from typing import NamedTuple

KEY_PRESS = 2
KEY_RELEASE = 3
BUTTON_PRESS = 4
BUTTON_RELEASE = 5
MOTION = 6
AUTHORISATION = b"MIT-MAGIC-COOKIE-1"
SILENCE_S = 20.0

_WINDOW_ATTRIBUTES = 3
_QUERY_TREE = 15
_QUERY_POINTER = 38
_SET_FOCUS = 42
_GET_FOCUS = 43
_GET_IMAGE = 73
_QUERY_EXTENSION = 98
_CHANGE_KEYBOARD = 100
_GET_KEYBOARD = 101
_FAKE_INPUT = 2
_ERROR = 0
_REPLY = 1
_VIEWABLE = 2
_POINTER_ROOT = 1
_Z_PIXMAP = 2


class Screen(NamedTuple):
    root: int
    width: int
    height: int
    keycodes: range


class Display:
    def __init__(self, number: int, cookie: bytes) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(SILENCE_S)
        self._socket.connect(f"/tmp/.X11-unix/X{number}")
        self._stream = self._socket.makefile("rb")
        self._sequence = 0
        self.screen = self._set_up(cookie)
        self._xtest = self._ask(_QUERY_EXTENSION, 0, struct.pack("<H2x", 5) + b"XTEST")[9]

    def close(self) -> None:
        self._stream.close()
        self._socket.close()

    def fake(self, event: int, detail: int = 0, x: int = 0, y: int = 0) -> None:
        self._send(self._xtest, _FAKE_INPUT, struct.pack("<BB2xII8xhh8x", event, detail, 0, self.screen.root, x, y))

    def sync(self) -> None:
        """Return once the server has done all that was sent."""
        self._ask(_GET_FOCUS)

    def windows(self) -> list[int]:
        """The top-level windows that are on the screen, lowest first, without menus and tooltips."""
        tree = self._ask(_QUERY_TREE, 0, struct.pack("<I", self.screen.root))
        found = []
        for (window,) in struct.iter_unpack("<I", tree[32:]):
            attributes = self._ask(_WINDOW_ATTRIBUTES, 0, struct.pack("<I", window))
            if attributes and attributes[26] == _VIEWABLE and not attributes[27]:
                found.append(window)
        return found

    def window_at_pointer(self) -> int:
        return int(struct.unpack_from("<I", self._ask(_QUERY_POINTER, 0, struct.pack("<I", self.screen.root)), 12)[0])

    def focused(self) -> int:
        """0 if no window has the focus."""
        (window,) = struct.unpack_from("<I", self._ask(_GET_FOCUS), 8)
        return 0 if window == _POINTER_ROOT else int(window)

    def focus(self, window: int) -> None:
        self._send(_SET_FOCUS, _POINTER_ROOT, struct.pack("<II", window, 0))

    def pixels(self) -> bytes:
        """Four bytes a pixel: blue, green, red and one unused."""
        root, width, height, _ = self.screen
        return self._ask(_GET_IMAGE, _Z_PIXMAP, struct.pack("<IhhHHI", root, 0, 0, width, height, 0xFFFFFFFF))[32:]

    def keyboard(self) -> dict[int, tuple[int, ...]]:
        """Each keycode's keysyms: plain, with Shift, and so on."""
        keycodes = self.screen.keycodes
        reply = self._ask(_GET_KEYBOARD, 0, struct.pack("<BB2x", keycodes.start, len(keycodes)))
        return dict(enumerate(struct.iter_unpack(f"<{reply[1]}I", reply[32:]), keycodes.start))

    def bind(self, keycode: int, keysym: int) -> None:
        """At both levels, or the server would take a capital letter for the shifted form of a small one."""
        self._send(_CHANGE_KEYBOARD, 1, struct.pack("<BB2xII", keycode, 2, keysym, keysym))

    def _set_up(self, cookie: bytes) -> Screen:
        greeting = struct.pack("<cxHHHH2x", b"l", 11, 0, len(AUTHORISATION), len(cookie))
        self._socket.sendall(greeting + _padded(AUTHORISATION) + _padded(cookie))
        accepted, words = struct.unpack("<B5xH", self._read(8))
        setup = self._read(4 * words)
        if accepted != 1:
            raise ConnectionError(f"the X server refused: {setup.decode('ascii', 'replace')}")
        vendor_bytes, formats, first, last = struct.unpack_from("<H3xB4xBB", setup, 16)
        root, width, height = struct.unpack_from("<I16xHH", setup, 32 + (vendor_bytes + 3) // 4 * 4 + 8 * formats)
        return Screen(root, width, height, range(first, last + 1))

    def _send(self, opcode: int, data: int = 0, body: bytes = b"") -> None:
        body = _padded(body)
        self._socket.sendall(struct.pack("<BBH", opcode, data, 1 + len(body) // 4) + body)
        self._sequence = (self._sequence + 1) % 2**16

    def _ask(self, opcode: int, data: int = 0, body: bytes = b"") -> bytes:
        """The reply, or nothing if the request failed, as one about a window that has just closed does."""
        self._send(opcode, data, body)
        while True:
            kind, sequence, words = struct.unpack_from("<BxHI", head := self._read(32))
            if kind == _REPLY:
                return head + self._read(4 * words)
            if kind == _ERROR and sequence == self._sequence:
                return b""

    def _read(self, size: int) -> bytes:
        if len(data := self._stream.read(size)) < size:
            raise ConnectionError("the X server has ended")
        return data


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 4)
