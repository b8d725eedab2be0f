"""A command line as the things that it does: each program that it starts, and each file that it redirects.

tree-sitter gives the structure. Its grammar is made for editors, and reads a few things otherwise than bash does
without reporting an error. Each of those that is known becomes an `Unclear`, as does whatever is only decided when the
command runs. Reading goes on past them, so that a deny rule still meets all that can be made out.
"""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from . import heredocs, wrappers
from .wrappers import UNKNOWN, Words

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

# Parsing more would hold up other turns. The time for a line can grow with the square of its length.
MAX_BYTES = 128 * 1024
MAX_LINE_BYTES = 16 * 1024
MAX_NODES = 10_000
MAX_EFFECTS = 1000
MAX_MISTAKEN = 4  # things that looked like a here-document. Each costs another parse
MAX_DEPTH = 8  # of wrappers, and of scripts within scripts

_COMMANDS = ("command", "declaration_command", "unset_command")
_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_NO_WORDS = (*_REDIRECTS, "variable_assignment", "comment", "subshell")
_LITERAL = ("raw_string", "ansi_c_string", "comment", "heredoc_start", "heredoc_body", "heredoc_content", "heredoc_end")
_MISREAD = ("{", "}", "!", "do", "done", "then", "else", "fi", "if", "while", "until", "for", "case", "function")
_WORDS = ("string", "raw_string", "ansi_c_string", "command_substitution", "process_substitution", "expansion")
_END = "END_7f3a91c4"  # a word that no here-document has
_TOO_LONG = "it or one of its lines is too long, or it is nested too deep"
_UNUSUAL = "it has a substitution in an unusual place"
_CONTINUATION = re.compile(rb"[^\s&|;\\]\\\n(?=\S)")
_RUNS = re.compile(r"`|\$[({\[]")
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_ESCAPE_IN_QUOTES = re.compile(r'\\([$`"\\\n])')
_SUBSTITUTION = re.compile(r"`([^`]*)`?|\$\(([^()]*)")


class Program(NamedTuple):
    words: Words
    only_wraps: bool = False  # it does nothing but start another, which is listed too


class Redirection(NamedTuple):
    path: str
    writes: bool


class Assignment(NamedTuple):
    name: str
    value: str


class Unclear(NamedTuple):
    why: str  # completes "because ..."


Effect = Program | Redirection | Assignment | Unclear


@lru_cache(maxsize=16)
def effects(command: str) -> tuple[Effect, ...]:
    """In the order in which they are written. A word holds UNKNOWN before each piece that the shell will expand."""
    found = tuple(islice(_of_script(command, 0), MAX_EFFECTS + 1))
    return found if len(found) <= MAX_EFFECTS else (*found, Unclear(f"it has over {MAX_EFFECTS} parts"))


@cache
def _parser() -> "Parser":
    import tree_sitter
    import tree_sitter_bash

    return tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))


def _of_script(script: str, depth: int) -> Iterator[Effect]:
    """What the outer shell has yet to expand in it is read as a variable of its own."""
    if script == UNKNOWN:
        yield Unclear("it runs text that is only put together when it runs")
    whole = script.replace(UNKNOWN, "").encode(errors="replace")
    skipped: set[int] = set()
    while True:
        source, documents = heredocs.take_out(whole, skipped)
        if _is_too_long(source) or depth > MAX_DEPTH or len(skipped) > MAX_MISTAKEN:
            yield Unclear(_TOO_LONG)
            return
        root = _parser().parse(source).root_node
        if (mistaken := next((one for one in documents if not _is_heredoc(one, root)), None)) is None:
            break
        skipped.add(mistaken.number)
    inputs = {one.file: _as_input(one) for one in documents}
    yield from _of_tree(root, source, inputs, depth)
    yield from _of_expanded([one.text for one in documents if one.is_expanded and _RUNS.search(one.text)], depth)


def _of_expanded(texts: list[str], depth: int) -> Iterator[Effect]:
    """The substitutions in here-documents. The grammar misses one that only spaces come before."""
    bodies = ["".join(f"{line.lstrip()}\n" for line in text.split("\n") if line.strip()) for text in texts]
    source = "".join(f"{_END} <<{_END}\n{body}{_END}\n" for body in bodies).encode()
    if _is_too_long(source):
        yield Unclear(_TOO_LONG)
    elif texts:
        found = _of_tree(_parser().parse(source).root_node, source, {}, depth)
        yield from (effect for effect in found if effect != Program((_END,)))


def _as_input(document: heredocs.Document) -> str:
    if document.is_expanded and re.search(r"[$`\\]", document.text):
        return UNKNOWN + _ESCAPE_IN_QUOTES.sub(_escaped, document.text)
    return document.text


def _is_too_long(source: bytes) -> bool:
    return len(source) > MAX_BYTES or max(map(len, source.split(b"\n"))) > MAX_LINE_BYTES


