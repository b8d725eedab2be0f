"""A TOML file that a person wrote, with errors that name the line."""

import re
from pathlib import Path
from typing import Any

from ..errors import PerdureError
from ..text import decode_saved
from .redact import conceal

MAX_BYTES = 1024 * 1024

_PART = r"""[\w-]+|"[^"]*"|'[^']*'"""
_STATEMENT = re.compile(rf"\s*(\[*)\s*((?:{_PART})(?:\s*\.\s*(?:{_PART}))*)\s*[=\]]")
_JSON = re.compile(r'^\s*\{|"\s*:')
_JSON_SERVER = re.compile(r'"(mcpServers|command|url)"\s*:')


def parse(path: Path, data: bytes, error_type: str) -> tuple[str, dict[str, Any]]:
    """Its text and its tables."""
    if len(data) > MAX_BYTES:
        raise PerdureError(error_type, f"{path} is over {MAX_BYTES >> 20} MiB.", "Is it the right file?")
    import tomllib

    text = decode_saved(data)
    try:
        return text, tomllib.loads(text)
    except (ValueError, RecursionError) as error:  # not only TOMLDecodeError: int() refuses very long numbers
        raise PerdureError(error_type, *_not_toml(path, text, str(error))) from error


def shown(value: object) -> str:
    """For an error. TOML can hold a number too long, and a table too deep, for `repr`."""
    try:
        return conceal(repr(value)[:1000])[:80]
    except (ValueError, RecursionError):
        return "its value"


def lines_of(text: str) -> dict[tuple[str, ...], int]:
    """The line on which each table and key of valid TOML first stands. tomllib keeps no positions."""
    found: dict[tuple[str, ...], int] = {}
    table: tuple[str, ...] = ()
    in_text = False
    for number, line in enumerate(text.split("\n"), 1):
        if not in_text and (statement := _STATEMENT.match(line)):
            path = tuple(part.strip("\"'") for part in re.findall(_PART, statement[2]))
            if statement[1]:
                table = path
            elif statement[0].endswith("="):
                path = table + path
            for end in range(1, len(path) + 1):
                found.setdefault(path[:end], number)
        if in_text or not line.lstrip().startswith("#"):
            in_text ^= (line.count('"""') + line.count("'''")) % 2 == 1
    return found


def _not_toml(path: Path, text: str, reason: str) -> tuple[str, str]:
    import unicodedata

    lines = text.split("\n")
    hint = 'Correct that line. Text needs straight quotes, as in name = "value"; true and false are lower case.'
    if reason.startswith(("Cannot overwrite", "Cannot declare")):
        hint = "A key or a [section] may stand only once. Remove one of the two."
    elif place := re.search(r"line (\d+), column (\d+)\)$", reason):
        line = lines[int(place[1]) - 1]
        character = line[int(place[2]) - 1 :][:1]
        if _JSON.search(line) and character in "{:":
            hint = "That line is JSON. TOML has = in place of :, and a [heading] in place of the outer braces."
            if _JSON_SERVER.search(text):
                hint = "That line is JSON. Take the MCP server's block out, and give it to `perdure mcp add --file -`."
        elif not character.isascii() or character == "`":  # pasted from a web page, and hard to see
            hint = f"It has a {unicodedata.name(character, 'stray character').lower()} there. {hint}"
    reason = reason.replace("end of document", f"line {len(text.rstrip().splitlines())}, the end")
    return f"{path} is not valid TOML: {reason}.", hint
