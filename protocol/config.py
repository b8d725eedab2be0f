"""Settings from config.toml and the environment, with an error that names the place for each mistake."""

import re
from collections.abc import Iterator, Mapping
from hashlib import blake2b
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from .endpoints import FAMILY_VARIABLES, choose_endpoints
from .errors import PerdureError
from .paths import Home
from .schema import Key, flatten, keys, nearest, sections, variable
from .settings import Settings
from .text import decode_saved

MAX_CONFIG_BYTES = 1024 * 1024
_SECRET_NAME = re.compile("key|token|secret|pass|auth|credential|cookie", re.IGNORECASE)


class _Given(NamedTuple):
    path: tuple[str, ...]
    key: Key
    value: Any
    source: str


def load(home: Home, environ: Mapping[str, str]) -> Settings:
    return explain(home, environ)[0]


def explain(home: Home, environ: Mapping[str, str]) -> tuple[Settings, dict[str, str]]:
    """The settings, and for each dotted name that is not at its default, where its value came from."""
    tree: dict[str, Any] = {}
    sources: dict[str, str] = {}
    for given in (*_from_file(home), *_from_environment(environ)):
        table = tree
        for part in given.path[:-1]:
            table = table.setdefault(part, {})
        table[given.path[-1]] = given.value
        sources[".".join(given.path)] = given.source
    choose_endpoints(tree, sources, environ)
    settings = msgspec.convert(tree, Settings)
    _check_references(settings, sources, home)
    return settings, sources


def variables(environ: Mapping[str, str]) -> dict[str, tuple[str, bool]]:
    """The variables that are settings, each with a value that means the same in any folder, and if it is secret."""
    found = {name: (environ[name], name.endswith("_KEY")) for name in FAMILY_VARIABLES if name in environ}
    for given in _from_environment(environ):
        text = given.value if isinstance(given.value, str) else msgspec.json.encode(given.value).decode()
        found[given.source] = text, given.key.secret
    return found


def secrets(settings: Settings) -> list[str]:
    found: list[str] = []
    for _, key, value in flatten(settings):
        if key.secret and isinstance(value, dict):
            found += [item.removeprefix("Bearer ") for name, item in value.items() if _SECRET_NAME.search(name)]
        elif key.secret and value:
            found.append(value)
    return found


def fingerprint(settings: Settings) -> dict[str, str]:
    """Enough to tell which settings differ, without giving a secret away."""
    return {name: blake2b(repr(value).encode(), digest_size=6).hexdigest() for name, _, value in flatten(settings)}


def _from_file(home: Home) -> Iterator[_Given]:
    text, tables = _read(home.config)
    known = {name: (keys(kind), named) for name, kind, named in sections()}

    def walk(table: dict[str, Any], path: tuple[str, ...]) -> Iterator[_Given]:
        for name, value in table.items():
            here = (*path, name)
            source = f"{home.config}, line {_line_of(text, here)}"
            fields, named = known.get(here[0], ({}, False))
            if fields and len(here) < 2 + named and isinstance(value, dict):
                yield from walk(value, here)
            elif len(here) == 2 + named and name in fields:
                yield _parse(_Given(here, fields[name], value, source), home.root)
            else:
                dotted = ".".join(here if not isinstance(value, dict) else (*here, *list(value)[:1]))
                raise _unknown(dotted, source, _dotted_names())

    return walk(tables, ())


def _from_environment(environ: Mapping[str, str]) -> Iterator[_Given]:
    for section, kind, named in sections():
        prefix = f"{variable(section)}_"
        for name in sorted(name for name in environ if name.startswith(prefix) and environ[name].strip()):
            rest = name.removeprefix(prefix).lower()
            for key in sorted(keys(kind).values(), key=lambda key: -len(key.name)):
                label = rest.removesuffix(f"_{key.name}")
                if label != rest if named else rest == key.name:
                    path = (section, label, key.name) if named else (section, key.name)
                    yield _parse(_Given(path, key, environ[name], name), Path.cwd() if key.is_path else Path())
                    break
            else:
                raise _unknown(name, "the environment", [variable(dotted) for dotted in _dotted_names()])


def _read(path: Path) -> tuple[str, dict[str, Any]]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        return "", {}
    except OSError as error:
        raise _invalid(f"Could not read {path}: {error.strerror}.", "Make it a readable file.") from error
    if len(data) > MAX_CONFIG_BYTES:
        raise _invalid(f"{path} is over {MAX_CONFIG_BYTES >> 20} MiB.", "Is it the right file?")
    import tomllib

    text = decode_saved(data)
    try:
        return text, tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = 'Correct that line. Text needs straight quotes, as in name = "value"; true and false are lower case.'
        raise _invalid(f"{path} is not valid TOML: {error}.", hint) from error


def _parse(given: _Given, folder: Path) -> _Given:
    try:
        value = given.key.parse(given.value, folder)
        msgspec.json.encode(value)  # refuses text that is not Unicode
    except (ValueError, TypeError) as error:
        shown = "its value" if given.key.secret else repr(given.value)[:80]
        message = f"{'.'.join(given.path)} ({given.source}) must be {given.key.expected()}, and {shown} is not."
        raise _invalid(message, "Correct it, or remove it for the default.") from error
    return given._replace(value=value)


def _check_references(settings: Settings, sources: dict[str, str], home: Home) -> None:
    for name, key, value in flatten(settings):
        if key.name == "fallback" and (missing := [choice for choice in value if choice not in settings.models]):
            message = f"{name} ({sources[name]}) names {missing[0]!r}, and there is no [models.{missing[0]}]."
            raise _invalid(message, f"Add that table to {home.config}, or remove the name.")
    for name, server in settings.mcp.items():
        if bool(server.command) == bool(server.url):
            raise _invalid(f"[mcp.{name}] in {home.config} needs either command or url.", "Set exactly one of them.")


def _line_of(text: str, path: tuple[str, ...]) -> int:
    """tomllib keeps no positions, so look for each part of the name after the one before."""
    position = 0
    for part in path:
        if found := re.compile(rf"^[^#\n]*?(?<![\w-]){re.escape(part)}[\"']?\s*[=.\]]", re.M).search(text, position):
            position = found.start()
    return text.count("\n", 0, position) + 1


def _dotted_names() -> list[str]:
    return [f"{name}{'.NAME' * named}.{key}" for name, kind, named in sections() for key in keys(kind)]


def _unknown(name: str, source: str, known: list[str]) -> PerdureError:
    return _invalid(f"{name} ({source}) is not a setting.", f"Did you mean {nearest(name, known)}?")


def _invalid(message: str, hint: str) -> PerdureError:
    return PerdureError("invalid_settings", message, hint)
