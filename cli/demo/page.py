"""How the demo lays out its output."""

import re
import shutil

import click

from ...protocol.text import printable

MAX_COLUMNS = 88
MARGIN = 9
THOUGHT = "thinks"  # the label of a model's reasoning, which is dimmed


class Page:
    """Streamed text, wrapped at words beside a margin that names its speaker."""

    def __init__(self) -> None:
        self._width = min(shutil.get_terminal_size().columns, MAX_COLUMNS) - 1
        self._label = ""
        self._colour = ""
        self._column = 0
        self._word = ""  # held back until its length is known
        self._labelled = self._after_gap = False

    def heading(self, text: str) -> None:
        self._gap()
        click.secho(text, bold=True)
        self._after_gap = False

    def aside(self, text: str, colour: str = "") -> None:
        """The demo's own words, set apart from the model's."""
        self._gap()
        self.write(text, colour=colour)
        self._gap()

    def write(self, text: str, label: str = "", colour: str = "") -> None:
        if label != self._label:
            self.end_line()
        self._label = label
        self._colour = colour
        for piece in re.split(r"(\s)", printable(text)):
            if piece == "\n":
                self._break_line()
            elif piece.isspace() or len(self._word) > self._width // 2:  # some scripts have no spaces
                self._flush_word()
            self._word += piece.strip()

    def end_line(self) -> None:
        self._break_line()
        self._labelled = False

    def _gap(self) -> None:
        self.end_line()
        if not self._after_gap:
            click.echo()
        self._after_gap = True

    def _break_line(self) -> None:
        self._flush_word()
        if self._column:
            click.echo()
        self._column = 0

    def _flush_word(self) -> None:
        word = self._word
        self._word = ""
        if not word:
            return
        if self._column and self._column + 1 + len(word) > self._width:
            self._break_line()
        if self._column:
            self._put(" ")
        elif self._label:
            self._put(f"  {'' if self._labelled else self._label}".ljust(MARGIN), "cyan")
        self._put(word, self._colour)
        self._labelled = True
        self._after_gap = False

    def _put(self, text: str, colour: str = "") -> None:
        dim = self._label == THOUGHT
        click.echo(click.style(text, fg=colour or None, dim=dim or None) if colour or dim else text, nl=False)
        self._column += len(text)
