"""The settings as a flat list of dotted keys, and how a value that a person wrote becomes one of them."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, get_origin

import msgspec

from ..errors import PerdureError
from . import Section, Settings, toml_file

_TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


class Key(NamedTuple):
    name: str  # within its section
    type: Any
    meta: msgspec.Meta

    @property
    def traits(self) -> dict[str, Any]:
        return self.meta.extra or {}

    @property
    def secret(self) -> bool:
        return "secret" in self.traits

    @property
    def is_path(self) -> bool:
        return "path" in self.traits

    def parse(self, value: Any, folder: Path) -> Any:
        """Accept text for any type, as the environment has no other. Relative paths start at `folder`.

        Raises ValueError.
        """
        if isinstance(value, str):
            value = self._from_text(value.strip())
        if self.type is str and type(value) is int:
            value = str(value)
        elif isinstance(value, list):
            value = [str(item) if type(item) in (int, float) else item for item in value]
        elif self.type == dict[str, str] and isinstance(value, dict):
            value = {name: item if isinstance(item, str) else json.dumps(item) for name, item in value.items()}
        value = msgspec.convert(value, self.type, strict=False)
        if type(value) in (int, float) and not self._in_range(value):
            raise ValueError("out of range")
        if any("\0" in text for text in _texts(value)):
            raise ValueError("no path, argument or variable can hold a NUL")
        if not self.is_path:
            return value
        if isinstance(value, tuple):
            return tuple(_absolute(item, folder) for item in value)
        return _absolute(value, folder) if value and (self.name != "command" or "/" in value) else value

    def expected(self) -> str:
        kind = get_args(self.type)[0] if type(None) in get_args(self.type) else self.type
        if get_origin(kind) is Literal:
            return f"one of {', '.join(get_args(kind))}"
        if self.type == dict[str, Any]:
            return "a table"
        most = self.traits.get("most")
        least = f"from 0 to {most}" if most else "from 0 up"
        if "above" in self.traits:
            least = "above 0"
        names = {bool: "true or false", int: f"a whole number {least}", str: "text"}
        names |= {tuple: "a list of texts", dict: "a table of texts"}
        return names.get(get_origin(kind) or kind, f"a number {least}")

    def _from_text(self, text: str) -> Any:
        container = get_origin(self.type)
        if container is dict or (container is tuple and text.startswith("[")):
            return json.loads(text)
        if self.name == "args":
            import shlex

            return shlex.split(text)
        if container is tuple:
            return [item.strip() for item in text.replace(":" if self.is_path else ",", ",").split(",") if item.strip()]
        if self.type is bool:
            return _TRUTH.get(text.lower(), text)
        if self.type is str:
            return text
        return text.lower() if container is Literal else text.replace("_", "")

    def _in_range(self, value: float) -> bool:
        return 0 <= value <= self.traits.get("most", 10**15) and (value > 0 or "above" not in self.traits)


class Given(NamedTuple):
    """A value as a person wrote it, and where."""

    path: tuple[str, ...]
    key: Key
    value: Any
    source: str
    folder: Path  # at which a relative path starts
    line_of: Callable[[str], str] | None = None  # the source of one item of its list

    def parsed(self, filled: Any = None) -> Any:
        """Its value, or else `filled`, which has the variables in it. An error shows only what was written."""
        try:
            value = self.key.parse(self.value if filled is None else filled, self.folder)
            msgspec.json.encode(value)  # refuses text that is not Unicode
        except OSError as error:
            message = f"{self.source} is a relative path, and the current folder no longer exists."
            raise PerdureError("invalid_settings", message, "Change to another folder.") from error
        except (ValueError, TypeError, RecursionError) as error:
            shown = "its value" if self.key.secret or self.key.name == "url" else toml_file.shown(self.value)
            message = f"{'.'.join(self.path)} ({self.source}) must be {self.key.expected()}, and {shown} is not."
            raise PerdureError("invalid_settings", message, "Correct it, or remove it for the default.") from error
        return value


def sections() -> Iterator[tuple[str, type[Section], bool]]:
    """Each section's name and type, and whether it holds named tables of that type, as `[mcp.NAME]` does."""
    for name, kind in Settings.__annotations__.items():
        yield (name, get_args(kind)[1], True) if get_args(kind) else (name, kind, False)


def keys(section: type[Section]) -> dict[str, Key]:
    fields = section.__annotations__.items()
    return {name: Key(name, *get_args(kind)) for name, kind in fields if hasattr(kind, "__metadata__")}


def flatten(settings: Settings) -> Iterator[tuple[str, Key, Any]]:
    """Every setting: its dotted name, its key and its value."""
    for name, kind, named in sections():
        value = getattr(settings, name)
        tables = {f"{name}.{label}": table for label, table in value.items()} if named else {name: value}
        for prefix, table in tables.items():
            yield from ((f"{prefix}.{key.name}", key, getattr(table, key.name)) for key in keys(kind).values())


def variable(dotted: str) -> str:
    return f"PERDURE_{re.sub('[^A-Z0-9]', '_', dotted.upper())}"


def nearest(word: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    known = list(known)
    begun = [name for name in known if name.startswith(word.lower())]
    return get_close_matches(word.lower(), begun or known, n=1, cutoff=0)[0]


def _absolute(path: str, folder: Path) -> str:
    return os.path.abspath(folder / os.path.expanduser(re.sub(r"^\$(HOME|\{HOME\})(?=/|$)", "~", path)))


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict):
        return [*value, *(item for item in value.values() if isinstance(item, str))]
    if isinstance(value, tuple):
        return list(value)
    return [value] if isinstance(value, str) else []
