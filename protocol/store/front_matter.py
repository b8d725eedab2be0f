"""What a SKILL.md says of itself.

Front matter is meant to be YAML, but other agents accept much that is not, so published skills have it: colons and
brackets without quotes, tabs, quotes inside quotes. Only a few lines of prose are wanted from it, so each field is cut
out by itself, and a mistake in one costs no other.
"""

import re
import textwrap
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

_OPENING = re.compile(r"\s*+(?:<!--.*?-->\s*+)?-{3,}+[ \t]*\n", re.DOTALL)
_CLOSING = re.compile(r"^(?:-{3,}+|\.\.\.)[ \t]*$", re.MULTILINE)
_BLANK_LINE = re.compile(r"\n[ \t]*\n|\Z")
_KEY = re.compile(r"""^(?:["']?([\w-]++)["']?[ \t]*[:：]|#.*)""", re.MULTILINE)
_BLOCK_MARK = re.compile(r"\A[|>][-+\d]{0,2}(?:[ \t]+#.*)?(?:\s|\Z)")
_NOT_PROSE = re.compile(r"^#.*|^[-=]{3,}+[ \t]*$|<!--(?s:.*?)(?:-->|\Z)", re.MULTILINE)
# Claude Code's field and Codex's, in any spelling and under any parent.
_MANUAL = re.compile(
    r"""^[ \t]*+(?:\w++:[ \t]*\{.*?)?["']?(?:"""
    r"""disable.?model.?invocation["' \t]*:["'\s]*(?:true|yes|on|1)|"""
    r"""allow.?implicit.?invocation["' \t]*:["'\s]*(?:false|no|off|0))\b""",
    re.IGNORECASE | re.MULTILINE,
)


class About(NamedTuple):
    name: str  # or ""
    description: str  # on one line; "" only if the file has nothing to make one of
    is_manual: bool


def parse(text: str) -> About:
    head, body = _split(text.replace("\u00a0", " "))
    pieces = _KEY.split(textwrap.dedent(head))
    fields = {
        key.lower().replace("-", "_"): value for key, value in zip(pieces[1::2], pieces[2::2], strict=True) if key
    }
    name = _scalar(fields.get("name", "").strip().partition(" #")[0])
    description = " ".join(_scalar(fields.get(key, "")) for key in ("description", "when_to_use")).strip()
    return About(name, description or _first_paragraph(body), says_manual(head))


def says_manual(settings: str) -> bool:
    return bool(_MANUAL.search(settings.replace("\u00a0", " ")))


def _split(text: str) -> tuple[str, str]:
    """Front matter that is never closed ends at its first blank line."""
    if not (opening := _OPENING.match(text)):
        return "", text
    closing = _CLOSING.search(text, opening.end()) or _BLANK_LINE.search(text, opening.end())
    assert closing
    return text[opening.end() : closing.start()], text[closing.end() :]


def _scalar(source: str) -> str:
    """Without quotes, a value is taken as it stands: YAML would end `Post to #general` at the #."""
    value = source.strip()
    if value.startswith(("'", '"')):
        import yaml  # most sessions have no skills

        unquoted = value[1:-1] if value[0] == value[-1] else value
        with suppress(yaml.YAMLError, ValueError, OverflowError):  # the last two for an escape beyond Unicode
            _, string, following = islice(yaml.scan(value, yaml.BaseLoader), 3)
            if isinstance(string, yaml.ScalarToken) and isinstance(following, yaml.StreamEndToken):
                unquoted = string.value
        return " ".join(unquoted.split())
    return " ".join(_BLOCK_MARK.sub("", value).split())


def _first_paragraph(body: str) -> str:
    prose = _NOT_PROSE.sub("", body).strip() or body.strip().lstrip("#")
    return " ".join(_BLANK_LINE.split(prose, maxsplit=1)[0].split())