def _is_heredoc(document: heredocs.Document, root: "Node") -> bool:
    """Whether its `<<` stood where an operator can, and its line ended where a command can."""
    name = _around(root, document.start)
    in_word = any(one.start_byte > document.start and one.type in _WORDS for one in _around(root, document.line_end))
    is_redirection = [one.type for one in name[:2]] == ["word", "file_redirect"]
    return is_redirection and not in_word and not any(map(_is_backquoted, name))


def _around(root: "Node", place: int) -> list["Node"]:
    """The nodes that hold this byte, the smallest first."""
    nodes = [root]
    while (inner := nodes[-1].first_child_for_byte(place)) and inner.start_byte <= place < inner.end_byte:
        nodes.append(inner)
    return nodes[::-1]


def _of_tree(root: "Node", source: bytes, inputs: dict[str, str], depth: int) -> Iterator[Effect]:
    if root.descendant_count > MAX_NODES:
        yield Unclear("it has too many words")
        return
    if root.has_error:
        yield Unclear("it cannot be parsed")
    if any(_splits_a_word(root, found) for found in islice(_CONTINUATION.finditer(source), MAX_EFFECTS)):
        yield Unclear("a word in it goes on in the next line")
    attached: dict[int, list[Node]] = {}  # the redirections that follow a command, by its id
    nodes = [root]
    while nodes:
        node = nodes.pop()
        if node.type == "redirected_statement" and (command := _last_command(node)):
            attached.setdefault(command.id, []).extend(_redirects(node))
        if node.type in _COMMANDS:
            redirects = [*_redirects(node), *attached.get(node.id, ())]
            yield from _of_command(node, redirects, source, _input_of(redirects, inputs), depth)
        else:
            yield from _of_other(node, source)
            yield from _of_substitutions(node, depth)
        if not _is_backquoted(node):
            nodes += reversed(node.named_children)


def _of_other(node: "Node", source: bytes) -> Iterator[Effect]:
    if node.type == "file_redirect":
        yield from _of_redirect(node)
    elif node.type == "variable_assignment" and (name := node.child_by_field_name("name")):
        value = node.child_by_field_name("value")
        yield Assignment(_text(name), _value(value) if value else "")
    elif node.type == "for_statement" and (name := node.child_by_field_name("variable")):
        yield Assignment(_text(name), f"{UNKNOWN}…")
    elif node.type == "test_command":
        yield Program(("test", UNKNOWN + _text(node).strip("[] ")))
    if why := _doubt_about(node, source):
        yield Unclear(why)


def _doubt_about(node: "Node", source: bytes) -> str:
    if node.type == "expansion" and _text(node).endswith("@P}"):
        return "it runs what a variable holds"
    if node.type == "ansi_c_string" and "\\\\'" in _text(node)[:-1]:
        return "it cannot be parsed"
    if node.type == "heredoc_start" and _text(node) != _END:
        return "it has a here-document whose end is not plain"
    if node.type == "comment" and source[: node.start_byte][-1:] not in b" \t\n;&|(":
        return "it cannot be parsed"
    if node.type == "simple_expansion" and " " in _text(node) and node.parent and node.parent.type != "string":
        return "it has a $ that stands alone"
    if node.type in ("word", "regex") and re.search(r"(?<!\\)[<>]\(", _text(node)):
        return _UNUSUAL
    return ""


def _of_substitutions(node: "Node", depth: int) -> Iterator[Effect]:
    """Those that the grammar misses. It takes two in backquotes for one, and sees none within them."""
    if _is_backquoted(node):
        for script in re.split(r"(?<!\\)`", _text(node))[1::2]:
            yield from _of_script(re.sub(r"\\([$`\\])", r"\1", script), depth + 1)
    elif node.type == "heredoc_body":
        expanded = [child for child in node.named_children if child.type != "heredoc_content"]
        yield from _of_missed(_text_without(node, expanded), depth)
    elif node.type in ("raw_string", "ansi_c_string") and _is_in_expansion(node):  # whose quotes may be plain text
        yield from _of_missed(_text(node).replace('"', ""), depth)
    elif not node.named_child_count and node.type not in _LITERAL:
        yield from _of_missed(_text(node), depth)


def _of_missed(text: str, depth: int) -> Iterator[Effect]:
    """Substitutions in what the grammar takes for plain text."""
    for backquoted, bracketed in _SUBSTITUTION.findall(_ESCAPE.sub("", text)):
        yield Unclear(_UNUSUAL)
        yield from _of_script(backquoted or bracketed, depth + 1)


def _of_command(
    node: "Node", redirects: list["Node"], source: bytes, stdin: str | None, depth: int
) -> Iterator[Effect]:
    """The grammar gives the words after a redirection to the redirection, and can run two lines together."""
    own = [child for child in node.children if child.type not in _NO_WORDS]
    for redirect in redirects:
        own += redirect.children_by_field_name("destination")[1:] + redirect.children_by_field_name("argument")
    lines: list[list[str]] = [[]]
    end = None
    for child in sorted(own, key=lambda child: child.start_byte):
        gap = b" " if end is None else source[end : child.start_byte].replace(b"\\\n", b"")
        value = _value(child)
        if b"\n" in gap or _text(child).startswith("\n"):
            lines.append([value.lstrip()])
        elif gap:
            lines[-1].append(value)
        else:
            lines[-1][-1] += value
        if re.search(rb"[\r\v\f]", gap):
            yield Unclear("it has a carriage return between words")
        end = child.end_byte
    for words in filter(None, lines):
        if node.type == "command":
            yield from _of_words(tuple(words), stdin, depth)
        else:  # `export A=1` is its assignments
            yield Program(tuple(words), only_wraps=len(words) == 1)


