"""`perdure sessions`. Commands that read go to the files; those that change a session ask the loop."""

import click

from .change import compact, delete, fork, prune, rewind
from .read import export, list_, report, show, verify
from .workspace import diff, move, redo, undo


@click.group(
    commands=[list_, show, report, verify, export, diff, undo, redo, compact, fork, rewind, move, delete, prune]
)
def sessions() -> None:
    """List, read, check and change stored sessions."""
