"""`backup` and `restore`."""

import os
import shlex
import sys
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

import click

from ..protocol.errors import PerdureError
from ..protocol.paths import Home
from ..protocol.text import counted, one_line
from ..supervisor.ops import backup as backups
from ..supervisor.ops.service import label_of
from .common import pass_home, profile, say, tidy_up_when_terminated


@click.command()
@click.argument("destination", default=".")
@click.option("--keep", type=click.IntRange(1), metavar="N", help="Keep only this home's N newest in that folder.")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@pass_home
def backup(home: Home, destination: str, keep: int | None, force: bool) -> None:
    """Write the home to one archive, with the stack up or down, and print the archive's path.

    DESTINATION is a file, `-` for stdout, or a folder, in which the archive gets a dated name. It holds every
    conversation and the keys in config.toml, and is not encrypted.
    """
    path = Path(os.path.abspath(os.path.expanduser(destination)))
    in_folder = destination != "-" and (destination.endswith("/") or os.path.isdir(path))
    if keep and not in_folder:
        raise click.UsageError("--keep needs a folder as the destination. End a new folder's name with a slash.")
    if destination == "-" and sys.stdout.isatty():
        raise click.UsageError("An archive is not for a terminal. Redirect it, or name a file.")
    if in_folder:
        path = backups.dated_path(path, label_of(home, os.environ))
    summary = _write(home, None if destination == "-" else path, force)
    for warning in summary.warnings:
        say(one_line(warning))
    say(f"Backed up {counted(summary.sessions, 'session')} in {counted(summary.files, 'file')} from {home.root}.")
    say("The archive holds conversations and keys, unencrypted. Keep it private.", dim=True)
    if keep:
        _drop_older(path, label_of(home, os.environ), keep)
    if destination != "-":
        click.echo(os.fsencode(path))


@click.command()
@click.argument("archive", type=click.File("rb"))
def restore(archive: BinaryIO) -> None:
    """Fill a new or empty home from ARCHIVE (`-` for stdin), all or nothing. Its stack must be down.

    A turn that was open when the backup was taken is cancelled, since its next calls may have run since.
    Queued prompts are withdrawn likewise, routines are paused, and no channel sends an old message.
    """
    home = Home.find(os.environ, profile(), must_exist=False)
    if profile() and not home.root.is_dir():  # a mistyped name must not become a second copy of a home
        hint = f"To restore into a new one, first run `mkdir -p -m 700 {shlex.quote(str(home.root))}`."
        raise PerdureError("no_such_profile", f"There is no profile {profile()!r}.", hint)
    tidy_up_when_terminated()
    restored = backups.restore(home, archive)
    taken = datetime.fromtimestamp(restored.taken).astimezone()
    say(f"Restored {counted(restored.sessions, 'session')} into {home.root}, as of {taken:%Y-%m-%d %H:%M:%S %Z}.")
    if restored.cancelled:
        say(f"Cancelled the turn that was open in: {', '.join(restored.cancelled)}.")
    if restored.paused:
        say(f"Paused, so that two homes do not both run them: {', '.join(restored.paused)}.")
        say("`perdure routine resume NAME` goes on with one.")
    if restored.channels:
        say(f"These channels send nothing from before the restore: {', '.join(restored.channels)}.")
        say("They listen once the stack is up, so stop any other home that has the same tokens.")


def _write(home: Home, path: Path | None, force: bool) -> backups.Summary:
    tidy_up_when_terminated()
    try:
        if path is None:
            with open(sys.stdout.fileno(), "wb", closefd=False) as output:
                return backups.back_up(home, output)
        with backups.whole_file(path, home, replace=force) as file:
            return backups.back_up(home, file)
    except OSError as error:  # a closed pipe too: half a backup is no success
        message = f"Could not write {path or 'the archive'}: {error.strerror or error}."
        raise PerdureError("storage", message, "No backup was made. Free some space, or name another place.") from error


def _drop_older(newest: Path, label: str, keep: int) -> None:
    try:
        for path in backups.drop_older(newest, label, keep):
            say(f"Removed {path}.")
    except OSError as error:
        message = f"Could not remove the older backup {error.filename}: {error.strerror}."
        raise PerdureError("storage", message, f"Remove it yourself. The new one, {newest}, is whole.") from error
