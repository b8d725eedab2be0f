"""Rich's renderables as lines for the terminal. All that `chat` prints passes here, and leaves with no control
character but those of its own styles."""

import os
import re
from collections.abc import Iterator
from typing import ClassVar

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich import box, markdown
from rich.color import ColorSystem
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.padding import Padding
from rich.style import Style
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text
from rich.theme import Theme

from ...protocol.text import one_line, printable

MAX_DEPTH = 10  # of lists and quotes; beyond it there is no room left for the words
MAX_BLOCK_CHARACTERS = 8000  # an unfinished block is drawn anew for every frame
FENCE_LINES = 20  # of an unfinished code block that are held back, so that they are coloured together

# HTML, entities, images and link definitions stay text: rendered, each could hide words or smuggle a control in.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
_PARSER.disable(["entity", "image", "reference"])
_FENCE = re.compile(r" {0,3}(```|~~~)")

# The terminal's own colours on its own background, which suit a light theme as well as a dark one.
_STYLES = {"code": "cyan", "link": "none", "link_url": "underline", "block_quote": "italic", "hr": "dim"}
_STYLES |= {"table.border": "dim", "table.header": "bold", "h1": "bold underline"}
_STYLES |= {f"h{level}": "bold" for level in range(2, 7)}
_CONSOLE = Console(theme=Theme({f"markdown.{name}": style for name, style in _STYLES.items()}), markup=False)


def draw(renderable: RenderableType, width: int) -> list[str]:
    lines = []
    for segments in _CONSOLE.render_lines(renderable, _CONSOLE.options.update_width(width), pad=False):
        left = len("".join(segment.text for segment in segments).rstrip(" "))
        pieces = []
        for text, style, _ in segments:
            pieces.append(paint(text[: max(0, left)], style or Style.null()))
            left -= len(text)
        lines.append("".join(pieces))
    return lines


def paint(text: str, style: Style | str) -> str:
    style = (Style.parse(style) if isinstance(style, str) else style).update_link(None)
    style = style.without_color if os.environ.get("NO_COLOR") else style
    return style.render(one_line(text), color_system=ColorSystem.STANDARD)


def hang(mark: str, text: str, width: int, style: str = "", mark_style: str = "") -> list[str]:
    """Words wrapped beside a mark. No later line begins at the margin, so none can pass for a mark."""
    lines = draw(Text(printable(text), style), max(1, width - len(mark)))
    return [(" " * len(mark) if n else paint(mark, mark_style or style)) + line for n, line in enumerate(lines)]


class _Heading(markdown.Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _Code(markdown.CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = str(self.text).removesuffix("\n")
        syntax = Syntax(code, self.lexer_name, theme="ansi_dark", word_wrap=True)
        yield Padding(syntax, (0, 0, 0, 2))


class _Table(markdown.TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            if isinstance(table, Table):
                table.box = box.SIMPLE_HEAD
                table.show_edge = False
                for column in table.columns:
                    column.overflow = "fold"  # the default cuts words short
            yield table


class _Markdown(markdown.Markdown):
    elements: ClassVar = markdown.Markdown.elements | {
        "heading_open": _Heading,
        "fence": _Code,
        "code_block": _Code,
        "table_open": _Table,
    }

    def __init__(self, tokens: list[Token]) -> None:
        super().__init__("", hyperlinks=False)  # a link's address is shown, not hidden behind its words
        self.parsed = tokens
        for inline in (child for token in tokens for child in token.children or ()):
            inline.type = "hardbreak" if inline.type == "softbreak" else inline.type


def draw_markdown(source: str, width: int) -> list[str]:
    tokens = _PARSER.parse(source := printable(source))
    too_deep = any(token.level > MAX_DEPTH for token in tokens)
    lines = draw(Text(source.rstrip()) if too_deep else _Markdown(tokens), width)
    while lines and not lines[0] and not _FENCE.match(source):
        del lines[0]
    return lines


class Prose:
    """Markdown as it streams. A block is given out once nothing that follows can change how it looks."""

    def __init__(self) -> None:
        self.open = ""  # the source that has not been given out
        self.joined = False  # it goes on from the last block, with no gap

    def settled(self) -> Iterator[tuple[str, bool]]:
        """Each block's source, and whether it is joined to the one before."""
        *lines, unfinished = self.open.split("\n")
        tokens = _PARSER.parse(printable("\n".join(lines) + "\n"))
        blocks = [(token.type, token.map) for token in tokens if token.level == 0 and token.map]
        if not blocks:
            return
        if len(blocks) > 1:
            yield self._give(lines, blocks[-1][1][0], unfinished, joined=False)
            yield from self.settled()
            return
        kind, (first, end) = blocks[0]
        items = [token.map[0] for token in tokens if token.type == "list_item_open" and token.level == 1 and token.map]
        if kind == "fence" and len(lines) - first > FENCE_LINES and _is_unclosed(tokens[0], end - first):
            yield self._give(lines, len(lines) - 1, unfinished, joined=True, again=lines[first])
        elif kind == "fence" or len(self.open) <= MAX_BLOCK_CHARACTERS:
            return
        elif kind == "table_open" and end - first > 3:  # it goes on as a second table, under the same heading
            yield self._give(lines, end - 1, unfinished, joined=False, again="\n".join(lines[first : first + 2]))
        elif kind != "table_open":
            yield self._give(lines, items[-1] if len(items) > 1 else len(lines), unfinished, joined=True)

    def rest(self) -> tuple[str, bool]:
        rest = (self.open, self.joined)
        self.open = ""
        self.joined = False
        return rest

    def _give(self, lines: list[str], cut: int, unfinished: str, *, joined: bool, again: str = "") -> tuple[str, bool]:
        given = "\n".join(lines[:cut]) + "\n", self.joined
        rest = [*lines[cut:], unfinished]
        self.open = "\n".join([again, *rest] if again else rest)
        self.joined = joined
        return given


def _is_unclosed(fence: Token, lines: int) -> bool:
    return fence.content.count("\n") == lines - 1
