"""A server as Claude Desktop and Code, Cursor, VS Code, Codex, Gemini CLI, Zed, opencode and Cline write it.

Each of their keys becomes one of Perdure's, is passed over since it changes nothing here, or is refused with what to
write in its place.
"""

import json
import os
import re
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ...errors import PerdureError
from .. import Server
from ..schema import Given, keys

Place = tuple[str, ...]  # the keys that lead to a value in a file
Table = dict[str, Any]
Servers = dict[str, tuple[Place, Table]]  # by name

KEYS = keys(Server)
HEADINGS = ("mcp", "mcp_servers", "context_servers", "servers")  # as `plain` spells them

_TRANSPORTS = ("stdio", "local", "http", "remote", "streamable_http", "streamablehttp")
_NESTED = ("command", "transport", "oauth", "auth")  # tables whose keys Perdure has directly under the server
_SHELL_OPERATORS = {"&&", "||", "|", ";", "&", "<", ">", ">>", "2>", "2>&1", "2>/dev/null"}
_RULE_PREFIX = re.compile(r"[A-Za-z](_?[A-Za-z0-9-]){0,23}")  # a name that surely begins its tools' names as it is


class _Refused(Exception):
    """The end of a sentence about the key, and a hint. NAME in that stands for the start of its tools' names."""


class _Stricter(_Refused):
    """Without this key a person is only asked more often."""


def plain(key: str) -> str:
    """`httpUrl`, `http-url` and `HTTP_URL` are all `http_url`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", key).lower()


def is_server(value: object) -> bool:
    """Whether a table is one server's, and does not hold servers by name."""
    if not isinstance(value, dict):
        return False
    return any(
        plain(key) in ("command", "url", "http_url", "server_url") and not isinstance(item, dict)
        for key, item in value.items()
    )


def servers_in(document: Table, source_of: Callable[[Place], str]) -> Servers:
    found: Servers = {}
    for heading, servers in document.items():
        for place, table in _tables(servers, (heading,), source_of) if plain(heading) in HEADINGS else ():
            if (name := place[-1]) in found:
                message = (
                    f"The MCP server {name[:80]!r} stands twice: {source_of(found[name][0])}, and {source_of(place)}."
                )
                raise PerdureError("invalid_settings", message, "Remove or rename one of the two.")
            found[name] = place, table
    return found


def _tables(servers: Any, place: Place, source_of: Callable[[Place], str]) -> Iterator[tuple[Place, Table]]:
    if not isinstance(servers, dict):
        raise _nameless(place, source_of(place))
    for name, table in servers.items():
        if not isinstance(table, dict):
            raise _nameless((*place, name), source_of((*place, name)))
        if name == "servers" and all(isinstance(item, dict) for item in table.values()):  # VS Code's and opencode's
            yield from (((*place, name, inner), item) for inner, item in table.items())
        else:
            yield (*place, name), table


def _nameless(place: Place, source: str) -> PerdureError:
    message = f"{'.'.join(place)[:200]} ({source}) is not the table of a server with a name."
    return PerdureError("invalid_settings", message, "Give each server a table of its own, as in [mcp.NAME].")


def translate(
    place: Place,
    table: Table,
    source_of: Callable[[Place], str],
    folder: Path,
    left_out: Callable[[str], None] | None = None,
) -> list[Given]:
    """Its settings under Perdure's keys, as yet unchecked. Relative paths start at `folder`.

    A key that only saves a person from being asked is refused too, unless `left_out` is there to be told of it.
    """
    name = place[-1]
    found: dict[str, Given] = {}
    for here, value in _entries(place, table):
        source = source_of(here)
        try:
            for key, own in _own_keys(here[-1], value, folder).items():
                if key in found:
                    own = _joined(key, found[key].value, own)
                found[key] = Given(("mcp", name, key), KEYS[key], own, source, folder)
        except _Refused as refusal:
            fault, hint = refusal.args
            if "NAME__" in hint and not _RULE_PREFIX.fullmatch(name):
                hint += " NAME is what the names of its tools begin with, which `perdure mcp test` shows."
            else:
                hint = hint.replace("NAME__", f"{name}__")
            message = f"{'.'.join(here)[:200]} ({source}) {fault}."
            if left_out is None or not isinstance(refusal, _Stricter):
                raise PerdureError("invalid_settings", message, hint) from None
            left_out(f"{message} It was left out. {hint}")
    return list(found.values())


