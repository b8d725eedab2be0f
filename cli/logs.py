"""`logs`."""

import click

from ..protocol import journal
from ..protocol.journal import Line
from ..protocol.paths import Home
from ..protocol.text import one_line
from .common import pass_home


@click.command()
@click.option("-f", "--follow", is_flag=True, help="Keep printing new lines.")
@click.argument("worker", required=False)
@pass_home
def logs(home: Home, follow: bool, worker: str | None) -> None:
    """Show what the workers printed, also while the stack is down."""
    for line in journal.read(home, lambda line: worker in (None, line.worker), follow=follow):
        show(line)


def show(line: Line, *, err: bool = False) -> None:
    click.echo(f"{line.worker:10} {line.pid} {line.level} {one_line(line.text)}", err=err)
