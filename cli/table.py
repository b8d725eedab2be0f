"""Plain columns, which suit a terminal, `grep` and `awk` alike.

The padding is ours because importing rich's tables or tabulate would add a fifth or more to `perdure status`.
"""

import shutil
import sys
from collections.abc import Collection, Sequence

import click

from ..protocol.text import one_line


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], *, numeric: Collection[str] = ()) -> None:
    """In a terminal, a last column of text is cut to fit. Nothing else ever is."""
    cells = [list(header), *([one_line(cell) for cell in row] for row in rows)]
    widths = column_widths(cells)
    if sys.stdout.isatty() and header[-1] not in numeric:
        room = max(len(header[-1]), shutil.get_terminal_size().columns - sum(widths[:-1]) - 2 * len(widths[:-1]))
        cells = [[*row[:-1], _cut(row[-1], room)] for row in cells]
    for row in cells:
        click.secho(aligned(header, row, widths, numeric), bold=row is cells[0] or None)


def print_wide_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], *, below: int, numeric: Collection[str] = ()
) -> None:
    """In a terminal that is too narrow, the last `below` cells of each row are wrapped under it."""
    cells = [list(header), *([one_line(cell) for cell in row] for row in rows)]
    widths = column_widths(cells)
    columns = shutil.get_terminal_size().columns
    if not sys.stdout.isatty() or sum(widths) + 2 * len(widths) <= columns:
        print_table(header, rows, numeric=numeric)
        return
    import textwrap

    for row in cells:
        click.secho(aligned(header, row, widths[:-below], numeric), bold=row is cells[0] or None)
        rest = "" if row is cells[0] else "  ".join(cell for cell in row[-below:] if cell not in ("", "-"))
        for line in textwrap.wrap(rest, max(columns - 4, 20), break_on_hyphens=False):
            click.secho(f"    {line}", dim=True)


def column_widths(rows: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(_width, column)) for column in zip(*rows, strict=True)]


def aligned(header: Sequence[str], row: Sequence[str], widths: Sequence[int], right: Collection[str]) -> str:
    """The cells for which there is a width, which may be styled."""
    padded = []
    for name, cell, width in zip(header, row, widths, strict=False):
        gap = " " * (width - _width(click.unstyle(cell)))
        padded.append(gap + cell if name in right else cell + gap)
    return "  ".join(padded).rstrip()


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _cut(text: str, room: int) -> str:
    from rich.cells import set_cell_size

    return text if _width(text) <= room else set_cell_size(text, room - 1) + "…"
