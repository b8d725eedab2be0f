"""A routine's file, `routines/NAME.toml`: read as people write it, and written so that they can."""

import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from ..errors import PerdureError
from ..messages.loop import check_command
from ..paths import Home, check_name
from ..routines.routine import Routine, check_routine_name, invalid, is_routine_name
from ..routines.schedule import Schedule, fixed
from ..settings import toml_file
from ..settings.channels import check_addresses
from ..settings.config import MAX_KEY_BYTES, key_in
from ..settings.schema import keys, nearest
from ..text import decode_saved
from .disk import Disk, LocalDisk

SUFFIX = ".toml"
MAX_ROUTINES = 10_000

_KEYS = keys(Routine)
_STARTS = ("cron", "every", "at", "webhook")
_OF_WEBHOOKS = ("events", "secret_file", "parallel")
_OTHERS_CALL_IT = {"schedule": "cron", "interval": "every", "timezone": "tz", "zone": "tz", "cwd": "workspace"}
_OTHERS_CALL_IT |= {"channel": "notify", "deliver": "notify"}
_OTHERS_CALL_IT |= {"message": "prompt", "check": "until", "yes": "allow_all", "env": "environment"}
_HINTS = dict.fromkeys(("paused", "enabled", "disabled"), "Use `perdure routine pause` and `resume`.")
_HINTS["name"] = "A routine has the name of its file. Remove that line."
# What is offered in a comment, where the file leaves it out.
_EXAMPLES = {"events": ["issues.opened"], "session": "heartbeat", "until": "make test", "max_tokens": 1_000_000}
_EXAMPLES |= {"notify": ["phone"], "max_usd": 2.0, "day_usd": 10.0, "allow_all": True, "deny": ["run git push *"]}
_HEADING = "# The routine {name}. An edit holds from its next run on; `perdure routine show {name}` checks it.\n"

Source = Callable[[str], str]  # a key, with where it was written


def path_of(home: Home, name: str) -> Path:
    return home.routines / f"{check_routine_name(name)}{SUFFIX}"


def names(home: Home, disk: Disk | None = None) -> list[str]:
    files = (disk or LocalDisk()).names(home.routines)
    return [name for file in files if file.endswith(SUFFIX) and is_routine_name(name := file.removesuffix(SUFFIX))]


def misnamed(home: Home) -> list[str]:
    """Files that were surely meant as routines, and are not read."""
    read = {f"{name}{SUFFIX}" for name in names(home)}
    files = LocalDisk().names(home.routines)
    return sorted(file for file in files if re.fullmatch(r"(?i)[^.].*\.toml(\.txt)?", file) and file not in read)


def read(home: Home, name: str, disk: Disk | None = None) -> Routine | None:
    """None if there is no such file. Raises PerdureError if it cannot be used."""
    path = path_of(home, name)
    disk = disk or LocalDisk()
    try:
        data = _read_up_to(disk, path, toml_file.MAX_BYTES)
    except (FileNotFoundError, NotADirectoryError) as error:
        if path.name in disk.names(home.routines):
            raise invalid(f"{path} is a link to a file that is missing.", "Mend the link, or remove it.") from error
        return None
    except OSError as error:
        raise invalid(f"Could not read {path}: {error.strerror}.", "Make it a readable file.") from error
    text, table = toml_file.parse(path, data, "invalid_routine")

    def source(key: str) -> str:
        return f"{key} (line {toml_file.lines_of(text).get((key,), 1)})"

    try:
        if table.get("workspace") in (".", "./"):
            raise invalid(
                "The workspace would be Perdure's home, where a relative path starts.", "Give the whole path."
            )
        return _routine_of(table, home.root, source)
    except PerdureError as error:
        raise invalid(f"{path}: {error}", error.problem.hint) from error


def new(given: Mapping[str, Any], folder: Path, zone: str, now: float) -> Routine:
    """A routine that is being made, with its zone and its time fixed. Relative paths start at `folder`."""
    table = {key: value for key, value in given.items() if value is not None}
    for key in ("cron", "every", "at"):
        if table.get(key) == "":
            raise invalid(f"{key} is empty.", "Give it a value, or leave it out.")
    if not table.get("webhook"):
        table.setdefault("tz", zone)
    if isinstance(at := table.get("at"), str):
        table["at"] = fixed(at, str(table.get("tz", "")).strip(), now)
    routine = _routine_of(table, folder, str)
    schedule = Schedule.of(routine, zone)
    if schedule.at and schedule.at <= now:
        raise invalid(f"{schedule.in_words(schedule.at)} has passed, so the routine would never run.")
    return routine


def table_of(routine: Routine) -> dict[str, Any]:
    """The keys that are not at their defaults."""
    return {key: getattr(routine, key) for key in _KEYS if getattr(routine, key) != getattr(Routine(), key)}


