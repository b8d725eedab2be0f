"""Settings from config.toml and the environment, with an error that names the place for each mistake."""

import os
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from ..errors import PerdureError
from ..paths import Home
from ..text import decode_saved
from . import Channel, Server, Settings, toml_file
from .channels import check_channel
from .endpoints import FAMILY_VARIABLES, choose_endpoints
from .environment import OF_A_TERMINAL, OF_THE_STACK
from .overrides import body_faults, header_faults
from .redact import conceal, key_line, secrets_in, url_secrets
from .schema import Given, Key, flatten, keys, nearest, sections, variable
from .traces import trace_faults

MAX_CONFIG_BYTES = toml_file.MAX_BYTES
MAX_KEY_BYTES = 16 * 1024
MISSPELT = 0.9  # how like a setting's variable another must be to count as a slip, since PERDURE_ has other uses

_NOT_SETTINGS = ("PERDURE_HOME", "PERDURE_MCP_SERVER")  # the second marks an MCP server, which may run `perdure`
_BODY_FIELDS = ("temperature", "top_p", "top_k", "seed", "service_tier")  # other programs have these as settings


def load(home: Home, environ: Mapping[str, str]) -> Settings:
    return explain(home, environ)[0]


def explain(home: Home, environ: Mapping[str, str]) -> tuple[Settings, dict[str, str]]:
    """The settings, and for each dotted name that is not at its default, where its value came from."""
    tree: dict[str, Any] = {}
    sources: dict[str, str] = {}
    written = list(_from_file(home))
    for given in (*written, *_from_environment(environ, [given.path for given in written])):
        table = tree
        for part in given.path[:-1]:
            table = table.setdefault(part, {})
        table[given.path[-1]] = given if given.path[0] == "mcp" else _parse(given)
        sources[".".join(given.path)] = given.source
    if "mcp" in tree:
        from .mcp.variables import read_server

        tree["mcp"] = {name: read_server(table.values(), environ) for name, table in tree["mcp"].items()}
    choose_endpoints(tree, sources, environ)
    settings = msgspec.convert(tree, Settings)
    _check_references(settings, sources, home)
    _check_overrides(settings, sources)
    _check_secrets(settings, home)
    for key, fault, hint in trace_faults(settings.traces):
        raise _invalid(f"traces.{key} ({sources[f'traces.{key}']}) {fault}.", hint)
    for name, channel in settings.channels.items():
        check_channel(name, channel, f"[channels.{name[:80]}] in {home.config}")
    return settings, sources


def variables(environ: Mapping[str, str]) -> dict[str, tuple[str, bool]]:
    """The variables that are settings, each with a value that means the same in any folder, and if it is secret."""
    found = {name: (environ[name], name.endswith(("_KEY", "_TOKEN"))) for name in FAMILY_VARIABLES if name in environ}
    for given in _from_environment(environ):
        value = given.value if given.path[0] == "mcp" and "${" in given.value else _parse(given)
        found[given.source] = value if isinstance(value, str) else msgspec.json.encode(value).decode(), given.key.secret
    return found


def require_variables(settings: Settings, running: Mapping[str, str] | None = None) -> None:
    """Raises for an MCP server that lacks a variable, unless the stack with the `running` fingerprint has it."""
    for name, server in settings.mcp.items():
        if server.filled.problem and (running is None or running.get(f"mcp.{name}.disabled") == _digest(True)):
            raise PerdureError.of(server.filled.problem)


def secrets(settings: Settings, home: Home) -> list[str]:
    """Also those in files, the home's generated token, and credentials in `machine.env`. It never fails."""
    paths = [Path(model.api_key_file) for model in (settings.model, *settings.models.values()) if model.api_key_file]
    paths += [Path(channel.token_file) for channel in settings.channels.values() if channel.token_file]
    kept = map(_kept_in, [*paths, home.root / "http.token"])
    passed = [secret for name in settings.machine.env for secret in secrets_in(name, os.environ.get(name, ""))]
    return [*written_secrets(settings), *filter(None, [*kept, *passed]), *secrets_in_files(settings)]


def secrets_in_files(settings: Settings) -> list[str]:
    """Those of `[secrets]`, as their files have them now."""
    return list(filter(None, (_kept_in(Path(secret.file)) for secret in settings.secrets.values() if secret.file)))


def written_secrets(settings: Settings) -> list[str]:
    found = [channel.url for channel in settings.channels.values() if channel.url and not channel.hears]
    for _, key, value in flatten(settings):
        if key.secret and isinstance(value, dict):
            found += [secret for name, item in value.items() for secret in secrets_in(name, item)]
        elif key.secret and value:
            found.append(value)
        elif key.name.endswith("url"):
            found += url_secrets(value)
    found += [secret for server in settings.mcp.values() for secret in server.filled.secrets.values()]
    return [secret for secret in found if not secret.startswith("${")]  # which only names a variable that is unset


def fingerprint(settings: Settings) -> dict[str, str]:
    """Enough to tell which settings differ, without giving a secret away."""
    return {name: _digest(value) for name, _, value in flatten(settings)}


