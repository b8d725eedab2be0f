"""`top`: what `status` shows, kept up to date."""

import os
import select
import shutil
import signal
import sys
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager

import click

from ...protocol.errors import PerdureError
from ...protocol.paths import Home
from ...protocol.text import one_line
from ..common import pass_home, say
from .board import board, down_line
from .overview import look

FIRST_SAMPLE_S = 0.25  # a share of the CPU needs two looks

# The alternate screen, with no cursor and no wrapping; and back.
_ENTER = "\x1b[?1049h\x1b[?25l\x1b[?7l"
_LEAVE = "\x1b[?7h\x1b[?25h\x1b[?1049l"
_HOME = "\x1b[H"
_CLEAR_LINE = "\x1b[2K"
_CLEAR_BELOW = "\x1b[J"


@click.command()
@click.option("-d", "--delay", type=click.FloatRange(0.1, 3600), default=1.0, metavar="S", help="Seconds a frame. [1]")
@click.option("-n", "--frames", type=click.IntRange(1), metavar="N", help="Print N frames one after another, and exit.")
@pass_home
def top(home: Home, delay: float, frames: int | None) -> None:
    """Watch the workers, the turns and the machines; q leaves. It never starts the stack, or keeps it from idling.

    Without a terminal it prints one frame, and exits 3 if the stack is down.
    """
    if frames or not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()) or os.environ.get("TERM") == "dumb":
        _print_frames(home, delay, frames or 1)
    else:
        with _whole_screen() as signals:
            _watch(home, delay, signals)


def _print_frames(home: Home, delay_s: float, frames: int) -> None:
    now = look(home)
    for frame in range(frames):
        if now.status:
            time.sleep(delay_s if frame else FIRST_SAMPLE_S)
            before = now
            now = look(home)
        if now.status is None:
            say(down_line(home, now))
            raise SystemExit(3)
        if frame:
            click.echo()
        click.echo("\n".join(board(home, now, sys.maxsize, before)))


def _watch(home: Home, delay_s: float, signals: int) -> None:
    before = None
    while True:
        size = shutil.get_terminal_size()
        wait_s = delay_s if before else FIRST_SAMPLE_S
        try:
            now = look(home)
            lines = list(board(home, now, size.columns, before or now))
            before = now
        except PerdureError as error:
            lines = [one_line(error.problem.message), one_line(error.problem.hint)]
        _draw(lines, size.lines)
        ready = select.select([0, signals], [], [], wait_s)[0]
        if signals in ready and signal.SIGTERM in os.read(signals, 64):
            return
        if 0 in ready and ((keys := os.read(0, 64)) in (b"", b"\x1b", b"\x04") or b"q" in keys.lower()):
            return


def _draw(lines: list[str], height: int) -> None:
    """Over the last frame, since clearing the screen first would flicker."""
    room = max(1, height - 2)
    more = f"{len(lines) - room} more lines · " if len(lines) > room else ""
    shown = [*lines[:room], "", click.style(f"{more}{time.strftime('%H:%M:%S')} · q to leave", dim=True)]
    if os.environ.get("NO_COLOR"):
        shown = [click.unstyle(line) for line in shown]
    print(_HOME + "\n".join(_CLEAR_LINE + line for line in shown) + _CLEAR_BELOW, end="", flush=True)


@contextmanager
def _whole_screen() -> Iterator[int]:
    """Yields a descriptor on which signals arrive. The terminal is put back on leaving, and while suspended."""
    modes = termios.tcgetattr(0)

    def enter() -> None:
        tty.setcbreak(0, termios.TCSANOW)
        print(_ENTER, end="", flush=True)

    def leave() -> None:
        print(_LEAVE, end="", flush=True)
        termios.tcsetattr(0, termios.TCSAFLUSH, modes)

    def suspend(*_: object) -> None:
        leave()
        signal.raise_signal(signal.SIGSTOP)
        enter()

    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    signal.signal(signal.SIGTSTP, suspend)
    for number in (signal.SIGWINCH, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    enter()
    try:
        yield signals
    finally:
        leave()
