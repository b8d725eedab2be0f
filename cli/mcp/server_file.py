"""The servers in a block from a README, or in the settings file of another client."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ...protocol.errors import PerdureError
from ...protocol.settings import toml_file
from ...protocol.settings.mcp import forms
from ...protocol.text import decode_saved

MAX_BYTES = 8 * 1024 * 1024
MAX_LOOSE_CHARACTERS = 128 * 1024  # of JSON with comments, whose parser is slow

_FENCE = re.compile(r"^[ \t]*```.*$", re.MULTILINE)
_COMMENTS = re.compile(r"(?:\s+|//.*|/\*[\s\S]*?\*/)*+")
_TOML = re.compile(r"\[\s*[\w\"'\[]|#|[\w.-]+\s*=")
_INPUT = re.compile(r"\$\{input:([^{}]+)\}")
_BARE_VARIABLE = re.compile(r"^((?:Bearer )?\$)([A-Z_][A-Z0-9_]*)$")


def read(data: bytes, label: str, notes: list[str]) -> forms.Servers:
    """A lone server's table has the name "". What else the file holds is named in `notes`."""
    if len(data) > MAX_BYTES:
        raise _invalid(f"{label} is over {MAX_BYTES >> 20} MiB.", "Copy its servers into a file of their own.")
    document = _parse(_FENCE.sub("", decode_saved(data)), label)
    if not isinstance(document, dict):
        document = {}
    if forms.is_server(document):
        found: forms.Servers = {"": ((), document)}
    else:
        found = forms.servers_in(document, lambda _: label)
        found = found or {name: ((name,), table) for name, table in document.items() if forms.is_server(table)}
    if not found:
        hint = 'It should have a block such as {"mcpServers": {"NAME": {"command": "npx", "args": ["..."]}}}.'
        raise _invalid(f"{label} holds no MCP server.", hint)
    used = {"$schema", "inputs", *(place[0] for place, _ in found.values() if place)}
    if "" not in found and (unread := [key for key in document if key not in used]):
        listed = ", ".join(unread)[:200]
        notes.append(f"Only the servers of {label} were read, and not its {listed}. Rules for calls go under [tools].")
    try:
        return {name: (place, _with_variables(table)) for name, (place, table) in found.items()}
    except RecursionError:
        raise _invalid(f"{label} is nested too deeply.", "Is it the right file?") from None


def _parse(text: str, label: str) -> Any:
    start = _COMMENTS.sub("", text, count=1)
    if _TOML.match(start):
        return toml_file.parse(Path(label), text.encode(), "invalid_request")[1]
    if not start.startswith(("{", "[")):
        text = f"{{{text}\n}}"
    try:
        try:
            return json.loads(text, object_pairs_hook=_each_once)
        except json.JSONDecodeError:
            if len(text) > MAX_LOOSE_CHARACTERS:
                raise
            import json5

            return json5.loads(text.rstrip().removesuffix(","), object_pairs_hook=_each_once)
    except (ValueError, RecursionError) as error:
        reason = re.sub(r"^<string>:(\d+) ", r"line \1: ", str(error))
        hint = "Look there for a missing comma or brace, curly quotes, or a ... that stands for more."
        raise _invalid(f"{label} cannot be read as JSON: {reason}.", hint) from None


def _each_once(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table and table[key] != value:
            raise _invalid(f"The key {key[:80]!r} stands twice in one object.", "Remove or rename one of the two.")
        if value is not None:
            table[key] = value
    return table


def _with_variables(value: Any, key: str = "", inside: str = "") -> Any:
    """Gemini CLI's `$VAR`, and VS Code's question `${input:api-key}`, become `${VAR}` and `${API_KEY}`."""
    if isinstance(value, dict):
        return {name: _with_variables(item, name, key) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_variables(item) for item in value]
    if not isinstance(value, str):
        return value
    if inside in ("env", "headers"):
        value = _BARE_VARIABLE.sub(r"\1{\2}", value)
    return _INPUT.sub(lambda found: "${" + re.sub(r"\W", "_", forms.plain(found[1])).upper() + "}", value)


def _invalid(message: str, hint: str) -> PerdureError:
    return PerdureError("invalid_request", message, hint)