def _digest(value: object) -> str:
    return f"{zlib.crc32(repr(value).encode()):08x}"


def differences(settings: Settings, other: Mapping[str, str]) -> list[str]:
    """The names at which these settings differ from those with the `other` fingerprint."""
    own = fingerprint(settings)
    if own.keys() - other.keys():  # a supervisor of an earlier release, whose workers have the newer ones' defaults
        other = {**fingerprint(Settings(mcp=dict.fromkeys(settings.mcp, Server()))), **other}
    unknown = tuple(f"mcp.{name}." for name, server in settings.mcp.items() if server.filled.problem)
    return [name for name in {**own, **other} if own.get(name) != other.get(name) and not name.startswith(unknown)]


def key_in(text: str) -> str:
    """In a file or a command's output. Raises ValueError, which never quotes it."""
    if len(text) > MAX_KEY_BYTES:
        raise ValueError(f"it gives over {MAX_KEY_BYTES // 1024} KiB")
    return checked_key(key_line(text))


def key_in_file(path: str) -> str:
    """Raises OSError or ValueError. A pipe is not waited for."""
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        return key_in(decode_saved(file.read(MAX_KEY_BYTES + 1) or b""))


def token_of(channel: Channel) -> str:
    """Or its Apprise URL. An error does not name the file, since that may be the token in the wrong place."""
    try:
        return key_in_file(channel.token_file) if channel.token_file else checked_key(channel.token or channel.url)
    except (OSError, ValueError) as error:
        why = error.strerror if isinstance(error, OSError) else error
        if channel.token_file:
            raise _invalid(f"token_file cannot be used: {why}.", "Name a file with the token on one line.") from error
        raise _invalid(f"The token cannot be used: {why}.", "Copy it again.") from error


def checked_key(key: str) -> str:
    if not key:
        raise ValueError("it is empty")
    if not (key.isascii() and key.isprintable()):
        raise ValueError("it holds characters that no key has")
    return key


def _kept_in(path: Path) -> str:
    with suppress(OSError):
        if os.path.isfile(path):  # reading a pipe would wait, and take the key from its real reader
            with open(path, "rb") as file:
                return key_line(decode_saved(file.read(MAX_KEY_BYTES)))
    return ""


def _from_file(home: Home) -> Iterator[Given]:
    text, tables = read(home.config)
    known = {name: (keys(kind), named) for name, kind, named in sections()}
    lines = toml_file.lines_of(text)

    def source_of(place: tuple[str, ...]) -> str:
        line = next((lines[place[:end]] for end in range(len(place), 0, -1) if place[:end] in lines), 1)
        return f"{home.config}, line {line}"

    def line_of(source: str, item: str) -> str:
        first = int(source.rpartition(" ")[2])
        rest = enumerate(text.split("\n")[first - 1 :], first)
        spellings = f"'{item}'", msgspec.json.encode(item).decode()
        line = next((number for number, line in rest if any(one in line for one in spellings)), first)
        return f"{home.config}, line {line}"

    def walk(table: dict[str, Any], path: tuple[str, ...]) -> Iterator[Given]:
        for name, value in table.items():
            here = (*path, name)
            source = source_of(here)
            fields, named = known.get(here[0], ({}, False))
            if fields and len(here) < 2 + named and isinstance(value, dict):
                yield from walk(value, here)
            elif len(here) == 2 + named and name in fields:
                yield Given(here, fields[name], value, source, home.root, partial(line_of, source))
            elif value == {} and not path:
                raise _unknown(f"[{name}]", source, f"[{nearest(name, known)}]")
            else:
                dotted = ".".join(here if not isinstance(value, dict) else (*here, *list(value)[:1]))
                raise _unknown(dotted, source, _suggestion(dotted))

    if "mcp" in tables or tables.keys() - known.keys():
        from .mcp import forms

        for place, table in forms.servers_in(tables, source_of).values():
            for given in forms.translate(place, table, source_of, home.root):
                yield given._replace(line_of=partial(line_of, given.source))
        tables = {name: table for name, table in tables.items() if forms.plain(name) not in forms.HEADINGS}
    yield from walk(tables, ())


def _from_environment(environ: Mapping[str, str], written: Iterable[tuple[str, ...]] = ()) -> Iterator[Given]:
    """A variable cannot spell `[mcp.My-Server]`, so it means a table that was `written` wherever it can."""
    tables = {variable(".".join(path[:-1])): path[:-1] for path in written}
    for name in sorted(name for name in environ if name.startswith("PERDURE_") and environ[name].strip()):
        if found := _setting_of(name):
            table, key = found
            table = tables.get(variable(".".join(table)), table)
            yield Given((*table, key.name), key, environ[name], name, Path())