def _entries(place: Place, table: Table) -> Iterator[tuple[Place, Any]]:
    """The command comes first, so that the arguments on its line come before the others."""
    for key, value in sorted(table.items(), key=lambda entry: plain(entry[0]) != "command"):
        if plain(key) in _NESTED and isinstance(value, dict):
            inside = {inner: item for inner, item in value.items() if inner != "enabled"}  # the login, not the server
            yield from _entries((*place, key), inside)
        elif value is not None:
            yield (*place, key), value


def _own_keys(key: str, value: Any, folder: Path) -> Table:
    if (key := plain(key)) in ("command", "path"):  # the second is in a table that Zed once had for the first
        return _command(value, folder)
    if key in KEYS:
        return {key: value}
    if key in _FORMS:
        return _FORMS[key](value)
    if isinstance(value, dict) and is_server(value):
        raise _Refused("is a server inside another", 'A name with a dot needs quotes, as in [mcp."example.com"].')
    from difflib import get_close_matches

    if meant := get_close_matches(key, KEYS, n=1):
        raise _Refused("is not a setting", f"Did you mean mcp.NAME.{meant[0]}?")
    raise _Refused("is not a setting", f"Take it out. A server has {', '.join(KEYS)}.")


def _joined(key: str, first: Any, second: Any) -> Any:
    if isinstance(first, dict) and isinstance(second, dict):
        return first | second
    if key == "args" and isinstance(first, list) and isinstance(second, list):
        return first + second
    if first != second:
        raise _Refused(f"contradicts another key that gives its {key}", "Remove one of the two.")
    return first


def _command(value: Any, folder: Path) -> Table:
    """A program, a list that begins with one, or a whole line as for a shell."""
    words = _words(value, folder) if isinstance(value, str) else value
    if not isinstance(words, list) or not words:
        return {"command": value}
    if re.match(r"\w+=", str(words[0])):
        raise _Refused("begins by setting a variable", 'Write that as env = { NAME = "value" }, or give it as --env.')
    return {"command": words[0], "args": words[1:]} if words[1:] else {"command": words[0]}


def _words(line: str, folder: Path) -> list[str]:
    def exists(path: str) -> bool:
        return os.path.exists(folder / os.path.expanduser(os.path.expandvars(path)))

    if len(line.split()) < 2 or exists(line.strip()):
        return [line]
    try:
        words = shlex.split(line)
    except ValueError:
        raise _Refused(
            "has a quote that is not closed", "Write the program as command, and the rest as args."
        ) from None
    if _SHELL_OPERATORS.intersection(words):
        raise _Refused("needs a shell, and none is used", 'Write command = "sh" and args = ["-c", "THE LINE"].')
    is_one_path = "/" in words[0] and line.lstrip().startswith(words[0]) and not words[1].startswith("-")
    return [line] if is_one_path and not exists(words[0]) else words


def _transport(value: Any) -> Table:
    """`command` or `url` tells which it is."""
    if plain(str(value)) in _TRANSPORTS:
        return {}
    hint = (
        "If the server also speaks streamable HTTP, often at /mcp in place of /sse, give that url and no type. "
        'Otherwise use a bridge, such as command = "npx -y mcp-remote URL".'
    )
    raise _Refused(f"is {str(value)[:40]!r}, and Perdure speaks only stdio and streamable HTTP", hint)


def _enabled(value: Any) -> Table:
    try:
        return {"disabled": not KEYS["disabled"].parse(value, Path())}
    except ValueError:
        raise _Refused("is neither true nor false", "To turn the server off, write disabled = true.") from None


def _number(value: Any) -> float:
    try:
        return float(KEYS["call_s"].parse(value, Path()))
    except ValueError:
        raise _Refused("is not a number above 0", "Write call_s or start_s, in seconds.") from None