def _of_words(words: Words, stdin: str | None, depth: int) -> Iterator[Effect]:
    name = wrappers.name_of(words[0])
    if UNKNOWN in name or _expands(name):
        yield Unclear("the name of a program in it is only known when it runs")
    if words[0] in _MISREAD or depth > MAX_DEPTH:
        yield Unclear("it cannot be parsed")
        if words[1:] and depth <= MAX_DEPTH:
            yield from _of_words(words[1:], stdin, depth + 1)
        return
    inside = wrappers.unwrap(words, stdin)
    yield Program(words, inside.is_all)
    yield from (Assignment(*word.split("=", 1)) for word in inside.assignments)
    for command in filter(None, inside.commands):
        yield from _of_words(command, stdin, depth + 1)
    for script in inside.scripts:
        yield from _of_script(script, depth + 1)


def _of_redirect(node: "Node") -> Iterator[Redirection]:
    operator = next((child.type for child in node.children if not child.is_named), ">")
    target = node.child_by_field_name("destination")
    if target and target.type != "process_substitution" and not _text(target).startswith(heredocs.FILE):
        path = _value(target)
        if not (operator.endswith("&") and re.fullmatch(r"\d*-?", path)):  # 2>&1 names no file
            yield Redirection(UNKNOWN + path if _expands(path) else path, writes=">" in operator)


def _last_command(statement: "Node") -> "Node | None":
    """The one that a statement's redirections belong to: in `a && b > file`, the grammar puts them around both."""
    node = statement.child_by_field_name("body")
    while node and node.type in ("list", "pipeline", "negated_command"):
        node = node.named_children[-1]
    return node


def _redirects(node: "Node") -> list["Node"]:
    found = [child for child in node.children if child.type in _REDIRECTS]
    return found + [inner for one in found if one.type == "heredoc_redirect" for inner in _redirects(one)]


def _input_of(redirects: list["Node"], inputs: dict[str, str]) -> str | None:
    """The text that a command reads, if that is written beside it."""
    if not (reading := [one for one in redirects if any(child.type.startswith("<") for child in one.children)]):
        return None
    last = max(reading, key=lambda redirect: redirect.start_byte)
    if last.type == "herestring_redirect" and last.named_children:
        return _value(last.named_children[-1])
    file = last.child_by_field_name("destination")
    return inputs.get(_text(file)) if file else None


def _value(node: "Node") -> str:
    """A word without its quotes."""
    text = _text(node)
    if node.type in ("concatenation", "command_name"):
        return "".join(map(_value, node.children))
    if node.type == "raw_string":
        return text[1:-1]
    if node.type == "ansi_c_string" and "\\" not in text:
        return text[2:-1]
    if node.type == "string":
        text = _ESCAPE_IN_QUOTES.sub(_escaped, text[1:-1])
        is_plain = all(child.type == "string_content" for child in node.named_children)
        return text if is_plain else re.sub(r"(?=[$`])", UNKNOWN, text)
    if node.type in ("word", "number", "variable_name") or (not node.is_named and text not in ("$", "``")):
        return _ESCAPE.sub(_escaped, text)
    return UNKNOWN + text.replace("/", f"/{UNKNOWN}")  # so that no end of it passes for a program's name


def _expands(word: str) -> bool:
    """Whether the shell may make other names of it."""
    return "*" in word or "?" in word or ("[" in word and "]" in word) or ("{" in word and "}" in word)


def _escaped(escape: re.Match[str]) -> str:
    return escape[1].replace("\n", "")


def _is_backquoted(node: "Node") -> bool:
    return node.type == "command_substitution" and node.children[0].type in ("`", "$`")


def _is_in_expansion(node: "Node") -> bool:
    parent = node.parent
    while parent and parent.type in ("concatenation", "array"):
        parent = parent.parent
    return bool(parent and parent.type in ("expansion", "subscript"))


def _splits_a_word(root: "Node", continuation: re.Match[bytes]) -> bool:
    is_quoted = any(one.type in ("string", "raw_string", "heredoc_body") for one in _around(root, continuation.end()))
    return continuation[0].startswith(b"$") or not is_quoted


def _text_without(node: "Node", children: list["Node"]) -> str:
    data = bytearray(node.text or b"")
    for child in reversed(children):
        del data[child.start_byte - node.start_byte : child.end_byte - node.start_byte]
    return data.decode(errors="replace")


def _text(node: "Node") -> str:
    return (node.text or b"").decode(errors="replace")
