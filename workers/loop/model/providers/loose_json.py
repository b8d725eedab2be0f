"""JSON as servers really send it. Any field may be missing or of any type, and none of that may raise."""

import json
import math
from typing import Any

import msgspec

from .....protocol.text import well_formed

Json = dict[str, Any]

MAX_COUNT = 10**9  # no request has this many tokens, and sums of such counts still fit 64 bits
MAX_DEPTH = 64

dumps = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode


def loads(data: bytes | str) -> Any:
    """Raises ValueError only. Strings may hold lone surrogates, since the other half can be in the next piece."""
    try:
        return _decode(data)
    except (ValueError, RecursionError):
        text = data if isinstance(data, str) else data.decode(errors="replace")
    try:
        return json.loads(text, strict=False, parse_int=lambda digits: int(digits) if len(digits) < 20 else None)
    except RecursionError as error:
        raise ValueError("nested too deeply") from error


def storable(value: Any, depth: int = MAX_DEPTH) -> Any:
    """`value` with null in place of what JSON or msgpack cannot hold."""
    match value:
        case str():
            return well_formed(value)
        case int():
            return value if -(2**63) <= value < 2**64 else None
        case float():
            return value if math.isfinite(value) else None
        case list() if depth:
            return [storable(item, depth - 1) for item in value]
        case dict() if depth:
            return {well_formed(key): storable(item, depth - 1) for key, item in value.items()}
    return None


def mapping(value: Any) -> Json:
    return value if type(value) is dict else {}


def mappings(value: Any) -> list[Json]:
    """The objects in a list. A lone object counts as a list of one."""
    return [item for item in (value if type(value) is list else [value]) if type(item) is dict]


def string(value: Any) -> str:
    return value if type(value) is str else ""


def count(value: Any) -> int | None:
    """A number of tokens, or None for anything that cannot be one."""
    if type(value) is str and value.isdecimal() and len(value) < 10:
        return int(value)
    return int(value) if type(value) in (int, float) and 0 <= value <= MAX_COUNT else None