def _timeout(value: Any) -> Table:
    """Cline and Zed count seconds. Claude Code, Gemini CLI and opencode count milliseconds."""
    if 1000 <= (number := _number(value)) <= 3600:
        raise _Refused(
            "may be in seconds or in milliseconds", f"Write call_s = {number:g} or call_s = {number / 1000:g}."
        )
    return {"call_s": number if number < 1000 else number / 1000}


def _texts(value: Any) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise _Refused("is not a list of names", 'Write it as ["a", "b"].')
    return value


def _headers_from_variables(value: Any) -> Table:
    if not isinstance(value, dict):
        raise _Refused("is not a table", 'Write headers = { NAME = "${VAR}" }.')
    return {"headers": {header: f"${{{name}}}" for header, name in value.items()}}


def _rules(tools: Any) -> str:
    names = _texts(tools)[:50] if isinstance(tools, list) else ["*"]
    return json.dumps([f"NAME__{name[:100]}" for name in names], ensure_ascii=False)


def _unasked(tools: Any) -> Table:
    if tools:
        raise _Stricter(
            "lets calls run unasked, which only a rule does",
            f"In its place, put allow = {_rules(tools)} under [tools].",
        )
    return {}


def _denied(tools: Any) -> Table:
    if tools:
        raise _Refused(
            "forbids tools, which only a rule does", f"In its place, put deny = {_rules(tools)} under [tools]."
        )
    return {}


def _only(tools: Any) -> Table:
    if tools != ["*"]:
        hint = 'In its place, name the others under [tools], as in deny = ["NAME__TOOL"], or put rules in ask or allow.'
        raise _Refused("chooses among its tools, which only rules do", hint)
    return {}


def _refused(fault: str, hint: str) -> Callable[[Any], Table]:
    def refuse_unless_off(value: Any) -> Table:
        if value:
            raise _Refused(fault, hint)
        return {}

    return refuse_unless_off


_ROWS: dict[str, Callable[[Any], Table]] = {
    "type transport transport_type": _transport,
    "http_url server_url": lambda url: {"url": url},
    "environment": lambda env: {"env": env},
    "env_vars": lambda names: {"env": {name: f"${{{name}}}" for name in _texts(names)}},
    "http_headers": lambda headers: {"headers": headers},
    "env_http_headers": _headers_from_variables,
    "bearer_token_env_var": lambda name: {"headers": {"Authorization": f"Bearer ${{{name}}}"}},
    "enabled": _enabled,
    "timeout": _timeout,
    "tool_timeout_sec": lambda seconds: {"call_s": seconds},
    "startup_timeout_sec": lambda seconds: {"start_s": seconds},
    "startup_timeout_ms": lambda milliseconds: {"start_s": _number(milliseconds) / 1000},
    "scope": lambda text: {"scopes": text.split() if isinstance(text, str) else text},
    "callback_port": lambda port: {"login_port": port},
    "redirect_uri": _refused("names where a login returns, and only the port is free", "Write that as login_port."),
    "auto_approve always_allow trust": _unasked,
    "disabled_tools exclude_tools": _denied,
    "enabled_tools include_tools tools": _only,
    "default_tools_approval_mode": _refused(
        "says when a person is asked, which only rules do", 'In its place, put "NAME__*" in ask or allow under [tools].'
    ),
    "sandbox_enabled": _refused(
        "asks for a sandbox, and a server runs on the host with your rights", "Take it out. A container can confine it."
    ),
    "env_file": _refused("names a file of variables, which is not read", 'Write each as env = { NAME = "${VAR}" }.'),
    "headers_helper http_headers_helper": _refused(
        "names a program for headers, which is not run", 'Write headers = { NAME = "${VAR}" }, or `perdure mcp login`.'
    ),
    "required": _refused("stops a turn if the server fails, and here it goes on with a notice", "Take it out."),
    "oauth name description version gallery source dev remote supports_parallel_tool_calls": lambda _: {},
}
_FORMS = {key: form for row, form in _ROWS.items() for key in row.split()}
