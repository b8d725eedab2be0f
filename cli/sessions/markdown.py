"""A conversation as a Markdown document."""

import re
from collections.abc import Iterator

from ...protocol.session.state import State
from ...protocol.text import counted, one_line
from ...protocol.views.transcript import Message
from ...protocol.views.wording import describe_usage
from .text import label_of


def markdown(session: str, state: State, messages: list[Message]) -> str:
    blocks = [
        f"# {_literal(state.title or session)}",
        f"Session `{session}`: {counted(state.turns, 'turn')}; {describe_usage(state.usage)}.",
    ]
    turn = 0
    for message in messages:
        if message.turn != turn:
            turn = message.turn
            blocks.append(f"## Turn {turn}")
        blocks += _message(message)
    return "\n\n".join(blocks) + "\n"


def _message(message: Message) -> Iterator[str]:
    yield f"### {_literal(label_of(message))}"
    if message.content.strip():
        yield _fenced(message.content) if message.role == "tool" else _quoted(message.content)
    yield from (f"Image: {_literal(f'{image.mime}, blobs/{image.blob}')}" for image in message.images)
    yield from (f"File: {_literal(name)}" for name in message.files)
    for call in () if message.result else message.calls:
        yield f"Calls {_literal(call.name)}:"
        yield _fenced(call.arguments)
    if message.ending:
        yield "### ended"
        yield _literal(message.ending)


def _quoted(text: str) -> str:
    """A message is Markdown itself. In a quote it keeps its form, and a fence that it leaves open ends with it.

    Its HTML is made text, except in code, where it already is.
    """
    from markdown_it import MarkdownIt

    lines = re.split(r"\r\n|\r|\n", text.rstrip())
    tokens = MarkdownIt("commonmark", {"html": False}).parse("\n".join(lines))
    code = {n for token in tokens if token.type in ("fence", "code_block") and token.map for n in range(*token.map)}
    return "\n".join(f"> {line if n in code else _without_html(line)}" for n, line in enumerate(lines))


def _without_html(line: str) -> str:
    spans_and_tags = r"\\.|(?<!`)(`+)(?!`).*?(?<!`)\1(?!`)|<(?=[A-Za-z/!?])"
    return re.sub(spans_and_tags, lambda found: "&lt;" if found[0] == "<" else found[0], line)


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text.rstrip()}\n{fence}"


def _literal(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>&#~|])", r"\\\1", one_line(text))
