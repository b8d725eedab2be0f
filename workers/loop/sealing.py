"""A record on its way into a log: the one place that every configured secret is taken out of it."""

from typing import Any, TypeVar

import msgspec

from ...protocol import lines
from ...protocol.records import AnyRecord
from ...protocol.secrets import mask

R = TypeVar("R", bound=AnyRecord)


def sealed(record: R, secrets: set[str]) -> tuple[R, bytes]:
    """The record without any secret, and its line."""
    line = lines.encode(record)
    if any(msgspec.json.encode(secret)[1:-1] in line for secret in secrets):
        record = msgspec.convert(_masked(msgspec.to_builtins(record), secrets), type(record))
        line = lines.encode(record)
    return record, line


def _masked(value: Any, secrets: set[str]) -> Any:
    if isinstance(value, dict):
        return {key: _masked(item, secrets) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_masked(item, secrets) for item in value]
    return mask(value, secrets) if isinstance(value, str) else value
