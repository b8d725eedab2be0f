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
    from markdown_it.rules_inline import StateInline
    from markdown_it.token import Token

# A text that is over any of these is shown as it was written.
MAX_CHARACTERS = 100_000
MAX_DEPTH = 20  # of elements; a list takes two levels
MAX_TOKENS = 50_000  # short rows of a table are padded, so a few characters can make many cells

_SAFE_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)
_ESCAPE = re.compile(r"\\([!-/:-@\[-`{-~])")
_BOXES = {True: "☑ ", False: "☐ "}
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
    parser = Parser("commonmark", {"html": False, "maxNesting": MAX_DEPTH + 3, "tasklists": True})
    parser.enable(["strikethrough", "table"])
    parser.disable(["entity", "reference"])  # as in the terminal: either could hide words
    parser.block.ruler.before("table", "limits", _stop_at_limits)
    parser.inline.ruler.after("text", "address", _take_address)
    return parser


def _take_address(state: "StateInline", silent: bool) -> bool:
    """A bare address, taken at its colon before `_` or `*` in it can pass for emphasis.

    The parser's own rule for this needs one more package. `silent` is the search for the end of a link's text.
    """
    if silent or not state.src.startswith("://", state.pos) or not state.pending.endswith(("http", "https")):
        return False
    scheme = "https" if state.pending.endswith("s") else "http"
    found = _address_pattern(_open_marks(state)).match(state.src, state.pos + len("://"), state.posMax)
    if not (rest := found[0].rstrip(".,;:!?'\\") if found else ""):
        return False
    state.pending = state.pending.removesuffix(scheme)
    state.push("address", "", 0).content = _ESCAPE.sub(r"\1", f"{scheme}://{rest}")
    state.pos += len("://") + len(rest)
    return True


def _open_marks(state: "StateInline") -> str:
    """Those of emphasis and strikethrough that seem to have opened just before this place, and not closed."""
    depths = dict.fromkeys("*_~", 0)
    for delimiter in state.delimiters[-MAX_DEPTH:]:
        mark = chr(delimiter.marker)
        if delimiter.close and depths[mark]:
            depths[mark] -= 1
        elif delimiter.open:
            depths[mark] += 1
    return "".join(mark for mark, depth in depths.items() if depth)


@cache
def _address_pattern(open_marks: str) -> re.Pattern[str]:
    """An address has brackets only in pairs, and ends at a mark that closes what was open before it."""
    plain = r"""[^\s<>()\[\]"`“”（），。、；：！？]"""
    closing = rf"(?![{open_marks}]{{1,3}}(?![A-Za-z0-9({open_marks}]))" if open_marks else ""
    return re.compile(rf"(?:{closing}{plain}|\((?:{plain}|\({plain}*\))*\)|\[{plain}*\])+")


def _stop_at_limits(state: "StateBlock", start_line: int, end_line: int, silent: bool) -> bool:
    """A rule that is tried before each block, and matches none."""
    _check_limits(state.tokens, state.level)
    return False


def _check_limits(tokens: list["Token"], depth: int) -> None:
    if len(tokens) > MAX_TOKENS or depth > MAX_DEPTH:
        raise _OverLimit


def _tree(tokens: list["Token"], depth: int, in_link: bool) -> list[Node]:
    parents = [Element("", [])]
    box = ""  # of a task, until its first paragraph
    for token in tokens:
        inner_depth = depth + len(parents) - 1
        _check_limits(tokens, inner_depth)
        if token.nesting > 0:
            element = _element(token)
            element.children += [box] if box else []
            box = _BOXES[token.meta["checked"]] if "checked" in token.meta else ""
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
        case "address" if not in_link:
            return [_link(token.content, [token.content])]
        case _:
            return [token.content] if token.content else []


def _link(address: str, children: list[Node]) -> Element:
    if not _SAFE_LINK.match(address):  # the parser does not validate an empty one
        return Element("span", children)
    return Element("a", children, {"href": address, "title": address, "target": "_blank", "rel": "noopener noreferrer"})
