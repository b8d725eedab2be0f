"""What the model is told of its background jobs, by `job` and by a `wait` for one."""

from ....protocol.messages.calls import Outcome
from ....protocol.messages.jobs import Job, JobReport
from ....protocol.messages.visits import facts_of, notes_on
from ....protocol.session import records as r
from ....protocol.session.state import OpenCall, Turn
from ....protocol.session.tools import Wait, uses
from ....protocol.views.wording import brief, describe_job
from . import waiting


def after_look(turn: Turn, call: OpenCall, report: JobReport, line: int, now: float) -> r.Park | Outcome:
    """`line` is the first of the job's output that the model has not seen."""
    job = report.job
    still_waits = uses(call.call, Wait) and job.state == "running"
    if still_waits and not call.has_waited and not turn.unread:
        return waiting.for_job(call, job, now)
    output = (report.output.finished_lines(line) + report.output.pending).removesuffix("\n")
    parts = [
        describe_job(job) + " The wait ended early: a message arrived." * bool(still_waits and turn.unread),
        output or ("[no output since you last looked]" if line else "[no output]"),
        report.saved and f"[{report.saved} has the output for read_file or grep]",
        *(f"[{note}]" for note in notes_on(report.visits)),
    ]
    facts: dict[str, object] = {"job": job.number, "lines": max(line, report.output.end), **facts_of(report.visits)}
    if job.state == "running":
        facts["running"] = True
    elif job.exit_code is not None:
        facts["exit_code"] = job.exit_code
    return Outcome("ok", "\n".join(filter(None, parts)), facts=facts)


def listed(jobs: list[Job]) -> Outcome:
    return Outcome("ok", "\n".join(f"{describe_job(job)} {brief(job.command)}" for job in jobs) or "There is no job.")
