"""Checks of the arguments that a program gives the client."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from types import UnionType
from typing import Any

import msgspec

from ..errors import PerdureError
from ..session.records import Rules
from ..settings import Server


def check_types(kind: type | UnionType, **values: object) -> None:
    for name, value in values.items():
        if not isinstance(value, kind):
            raise TypeError(f"{name} must be {getattr(kind, '__name__', kind)}, not {type(value).__name__}")


def refuse_unknown(options: Mapping[str, object], known: type) -> None:
    """Python checks the names of keyword arguments, except of those that a TypedDict declares."""
    if unknown := options.keys() - known.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}; there are {', '.join(known.__annotations__)}")


def rules_of(given: Rules | Mapping[str, Sequence[str]]) -> Rules:
    try:
        return msgspec.convert(msgspec.to_builtins(given), Rules)
    except (msgspec.ValidationError, TypeError) as error:
        hint = 'Give lists under "deny", "ask" and "allow", such as {"deny": ["run git push *"]}.'
        raise PerdureError("invalid_request", f"The rules cannot be used: {error}.", hint) from None


def servers_of(given: Mapping[str, Server | Mapping[str, Any]], environ: Mapping[str, str]) -> dict[str, Server]:
    """A table is read as one in config.toml is, but its relative paths start at the current folder."""
    from ..settings.mcp import forms, variables

    servers = {}
    for name, table in given.items():
        check_types(str, **{"the name of a server": name})
        check_types(Server | Mapping, **{f"the server {name!r}": table})
        if not isinstance(table, Server):
            settings = forms.translate(("servers", name), dict(table), lambda place: "given to the client", Path())
            table = variables.read_server(settings, environ)
        if table.filled.problem:
            raise PerdureError.of(table.filled.problem)
        if bool(table.command) == bool(table.url):
            raise PerdureError("invalid_request", f"The server {name[:80]!r} needs either command or url.")
        servers[name] = table
    return servers
