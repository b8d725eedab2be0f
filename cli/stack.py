"""`up`, `down` and `restart`."""

import os
import sys
from contextlib import suppress

import click

from ..protocol.errors import PerdureError
from ..protocol.paths import WORKERS, Home
from ..protocol.store import markers
from ..protocol.text import counted
from ..supervisor.ops.stack import ManagedStack
from .common import confirmer, pass_home, say


@click.command()
@click.option("--foreground", is_flag=True, help="Be the supervisor, with the log on stderr; fit to be process 1.")
@click.option("--reload", is_flag=True, help="Restart the workers whenever Perdure's source changes.")
@click.option("--yes", is_flag=True, help="Download a local model without asking.")
@pass_home
def up(home: Home, foreground: bool, reload: bool, yes: bool) -> None:
    """Start the stack, and return once every worker is ready. It stays until `perdure down`."""
    stack = ManagedStack(home, os.environ)
    if not foreground:
        status = stack.up(say, confirmer(yes), reload=reload)
        say(f"The stack is up in {home.root} (supervisor {status.pid}).")
        return
    from ..supervisor.core import Supervisor
    from .logs import echo

    environ = stack.take_over(say, confirmer(yes))
    os.environ.clear()
    os.environ.update(environ)
    os.chdir(home.run)
    managed = "NOTIFY_SOCKET" in environ or os.getpid() == 1
    Supervisor(home, "service" if managed else "up", reload=reload, echo=echo).run()
    sys.stderr.flush()
    os._exit(0)  # without waiting for the thread that watches files


@click.command()
@click.option(
    "--cancel", is_flag=True, help="End the open turns and empty the queues; else they go on at the next start."
)
@pass_home
def down(home: Home, cancel: bool) -> None:
    """Stop the stack and every machine, and return once no process is left."""
    stack = ManagedStack(home, os.environ)
    if cancel and (sessions := markers.sessions(home)):
        _cancel_all(stack, sessions)
        say(f"Ended the turns and emptied the queues of {counted(len(sessions), 'session')}.")
    running = stack.down()
    kept = len(markers.sessions(home))
    later = f" {counted(kept, 'open turn')} will go on at the next start." if kept else ""
    later += " No routine runs until `perdure up`." * home.routines_due.exists()
    say(("The stack is down." if running else "The stack was not running.") + later)


@click.command()
@click.argument("worker", required=False, type=click.Choice([*WORKERS, "model"]))
@pass_home
def restart(home: Home, worker: str | None) -> None:
    """Replace one worker, or all four, with the code that is installed now. Clients and turns go on."""
    ManagedStack(home, os.environ).restart(worker)
    say(f"Restarted {worker or 'the workers'}.")


def _cancel_all(stack: ManagedStack, ids: list[str]) -> None:
    """Only the loop writes the logs, so a dead stack is started for this."""
    from ..protocol.client import Perdure

    perdure = Perdure(stack=stack)
    perdure.connection()
    cancelled = []
    for id in ids:
        with suppress(PerdureError):  # one that cannot be opened has nothing to stop
            session = perdure.session(id, create=False)
            for queued in reversed(session.info().queue):
                with suppress(PerdureError):  # it has begun
                    session.withdraw(queued.number)
            session.cancel()
            cancelled.append(session)
    for session in cancelled:
        with suppress(PerdureError):
            list(session.follow())
