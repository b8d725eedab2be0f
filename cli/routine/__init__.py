"""`routine`: work that starts itself."""

import click

from . import change, read


@click.group()
def routine() -> None:
    """Have work start itself, on a schedule or from a webhook, and see what came of it.

    Each routine is a file in routines/ in the home, which can also be edited.
    """


for command in (change.add, read.list_, read.show, read.runs, read.next_):
    routine.add_command(command)
for command in (change.run, change.pause, change.resume, change.remove):
    routine.add_command(command)
