"""`${VAR}` and `~` in the settings of a server.

A variable that is unset does not fail the reading: a shell without it must still be able to see, answer and stop a
stack that has it, and a stack must come back from a crash. The server is turned off instead, and carries the error for
whoever is about to need it.
"""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from ...errors import PerdureError, Problem
from .. import Filled, Server
from ..redact import conceal, conceal_arguments, is_secret
from ..schema import Given

UNSET = "unset_variable"

# The last form is opencode's.
_REFERENCE = re.compile(r"\$\$\{|\$\{([^{}]*)\}|\{(env:\w+)\}")
_VARIABLE = re.compile(r"(?:env:)?([A-Za-z_][A-Za-z0-9_]*)(?::-(.*))?", re.ASCII | re.DOTALL)
_TILDE = re.compile(r"^(-[\w-]+=)?~(?=/|$)")
_OF_AN_EDITOR = ("workspaceFolder", "workspaceRoot", "input:")


def read_server(settings: Iterable[Given], environ: Mapping[str, str]) -> Server:
    """Raises PerdureError for what no variable could put right."""
    values: dict[str, Any] = {}
    written: dict[str, Any] = {}
    taken: dict[str, str] = {}
    problems: list[Problem] = []
    for given in sorted(settings, key=lambda given: given.key.name not in ("cwd", "env")):
        key = given.key
        own = _own_variables(values, written) if key.name == "args" else ()
        if key.name == "command" and values.get("cwd"):
            given = given._replace(folder=given.folder / values["cwd"])
        if not _has_reference(given.value):
            values[key.name] = _with_home(key.name, given.parsed())
            continue
        is_text = key.type not in (float, int, bool)
        # A list is made out first, so that no variable can split it. A path is made absolute only once it is whole.
        unfilled = given.parsed() if is_text else given.value
        written[key.name] = given.value if key.type is str else unfilled
        try:
            value = _each_text(_with_home(key.name, written[key.name]), _Filler(given, environ, taken, own))
        except PerdureError as error:
            problems.append(error.problem)
            if is_text:
                values[key.name] = written[key.name]
        else:
            values[key.name] = given.parsed(value)
    server = Server(**values)
    problem = problems[0] if problems and not server.disabled else None
    filled = Filled(written, _secrets(server, taken), problem)
    return replace(server, disabled=server.disabled or bool(problems), filled=filled)


def _has_reference(value: Any) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
    return any(isinstance(item, str) and _REFERENCE.search(item) for item in items)


def _own_variables(values: dict[str, Any], written: dict[str, Any]) -> list[str]:
    """Those that `env` spells out. In `args`, they are for the server to fill in, as a shell or a bridge does."""
    return [name for name, value in written.get("env", values.get("env", {})).items() if not _has_reference(value)]


class _Filler:
    """Call it on each text of one setting. It adds the variables that it uses to `taken`."""

    def __init__(self, given: Given, environ: Mapping[str, str], taken: dict[str, str], own: Collection[str]) -> None:
        self._own = own
        self._given = given
        self._environ = environ
        self._taken = taken

    def __call__(self, text: str) -> str:
        return _REFERENCE.sub(self._value, text)

    def _value(self, reference: re.Match[str]) -> str:
        if reference[0] == "$${":
            return "${"
        inside = reference[1] or reference[2] or ""
        if inside == "userHome":
            return os.path.expanduser("~")
        shown = conceal(reference[0][:80])
        if inside.startswith(_OF_AN_EDITOR) and inside not in self._environ:
            hint = "Write the value itself, or ${VAR} for a variable of the environment."
            raise self._error(reference, f"has {shown}, which only an editor can fill in", hint)
        if not (variable := _VARIABLE.fullmatch(inside)) or variable[1] in self._own:
            return reference[0]  # a part of a password, or a shell's own, such as ${PWD##*/}
        name, default = variable[1], variable[2]
        if (value := self._environ.get(name, "")).strip():
            self._taken[name] = value.strip()
            return value
        if default is None:
            hint = f"Export {name} where Perdure is started. To do without the server, give it disabled = true."
            hint += " For a shell to fill it in, write $${." * (self._given.key.name == "args")
            state = "empty" if name in self._environ else "not set"
            raise self._error(reference, f"needs the variable {name}, which is {state}", hint, UNSET)
        return default

    def _error(self, reference: re.Match[str], fault: str, hint: str, kind: str = "invalid_settings") -> PerdureError:
        given = self._given
        source = given.line_of(reference.string) if given.line_of else given.source
        return PerdureError(kind, f"{'.'.join(given.path)} ({source}) {fault}.", hint)


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {name: change(item) for name, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(change, value))
    return change(value) if isinstance(value, str) else value


def _with_home(key: str, value: Any) -> Any:
    """No shell starts a server, so nothing else would make a folder of `~`."""
    if key not in ("args", "env"):
        return value
    return _each_text(value, lambda text: _TILDE.sub(lambda found: (found[1] or "") + os.path.expanduser("~"), text))


def _secrets(server: Server, taken: dict[str, str]) -> dict[str, str]:
    """By its name, its looks or where it landed. Masking all would hide folders and hosts that the model needs."""
    lines = [server.command, *server.args], [server.url]
    whole = " ".join(word for line in lines for word in line)
    concealed = " ".join(word for line in lines for word in conceal_arguments(line))
    credentials = " ".join(value for name, value in (server.env | server.headers).items() if is_secret(name, value))
    return {
        name: value
        for name, value in taken.items()
        if is_secret(name, value) or value in credentials or whole.count(value) > concealed.count(value)
    }