def _setting_of(name: str) -> tuple[tuple[str, ...], Key] | None:
    """The table and the key that a variable sets. None for one that has nothing to do with the settings."""
    if name in _NOT_SETTINGS:
        return None
    in_section = False
    for section, kind, named in sections():
        if name.startswith(prefix := f"{variable(section)}_"):
            in_section = True
            rest = name.removeprefix(prefix).lower()
            for key in sorted(keys(kind).values(), key=lambda key: -len(key.name)):
                label = rest.removesuffix(f"_{key.name}")
                if label != rest if named else rest == key.name:
                    label = label.upper() if section == "secrets" else label  # which is a variable's name
                    return (section, label) if named else (section,), key
    from difflib import get_close_matches

    known = [variable(dotted) for dotted in _dotted_names()]
    if meant := get_close_matches(name, known, n=1, cutoff=0 if in_section else MISSPELT):
        raise _unknown(name, "the environment", meant[0])
    return None


def read(path: Path) -> tuple[str, dict[str, Any]]:
    """The file's text and its tables."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        if path.is_symlink():
            raise _invalid(f"{path} is a link to a file that is missing.", "Mend the link, or remove it.") from None
        return "", {}
    except OSError as error:
        raise _invalid(f"Could not read {path}: {error.strerror}.", "Make it a readable file.") from error
    return toml_file.parse(path, data, "invalid_settings")


def _parse(given: Given) -> Any:
    value = given.parsed()
    if "each" in given.key.traits:
        _check_items(given, value)
    return value


def _check_items(given: Given, items: Iterable[str]) -> None:
    from ..rules import hosts, patterns

    is_rule = given.key.traits["each"] == "rule"
    for item in items:
        try:
            patterns.check(item) if is_rule else hosts.Host.parse(item)
        except ValueError as error:
            source = given.line_of(item) if given.line_of else given.source
            message = f"{'.'.join(given.path)} ({source}) has {conceal(item)[:200]!r}, which {error}."
            examples = '"run git push *" or "write_file *.env"' if is_rule else '"example.com" or "*.example.com:443"'
            raise _invalid(message, f"Write it like {examples}.") from None


def _check_secrets(settings: Settings, home: Home) -> None:
    for name, secret in settings.secrets.items():
        table = f"[secrets.{name[:80]}] in {home.config}"
        if not re.fullmatch(r"(?!PERDURE_)[A-Za-z_][A-Za-z0-9_]{0,99}", name) or name in OF_A_TERMINAL | OF_THE_STACK:
            hint = "Commands get it as a variable, so use letters, digits and _, as in [secrets.GITHUB_TOKEN]."
            raise _invalid(f"{table} has a name that its variable cannot have.", hint)
        if name in settings.machine.env:
            raise _invalid(f"{table} is in machine.env too, which would show commands its value.", "Remove it there.")
        if sum(map(bool, (secret.file, secret.command, secret.value))) != 1:
            raise _invalid(f"{table} needs file, command or value.", "Set exactly one of them.")
        if not secret.hosts or any(host.partition(":")[0] == "*" for host in secret.hosts):
            hint = 'Name them, as in hosts = ["example.com"].'
            raise _invalid(f"{table} does not say which hosts may be sent it.", hint)


def _check_references(settings: Settings, sources: dict[str, str], home: Home) -> None:
    for name, key, value in flatten(settings):
        if key.name == "fallback" and (missing := [choice for choice in value if choice not in settings.models]):
            message = f"{name} ({sources[name]}) names {missing[0]!r}, and there is no [models.{missing[0]}]."
            raise _invalid(message, f"Add that table to {home.config}, or remove the name.")
    for name, server in settings.mcp.items():
        if bool(server.command) == bool(server.url):
            raise _invalid(f"[mcp.{name}] in {home.config} needs either command or url.", "Set exactly one of them.")


def _check_overrides(settings: Settings, sources: dict[str, str]) -> None:
    tables = {"model": settings.model} | {f"models.{name}": model for name, model in settings.models.items()}
    for where, model in tables.items():
        for key, faults in (("headers", header_faults(model.headers)), ("body", body_faults(model.body))):
            for fault, hint in faults:
                raise _invalid(f"{where}.{key} ({sources[f'{where}.{key}']}) {fault}.", hint)


def _dotted_names() -> list[str]:
    tables = {f"{name}.NAME" if named else name: kind for name, kind, named in sections()}
    return [f"{table}.{key}" for table, kind in tables.items() for key in keys(kind)]


def _suggestion(dotted: str) -> str:
    """A real key in the wrong section is likelier than a slip of the finger in the right one."""
    dotted = dotted.lower().replace("-", "_")
    known = _dotted_names()
    if (field := dotted.rpartition(".")[2]) in _BODY_FIELDS:
        return f"model.body.{field}"
    return nearest(dotted, [name for name in known if name.split(".")[-1] == dotted.split(".")[-1]] or known)


def _unknown(name: str, source: str, meant: str) -> PerdureError:
    return _invalid(f"{name[:200]} ({source}) is not a setting.", f"Did you mean {meant}?")


def _invalid(message: str, hint: str) -> PerdureError:
    return PerdureError("invalid_settings", message, hint)
