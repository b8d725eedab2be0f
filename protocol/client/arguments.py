"""Checks of the arguments that a program gives the client."""

from collections.abc import Mapping, Sequence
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
    return msgspec.convert(msgspec.to_builtins(given), dict[str, Server])
