"""Checks of the arguments that a program gives the client."""

from collections.abc import Mapping
from types import UnionType


def check_types(kind: type | UnionType, **values: object) -> None:
    for name, value in values.items():
        if not isinstance(value, kind):
            raise TypeError(f"{name} must be {getattr(kind, '__name__', kind)}, not {type(value).__name__}")


def refuse_unknown(options: Mapping[str, object], known: type) -> None:
    """Python checks the names of keyword arguments, except of those that a TypedDict declares."""
    if unknown := options.keys() - known.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}; there are {', '.join(known.__annotations__)}")
