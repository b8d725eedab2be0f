"""A message, in parts that a service takes.

A part ends between paragraphs if it can, or else at the end of a line, a sentence or a word. A fenced code block that
is cut is closed, and opened again in the next part. Sizes are in UTF-16 units, as Telegram counts.
"""

import re
from collections.abc import Iterator

from .....protocol.channels.records import Block, Part

GAP = "\n\n"  # between two blocks
MAX_FENCE = 60  # characters of an opening line. A block with a longer one is cut like any text

_BREAKS = ("\n\n", "\n", ". ", " ")
_FENCE = re.compile(r"( *)(`{3,}(?=[^`]*$)|~{3,})(.*)")


def units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def split(blocks: list[Block], limit: int) -> list[Part]:
    """A block that does not fit whole begins in the part before only if at least half of that is free."""
    parts: list[Part] = []
    room = 0
    for block in blocks:
        for text in _pieces(block, room if room >= limit // 2 else limit, limit):
            if units(text) > room:
                parts.append([])
                room = limit
            parts[-1].append(Block(text, block.form))
            room -= units(text) + len(GAP)
    return parts


def as_plain(part: Part) -> str:
    """Markdown stays as it was written, since taking its signs out would change `2*3*4` and `__init__`."""
    return GAP.join(block.text for block in part)


def _pieces(block: Block, first_room: int, limit: int) -> Iterator[str]:
    """Code loses no character but the newline at which it is cut. Services refuse a part that is blank."""
    is_markdown = block.form == "markdown"
    for_fences = 2 * (MAX_FENCE + 1) if is_markdown else 0
    text = block.text
    room = first_room
    opening = ""  # of the fence that the last piece ended in
    while text:
        end = _end(text, room - for_fences)
        piece, text = text[:end], text[end:]
        is_blank = not piece.strip()
        piece = opening + piece.removesuffix("\n")
        if is_markdown and text and (fence := _open_fence(piece)):
            opening = f"{fence[0]}\n"
            piece += f"\n{fence[1]}{fence[2]}"
        else:
            opening = ""
        if not is_blank:
            yield piece
            room = limit


def _end(text: str, room: int) -> int:
    """Where the next piece of it ends."""
    fits = text[:room].encode("utf-16-le")[: 2 * room].decode("utf-16-le", "ignore")
    if len(fits) == len(text):
        return len(text)
    ends = (fits.rfind(sign, len(fits) // 2) + len(sign) for sign in _BREAKS if sign in fits[len(fits) // 2 :])
    return next(ends, len(fits))


def _open_fence(text: str) -> re.Match[str] | None:
    """The line that opens the code block in which the text ends."""
    fence = None
    for found in filter(None, map(_FENCE.fullmatch, text.split("\n"))):
        if fence is None:
            fence = found
        elif found[2].startswith(fence[2]) and not found[3].strip():
            fence = None
    return fence if fence and units(fence[0]) <= MAX_FENCE else None
