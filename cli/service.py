"""`service`."""

import os
import pwd
import sys
from pathlib import Path

import click

from ..protocol.errors import PerdureError
from ..protocol.paths import Home
from ..protocol.settings import config
from ..protocol.store.disk import LocalDisk, write_whole
from ..supervisor.ops.service import Target, backup_units, label_of, stack_unit, unit_folder
from .common import pass_home, profile, say


@click.group()
def service() -> None:
    """Run the stack under systemd, as your own user."""


@service.command()
@click.option("--backups", metavar="FOLDER", help="Also write a timer that backs the home up there each day.")
@click.option("--keep", type=click.IntRange(1), default=14, show_default=True, help="How many of those to keep.")
@click.option("--print", "only_print", is_flag=True, help="Print the units, and write nothing.")
@pass_home
def install(home: Home, backups: str | None, keep: int, only_print: bool) -> None:
    """Write this home's units to ~/.config/systemd/user, and name the commands that start them.

    It replaces units of the same names. Keep changes of your own in `systemctl --user edit`.
    """
    label = label_of(home, os.environ)
    target = _target()
    units = {f"{label}.service": stack_unit(target)}
    if backups is not None:
        folder = Path(os.path.abspath(os.path.expanduser(backups)))
        if folder.resolve().is_relative_to(home.root.resolve()):
            raise click.BadParameter(f"{folder} is inside the home. Name a folder outside it.", param_hint="--backups")
        units[f"{label}-backup.service"], units[f"{label}-backup.timer"] = backup_units(target, folder, keep)
    if only_print:
        click.echo("\n".join(f"# {name}\n{text}" for name, text in units.items()), nl=False)
        return
    _check_settings(home)
    for name, text in units.items():
        _write(unit_folder(os.environ) / name, text)
    say("To start it now, and at each boot:")
    say("  systemctl --user daemon-reload")
    say(f"  systemctl --user enable --now {' '.join(name for name in units if name != f'{label}-backup.service')}")
    say("  loginctl enable-linger")


def _target() -> Target:
    """The program as it was called: a link that pipx made outlasts the environment that it points into."""
    program = Path(os.path.abspath(sys.argv[0]))
    root = Home.find(os.environ).root
    if not os.access(program, os.X_OK) or not program.is_file():
        raise PerdureError("invalid_request", f"{program} is not a program.", "Run the installed `perdure` command.")
    try:
        user_home = Path(pwd.getpwuid(os.getuid()).pw_dir)  # what %h is, whatever this shell's HOME says
    except KeyError:
        user_home = Path(os.devnull)
    return Target(program, root, profile(), os.environ.get("PATH", ""), user_home)


def _check_settings(home: Home) -> None:
    """A unit is no place for keys, so it gets none of this shell's settings."""
    settings = config.load(home, {})
    if names := sorted(config.variables(os.environ)):
        say(f"The service will not see this shell's {', '.join(names)}. Put what it needs in {home.config}.")
    if problems := [server.filled.problem.message for server in settings.mcp.values() if server.filled.problem]:
        say(f"The service has none of this shell's variables, and cannot start like this: {' '.join(problems)}")
        say(f"Give it an EnvironmentFile with `systemctl --user edit {label_of(home, os.environ)}`.")
    if settings.model.provider == "local":
        from ..supervisor.ops import local

        if not local.is_ready(settings):
            say("The service has no model yet: run `perdure init`, or `perdure up --yes` once to fetch the local one.")


def _write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(LocalDisk(), path, text.encode())
        path.chmod(0o644)  # systemd complains of a unit that others cannot read
    except OSError as error:
        message = f"Could not write {path}: {error.strerror}."
        raise PerdureError("storage", message, "Use --print, and put the unit in place yourself.") from error
    click.echo(os.fsencode(path))
