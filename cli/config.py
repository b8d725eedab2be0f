"""`config`."""

import json
import os
from typing import Any

import click

from ..protocol.errors import PerdureError
from ..protocol.paths import Home
from ..protocol.settings import Settings
from ..protocol.settings.config import differences, explain, written_secrets
from ..protocol.settings.redact import HIDDEN, conceal, conceal_arguments
from ..protocol.settings.schema import Key, flatten
from ..protocol.text import one_line
from ..protocol.wire import control
from .common import emit_json, json_option, pass_home, say

_MAX_PADDED = 60  # a longer setting pushes its own source to the right, and no other's


@click.group()
def config() -> None:
    """Show the settings."""


@config.command()
@click.option("--changed", is_flag=True, help="Leave out what is at its default.")
@json_option
@pass_home
def show(home: Home, changed: bool, as_json: bool) -> None:
    """Show each setting with its value and where that came from. Secrets are masked.

    These are the settings of this shell. A running stack keeps the environment that started it, and each setting in
    which it differs is marked.
    """
    settings, sources = explain(home, os.environ)
    different = _stack_differences(home, settings)
    secrets = written_secrets(settings)
    written = {f"mcp.{name}.{key}": it for name, one in settings.mcp.items() for key, it in one.filled.written.items()}
    for problem in filter(None, (server.filled.problem for server in settings.mcp.values())):
        say(str(problem))
    shown = {
        name: {"value": _masked(key, written.get(name, value), secrets), "source": sources.get(name, "default")}
        for name, key, value in flatten(settings)
        if not changed or name in sources or name in (different or ())
    }
    if as_json:
        stack = None if different is None else {"differs": different}
        emit_json({"file": str(home.config), "settings": shown, "stack": stack})
        return
    say(f"{home.config}{'' if home.config.exists() else ' does not exist; `perdure init` writes it.'}", dim=True)
    lines = {name: one_line(f"{name} = {json.dumps(it['value'], ensure_ascii=False)}") for name, it in shown.items()}
    width = max((len(line) for line in lines.values() if len(line) <= _MAX_PADDED), default=0)
    for name, line in lines.items():
        source = one_line(shown[name]["source"].replace(str(home.config), home.config.name))
        mark = click.style("; the running stack differs", fg="yellow") if name in (different or ()) else ""
        click.echo(click.style(f"{line:{width}}  # {source}", dim=name not in sources or None) + mark)
    if different:
        say(f"The running stack keeps its own {', '.join(different)}. `perdure down` lets it start with yours.")


def _stack_differences(home: Home, settings: Settings) -> list[str] | None:
    """None if no stack answers."""
    try:
        status = control.ask(home, control.Inspect())
    except PerdureError as error:
        say(str(error.problem))
        return None
    return None if status is None else differences(settings, status.fingerprint)


def _masked(key: Key, value: Any, secrets: list[str]) -> Any:
    if key.secret or (key.name == "url" and value in secrets):
        return dict.fromkeys(value, HIDDEN) if isinstance(value, dict) else value and HIDDEN
    if key.name == "args":
        return conceal_arguments(value)
    return conceal(value) if key.name.endswith(("url", "command")) else value
