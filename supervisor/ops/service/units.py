"""The text of the units, with every path quoted as systemd.syntax(7) and systemd.service(5) ask."""

import os
import re
from collections.abc import Mapping
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

from ....protocol.errors import PerdureError
from ....protocol.paths import Home

_TIMER = """\
[Unit]
Description=Daily Perdure backup (%N)

[Timer]
OnCalendar=daily
RandomizedDelaySec=15min
# One that was missed while the host was off is made up for.
Persistent=true

[Install]
WantedBy=timers.target
"""
_CONTROL = re.compile("[\x00-\x1f\x7f]")


class Target(NamedTuple):
    """What a unit runs, and on which home."""

    program: Path
    root: Path  # PERDURE_HOME, which a profile lies inside
    profile: str | None
    search_path: str  # a service manager's own PATH lacks the user's tools
    user_home: Path


def label_of(home: Home, environ: Mapping[str, str]) -> str:
    """A name for a home's units and archives that no other home of this user has."""
    default = Home.find({"PERDURE_HOME": f"{environ.get('HOME', '~')}/.perdure"}).root
    if home.root == default:
        return "perdure"
    # A profile called "backup", or "work-backup", would take the name of another home's backup unit.
    if home.root.parent == default / "profiles" and not home.root.name.endswith("backup"):
        return f"perdure-{home.root.name}"
    readable = "-".join(re.findall("[A-Za-z0-9_]+", home.root.name))[:64] or "home"
    return f"perdure-{readable}.{blake2b(os.fsencode(home.root), digest_size=4).hexdigest()}"


def unit_folder(environ: Mapping[str, str]) -> Path:
    base = environ.get("XDG_CONFIG_HOME", "")
    return Path(base if os.path.isabs(base) else os.path.expanduser("~/.config"), "systemd", "user")


def stack_unit(target: Target) -> str:
    return _fill("perdure.service", target)


def backup_units(target: Target, folder: Path, keep: int) -> tuple[str, str]:
    """The service and its timer."""
    # Variables are expanded in a command's arguments, and in no other place that holds a path.
    argument = _quoted(f"{_escaped(str(folder), target)}/".replace("$", "$$"))
    return _fill("perdure-backup.service", target, folder=argument, keep=str(keep)), _TIMER


def _fill(template: str, target: Target, **more: str) -> str:
    if re.search("[\"'\\\\]", program := str(target.program)) or _CONTROL.search(program):
        message = f"systemd runs no program whose path holds a quote, backslash or control character: {program!r}."
        raise PerdureError("invalid_request", message, "Install Perdure in another folder.")
    command = _quoted(_escaped(program, target)) + (f" --profile {target.profile}" if target.profile else "")
    search_path = ":".join(_escaped(path, target) for path in target.search_path.split(":") if os.path.isabs(path))
    variables = f"PERDURE_HOME={_escaped(str(target.root), target)}", f"PATH={search_path or os.defpath}"
    text = Path(__file__).with_name(template).read_text()
    return text.format(command=command, environment=" ".join(map(_quoted, variables)), **more)


def _escaped(path: str, target: Target) -> str:
    """The user's home is written %h, so that a unit reads the same for everybody."""
    if re.search("[\ud800-\udfff]", path):
        raise PerdureError("invalid_request", f"systemd takes only UTF-8, and {path!r} is not.", "Rename that folder.")
    # What %h stands for is not escaped again, so it must not hold what would be taken for a variable.
    inside = path.startswith(f"{target.user_home}/") and "$" not in str(target.user_home)
    rest = path.removeprefix(str(target.user_home)) if inside else path
    rest = rest.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return ("%h" if inside else "") + _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", rest)


def _quoted(word: str) -> str:
    return word if re.fullmatch(r"[\w%/.:=@+-]+", word, re.ASCII) else f'"{word}"'
