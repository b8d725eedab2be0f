"""A part in each service's own markup: HTML for Matrix, and text with entities for Telegram.

Both are built from the tree of `transport.markdown`, in which HTML is text and a link leads only to the web or to mail.
"""

import re
from html import escape
from typing import NamedTuple

from .....protocol.channels.records import Block, Part
from ...markdown import Element, Node, render
from ..decide.parts import GAP, units

_HTML_NAMES = {"s": "del"}
_HTML_ATTRIBUTES = ("href", "start")
_ENTITIES = {"strong": "bold", "em": "italic", "s": "strikethrough", "code": "code", "pre": "pre", "a": "text_link"}
_ENTITIES |= {"blockquote": "blockquote", "th": "bold"} | {f"h{level}": "bold" for level in range(1, 7)}
_BETWEEN = {"": GAP, "blockquote": GAP, "tr": " | "} | dict.fromkeys(("li", "table", "thead", "tbody"), "\n")
_MENTION = re.compile(r"((?<![\w/])@\w{3,})")  # Telegram would notify whoever has that name


class Entity(NamedTuple):
    type: str
    offset: int
    length: int
    url: str = ""


def html(part: Part) -> str:
    return "".join(_html(node, in_code=False) for block in part for node in _nodes(block))


def entities(part: Part) -> tuple[str, list[Entity]]:
    styled = _Styled()
    styled.add(Element("", [node for block in part for node in _nodes(block)]), ())
    return "".join(styled.texts), sorted(styled.entities, key=lambda entity: (entity.offset, -entity.length))


def _nodes(block: Block) -> list[Node]:
    if block.form == "markdown":
        return render(block.text)
    return [Element("pre", [Element("code", [block.text])]) if block.form == "code" else Element("p", [block.text])]


def _html(node: Node, *, in_code: bool) -> str:
    if isinstance(node, str):
        text = escape(node, quote=False)
        return text if in_code else text.replace("\n", "<br>")
    name = _HTML_NAMES.get(node.tag, node.tag)
    given = "".join(f' {key}="{escape(value)}"' for key, value in node.attributes.items() if key in _HTML_ATTRIBUTES)
    inner = "".join(_html(child, in_code=in_code or name == "pre") for child in node.children)
    return "<hr>" if name == "hr" else f"<{name}{given}>{inner}</{name}>"


class _Styled:
    """Telegram has no lists, tables or headings, so those are laid out in the text."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self.entities: list[Entity] = []
        self._units = 0

    def add(self, node: Node, within: tuple[str, ...]) -> None:
        if isinstance(node, str):
            self._add_text(node, is_inert=bool({"code", "a"}.intersection(within)))
            return
        start = self._units
        if node.tag == "hr":
            self._write("———")
        for place, child in enumerate(node.children):
            self._write(_before(node, place, within.count("li")))
            self.add(child, (*within, node.tag))
        is_nested = node.tag in within or (node.tag == "code" and "pre" in within)
        url = node.attributes.get("href", "")
        is_bare = node.children == [url]  # Telegram finds those itself
        if node.tag in _ENTITIES and self._units > start and not (is_nested or is_bare):
            self.entities.append(Entity(_ENTITIES[node.tag], start, self._units - start, url))

    def _add_text(self, text: str, *, is_inert: bool) -> None:
        for place, piece in enumerate([text] if is_inert else _MENTION.split(text)):
            if place % 2:
                self.entities.append(Entity("code", self._units, units(piece)))
            self._write(piece)

    def _write(self, text: str) -> None:
        self.texts.append(text)
        self._units += units(text)


def _before(parent: Element, place: int, depth: int) -> str:
    if parent.tag not in ("ul", "ol"):
        return _BETWEEN.get(parent.tag, "") if place else ""
    bullet = "•" if parent.tag == "ul" else f"{int(parent.attributes.get('start', 1)) + place}."
    return "\n" * bool(place) + f"{'  ' * depth}{bullet} "
