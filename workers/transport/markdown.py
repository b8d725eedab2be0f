"""A model's Markdown as a tree of elements, from which a page or a chat's markup is built without parsing any HTML.

No tag or attribute name comes from the text. HTML stays text and an image is a link, so showing a tree fetches nothing.
"""

import re
from functools import cache
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_block import StateBlock
    from markdown_it.token import Token

# A text that is over any of these is shown as it was written.
MAX_CHARACTERS = 100_000
MAX_DEPTH = 20  # of elements; a list takes two levels
MAX_TOKENS = 50_000  # short rows of a table are padded, so a few characters can make many cells

_SAFE_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)
_BARE_ADDRESS = re.compile(r"""(https?://[^\s<>()]*[^\s<>().,;:!?'"*])""")
_HEADINGS = {"h1": "h2", "h2": "h3", "h3": "h4", "h4": "h5", "h5": "h6"}  # the page's own title is the h1


class Element(Struct, omit_defaults=True):
    tag: str
    children: list["Element | str"]
    attributes: dict[str, str] = {}


Node = Element | str


class _OverLimit(Exception):
    pass


def render(text: str) -> list[Node]:
    if len(text) > MAX_CHARACTERS:
        return _as_written(text)
    try:
        return _tree(_parser().parse(text), depth=0, in_link=False)
    except _OverLimit:
        return _as_written(text)


def _as_written(text: str) -> list[Node]:
    return [Element("p", [paragraph]) for paragraph in text.split("\n\n", MAX_TOKENS)]


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    class Parser(MarkdownIt):
        def validateLink(self, url: str) -> bool:
            return bool(_SAFE_LINK.match(url))

    # The parser silently drops what lies beyond maxNesting, so MAX_DEPTH must be reached first.
    parser = Parser("commonmark", {"html": False, "maxNesting": MAX_DEPTH + 3})
    parser.enable(["strikethrough", "table"])
    parser.disable(["entity", "reference"])  # as in the terminal: either could hide words
    parser.block.ruler.before("table", "limits", _stop_at_limits)
    return parser


def _stop_at_limits(state: "StateBlock", start_line: int, end_line: int, silent: bool) -> bool:
    """A rule that is tried before each block, and matches none."""
    _check_limits(state.tokens, state.level)
    return False


def _check_limits(tokens: list["Token"], depth: int) -> None:
    if len(tokens) > MAX_TOKENS or depth > MAX_DEPTH:
        raise _OverLimit


def _tree(tokens: list["Token"], depth: int, in_link: bool) -> list[Node]:
    parents = [Element("", [])]
    for token in tokens:
        inner_depth = depth + len(parents) - 1
        _check_limits(tokens, inner_depth)
        if token.nesting > 0:
            element = _element(token)
            parents[-1].children.append(element)
            parents.append(element)
        elif token.nesting < 0:
            parents.pop()
        else:
            parents[-1].children += _leaf(token, inner_depth, in_link or any(parent.tag == "a" for parent in parents))
    return parents[0].children


def _element(token: "Token") -> Element:
    if token.tag == "a":
        return _link(str(token.attrs["href"]), [])
    if "start" in token.attrs:
        return Element("ol", [], {"start": str(token.attrs["start"])})
    return Element(_HEADINGS.get(token.tag, token.tag), [])


def _leaf(token: "Token", depth: int, in_link: bool) -> list[Node]:
    match token.type:
        case "inline":
            return _tree(token.children or [], depth, in_link)
        case "image":
            address = str(token.attrs["src"])
            return [_link(address, [token.content or address])]
        case "fence" | "code_block":
            return [Element("pre", [Element("code", [token.content.removesuffix("\n")])], {"tabindex": "0"})]
        case "code_inline":
            return [Element("code", [token.content])]
        case "softbreak" | "hardbreak":
            return ["\n"]
        case "hr":
            return [Element("hr", [])]
        case _:
            parts = [token.content] if in_link else _BARE_ADDRESS.split(token.content)
            return [_link(part, [part]) if n % 2 else part for n, part in enumerate(parts) if part]


def _link(address: str, children: list[Node]) -> Element:
    if not _SAFE_LINK.match(address):  # the parser does not validate an empty one
        return Element("span", children)
    return Element("a", children, {"href": address, "title": address, "target": "_blank", "rel": "noopener noreferrer"})
