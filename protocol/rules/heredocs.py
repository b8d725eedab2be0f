"""Here-documents, taken out of a script by bash's own rule before it is parsed.

The grammar misreads everyday ones: two in a line, one before `2>&1 | tail`, or one with a line that only begins like
its end. Each becomes a redirection from a file that cannot exist. Whether a `<<` really was an operator, and not text
in quotes, shows when the result is parsed.
"""

import re
from collections.abc import Collection
from typing import NamedTuple

FILE = "/dev/fd/here-document-"
MAX_OPERATORS = 100

_OPERATOR = re.compile(rb"""(?<!<)<<(-?)[ \t]*(?:'([\w .-]+)'|"([\w .-]+)"|\\([\w.-]+)|([\w.-]+))(?=[\s;&|)<>])""")
_LINE = re.compile(rb"(?:[^\n\\#]|\\.)*+(?:#[^\n\\]*)?\n", re.DOTALL)


class Document(NamedTuple):
    number: int  # of its `<<` among all that look like one
    text: str
    is_expanded: bool
    start: int  # of its file's name, in the new script
    line_end: int  # likewise, of the newline that its text followed

    @property
    def file(self) -> str:
        return f"{FILE}{self.number}"


def take_out(script: bytes, skipped: Collection[int]) -> tuple[bytes, list[Document]]:
    """One that is at all unusual is left where it is, as are those with the `skipped` numbers."""
    documents: list[Document] = []
    place = 0
    for number in range(MAX_OPERATORS):
        if not (operator := _OPERATOR.search(script, place)):
            break
        place = operator.end()
        if number in skipped or not (line := _LINE.match(script, place)):
            continue
        strips_tabs, *quoted, bare = operator.groups()
        word = re.escape(bare or b"".join(filter(None, quoted)))
        last_line = re.compile(rb"^%s%s(\)|$\n?)" % (rb"\t*" if strips_tabs else b"", word), re.MULTILINE)
        if not (end := last_line.search(script, line.end())) or end[1] == b")":
            continue
        body = script[line.end() : end.start()]
        if bare and (body.endswith(b"\\\n") or last_line.search(body.replace(b"\\\n", b""))):  # bash joins such lines
            continue
        text = body.decode(errors="replace")
        redirection = f"< {FILE}{number}".encode()
        script = script[: operator.start()] + redirection + line[0] + script[end.end() :]
        place = operator.start() + len(redirection)
        line_end = place + len(line[0]) - 1
        documents = [one._replace(line_end=line_end) if one.line_end > operator.start() else one for one in documents]
        documents.append(Document(number, text, bool(bare), operator.start() + 2, line_end))
    return script, documents