def render(home: Home, name: str, routine: Routine) -> bytes:
    """A path inside the home is written from there, so that it still holds once the home has moved."""
    from tomli_w import dumps

    inside = f"{home.root}/"
    paths = {key: getattr(routine, key).removeprefix(inside) for key in _KEYS if _KEYS[key].is_path}
    table = table_of(replace(routine, **paths))
    parts = [_HEADING.format(name=name)]
    for key, known in _KEYS.items():
        if key in table:
            parts.append(f"# {known.meta.description}\n{dumps({key: table[key]}, multiline_strings=key == 'prompt')}")
        elif key in _EXAMPLES and (routine.webhook or key not in _OF_WEBHOOKS):
            parts.append(f"# {known.meta.description}\n# {key} = {msgspec.json.encode(_EXAMPLES[key]).decode()}\n")
    if len(data := "\n".join(parts).encode()) > toml_file.MAX_BYTES:
        hint = "Put the text in a file in the workspace, and name that file in the prompt."
        raise invalid(f"The routine's file would be over {toml_file.MAX_BYTES >> 20} MiB.", hint)
    return data


def generated_secret(home: Home, name: str) -> Path:
    return home.routines / f"{check_routine_name(name)}.secret"


def secret_path(home: Home, name: str, routine: Routine) -> Path:
    return Path(routine.secret_file) if routine.secret_file else generated_secret(home, name)


def secret(home: Home, name: str, routine: Routine, disk: Disk | None = None) -> str:
    """Read at each use, so that it can be replaced."""
    path = secret_path(home, name, routine)
    try:
        return key_in(decode_saved(_read_up_to(disk or LocalDisk(), path, MAX_KEY_BYTES)))
    except (OSError, ValueError) as error:
        why = error.strerror if isinstance(error, OSError) else error
        hint = "Put the secret there, on one line."
        if not routine.secret_file:
            hint += " Or remove that file or link, and a stack makes a new secret."
        raise invalid(f"The secret of routine {name!r} cannot be read from {path}: {why}.", hint) from error


def host_zone() -> str:
    """Its name, or "" if it has none. It blocks."""
    from tzlocal import get_localzone_name

    with suppress(KeyError, ValueError, OSError):
        if name := get_localzone_name():
            return name
    return "UTC" if time.tzname == ("UTC", "UTC") else ""


def _read_up_to(disk: Disk, path: Path, limit: int) -> bytes:
    """A larger file gives one byte too many, unread. A pipe has no size, and is not waited for."""
    size = disk.stamp(path).size
    return disk.read(path) if 0 < size <= limit else bytes(min(size, limit + 1))


def _routine_of(table: Mapping[str, Any], folder: Path, source: Source) -> Routine:
    routine = Routine(**{key: _value(key, value, folder, source) for key, value in table.items()})
    starts = [key for key in _STARTS if getattr(routine, key)]
    if not routine.prompt:
        raise invalid("The routine has no prompt.", "Say what each run is to do.")
    if len(starts) != 1:
        has = " and ".join(starts) if starts else "nothing that starts it"
        raise invalid(f"The routine has {has}.", "Give exactly one of cron, every, at and webhook.")
    if not routine.webhook and (stray := [key for key in _OF_WEBHOOKS if getattr(routine, key)]):
        raise invalid(f"{source(stray[0])} is only for a webhook.", "Remove it.")
    if not (routine.workspace or routine.session):
        raise invalid("The routine has no workspace.", 'Name its folder, as in workspace = "~/project".')
    if misplaced := [name for name in routine.environment if name in _KEYS]:
        raise invalid(f"{misplaced[0]} stands under [environment].", "Move it above that line.")
    if routine.session:
        check_name(routine.session)
    check_addresses(routine.notify)
    if routine.until:
        check_command(routine.until)
    for key in ("tz", starts[0]):
        try:
            Schedule.of(Routine(**{key: getattr(routine, key)}), "UTC")
        except PerdureError as error:
            raise invalid(f"{source(key)}: {error}", error.problem.hint) from error
    return routine


def _value(name: str, value: Any, folder: Path, source: Source) -> Any:
    if (key := _KEYS.get(name)) is None:
        raise invalid(f"{source(name[:80])} is not a key of a routine.", _hint_for(name, value))
    try:
        parsed = key.parse(value.isoformat() if isinstance(value, date) else value, folder)
        msgspec.json.encode(parsed)  # refuses text that is not Unicode
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        message = f"{source(name)} must be {key.expected()}, and {toml_file.shown(value)} is not."
        raise invalid(message, "Correct it, or remove it.") from error
    if "each" in key.traits:
        _check_rules(name, parsed, source)
    return tuple(filter(None, re.split(r"[,\s]+", ",".join(parsed)))) if name == "events" else parsed


def _check_rules(name: str, rules: tuple[str, ...], source: Source) -> None:
    from ..rules import patterns

    for rule in rules:
        try:
            patterns.check(rule)
        except ValueError as error:
            message = f"{source(name)} has {rule[:200]!r}, which {error}."
            raise invalid(message, 'Write it like "run git push *".') from None


def _hint_for(name: str, value: Any) -> str:
    name = name.lower().replace("-", "_")
    if isinstance(value, dict) and name not in ("env", "environment"):
        return "Remove that [heading]. The keys stand at the top of the file."
    return _HINTS.get(name) or f"Did you mean {_OTHERS_CALL_IT.get(name) or nearest(name, _KEYS)}?"
