"""`job`: the commands that sessions have started in the background."""

import time

import click
from msgspec.structs import asdict

from ..protocol.messages.jobs import Job, JobReport
from ..protocol.paths import Home
from ..protocol.store.disk import has_entries
from ..protocol.text import printable, span
from ..protocol.views.wording import brief, describe_job
from .common import SESSION_ID, client_of, emit_json, json_option, pass_home, say
from .table import print_table

_session = click.argument("session", type=SESSION_ID)
_number = click.argument("number", type=click.IntRange(1, 2**53))


@click.group()
def job() -> None:
    """List, read and stop the commands that sessions run in the background."""


@job.command("list")
@click.argument("session", type=SESSION_ID, required=False)
@json_option
@pass_home
def list_(home: Home, session: str | None, as_json: bool) -> None:
    """List every running job, or all of one session's."""
    if session:
        jobs = client_of(home).session(session, create=False).jobs()
    else:
        jobs = client_of(home).running_jobs() if has_entries(home.running_jobs) else []
    if as_json:
        emit_json(jobs)
    elif jobs:
        print_table(("SESSION", "NUMBER", "STATE", "RAN", "COMMAND"), list(map(_row, jobs)), numeric=("NUMBER",))
    else:
        say(f"Session {session!r} has had no job." if session else "No job is running.")


@job.command()
@_session
@_number
@json_option
@pass_home
def show(home: Home, session: str, number: int, as_json: bool) -> None:
    """Print the end of a job's output. The model still gets all that it has not seen."""
    report = client_of(home).session(session, create=False).job(number)
    if not as_json:
        click.echo(printable(report.output.text), nl=False)
    _tell(report, as_json)


@job.command()
@_session
@_number
@json_option
@pass_home
def stop(home: Home, session: str, number: int, as_json: bool) -> None:
    """Kill a job and all that it started. A turn that waits for it goes on."""
    _tell(client_of(home).session(session, create=False).job(number, stop=True), as_json)


def _row(job: Job) -> list[str]:
    state = job.ending if job.state == "ended" else job.state
    return [job.session, str(job.number), state, span((job.ended or time.time()) - job.started), brief(job.command)]


def _tell(report: JobReport, as_json: bool) -> None:
    if as_json:
        emit_json({**asdict(report.job), "output": report.output.text})
    else:
        say(describe_job(report.job))
