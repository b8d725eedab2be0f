"""Exact typing, in any script.

A character that no key has is bound to a spare keycode and left bound. A program looks a keycode up when it handles
the press, not when the press is made, so a keycode is bound anew only once the programs have caught up.
"""

from __future__ import annotations

import ctypes
import os
import re
import time
from contextlib import suppress

from . import processes
from .tool import Context, Refusal
from .x11 import KEY_PRESS, KEY_RELEASE, Display

MAX_CHARACTERS = 50_000
BURST = 200  # keys between pauses, so that a terminal's input buffer is not overrun
SETTLE_S = 2.0  # for a program that is never at rest
CALM_SAMPLES = 4
SAMPLE_S = 0.004

_SHIFT = 0xFFE1
_UNICODE = 0x01000000
_CONTROLS = {"\n": 0xFF0D, "\t": 0xFF09, "\b": 0xFF08, "\x1b": 0xFF1B}
# fmt: off
_ALIASES = {
    "ctrl": "Control_L", "control": "Control_L", "shift": "Shift_L", "alt": "Alt_L", "meta": "Alt_L",
    "super": "Super_L", "win": "Super_L", "cmd": "Super_L", "enter": "Return", "esc": "Escape", "del": "Delete",
    "backspace": "BackSpace", "pageup": "Prior", "pagedown": "Next", "page_up": "Prior", "page_down": "Next",
    "arrowup": "Up", "arrowdown": "Down", "arrowleft": "Left", "arrowright": "Right",
}
# fmt: on


class Keyboard:
    def __init__(self, display: Display) -> None:
        self._display = display
        layout = display.keyboard()
        self._keys: dict[int, tuple[int, bool]] = {}  # keysym: keycode, and whether it needs Shift
        for level in (0, 1):
            for keycode, keysyms in layout.items():
                self._keys.setdefault(keysyms[level], (keycode, bool(level)))
        # Keycode 8 means "no key" to some toolkits.
        self._spare = {keycode: 0 for keycode, keysyms in layout.items() if keycode > 8 and not any(keysyms)}

    def type(self, context: Context, text: str) -> None:
        if len(text) > MAX_CHARACTERS:
            raise Refusal(f"The text is over {MAX_CHARACTERS} characters. Type it in parts, or use write_file.")
        keysyms = [_keysym_of(character) for character in re.sub("\r\n?", "\n", text)]
        deadline = time.monotonic() + context.limit_s
        done = 0
        while done < len(keysyms):
            if context.interrupted.is_set or time.monotonic() > deadline:
                raise Refusal(f"Typing was stopped after {done} of {len(keysyms)} characters.")
            burst = self._bind(keysyms[done : done + BURST])
            for keysym in burst:
                self._strike([keysym])
            self.settle()
            done += len(burst)

    def press(self, keys: str) -> None:
        """`keys` is one or more chords, such as "ctrl+a Delete". All are checked before any is pressed."""
        spaced = re.sub(r"(?<=\w) *\+ *(?=\S)", "+", keys)
        chords = [[_named(name) for name in re.split(r"(?<=[^+])\+(?=.)", chord)] for chord in spaced.split()]
        if not 0 < sum(map(len, chords)) <= BURST:
            raise Refusal(f'Name 1 to {BURST} keys, such as "Return" or "ctrl+s".')
        for chord in chords:
            if len(chord) > 1:  # "ctrl+S" is how menus write ctrl+s
                chord = [keysym + 32 if 0x41 <= keysym <= 0x5A else keysym for keysym in chord]
            self._strike(self._bind(chord))
            self.settle()

    def settle(self) -> None:
        """Wait until every X program of the machine sleeps. One with an event still to handle is runnable."""
        self._display.sync()
        clients = [pid for pid in processes.family(os.getpid()) if pid != os.getpid() and _speaks_x(pid)]
        deadline = time.monotonic() + SETTLE_S
        calm = 0
        while calm < CALM_SAMPLES and time.monotonic() < deadline:
            time.sleep(SAMPLE_S)
            self._display.sync()  # a program that sleeps because it waits for the server has its answer now
            calm = 0 if any(map(_is_busy, clients)) else calm + 1

    def _bind(self, keysyms: list[int]) -> list[int]:
        """Give keys to as long a start of `keysyms` as the spare keycodes allow, and return that start."""
        free = list(self._spare)
        bound = False
        for count, keysym in enumerate(keysyms):
            if keysym not in self._keys:
                if not free:
                    keysyms = keysyms[:count]
                    break
                self._keys.pop(self._spare[free[0]], None)
                self._spare[free[0]] = keysym
                self._keys[keysym] = (free[0], False)
                bound = True
                self._display.bind(free[0], keysym)
            if self._keys[keysym][0] in free:
                free.remove(self._keys[keysym][0])
        if bound:
            self.settle()
        return keysyms

    def _strike(self, chord: list[int]) -> None:
        keycodes = []
        for keysym in chord:
            keycode, shifted = self._keys[keysym]
            keycodes += [self._keys[_SHIFT][0], keycode] if shifted else [keycode]
        for keycode in dict.fromkeys(keycodes):
            self._display.fake(KEY_PRESS, keycode)
        for keycode in reversed(dict.fromkeys(keycodes)):
            self._display.fake(KEY_RELEASE, keycode)


def _keysym_of(character: str) -> int:
    code = ord(character)
    if character in _CONTROLS:
        return _CONTROLS[character]
    if code < 0x20 or 0x7F <= code < 0xA0:
        raise Refusal(f"No key types the control character U+{code:04X}, so nothing was typed. Use key for it.")
    return code if code < 0x100 else _UNICODE + code


def _named(name: str) -> int:
    if len(name) == 1:
        return _keysym_of(name)
    look_up = ctypes.CDLL("libX11.so.6").XStringToKeysym  # a table; it needs no display
    for spelling in (_ALIASES.get(name.lower(), name), name.capitalize(), name.lower()):
        if "\0" not in spelling and (keysym := look_up(spelling.encode())):
            return int(keysym)
    raise Refusal(f'There is no key named {name[:40]!r}. Use X names, such as "Return", "Tab", "F5" or "ctrl+s".')


def _speaks_x(pid: int) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/maps", "rb") as maps:
        return b"/libxcb.so" in maps.read()
    return False


def _is_busy(pid: int) -> bool:
    with suppress(OSError):
        threads = os.listdir(f"/proc/{pid}/task")
        return any(processes.stat(f"/proc/{pid}/task/{thread}")[:1] in ([b"R"], [b"D"]) for thread in threads)
    return False
