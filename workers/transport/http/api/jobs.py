"""The commands that sessions have started in the background."""

import asyncio
import re
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct
from msgspec.structs import asdict

from .....protocol.errors import PerdureError
from .....protocol.messages.jobs import Job, JobList, JobReport, ListJobs, LookAtJob
from .....protocol.views.listing import owner_uid
from ..server import SERVER
from .endpoints import Endpoints

endpoints = Endpoints()


class Jobs(Struct):
    jobs: list[Job]


class JobWithOutput(Job, frozen=True):
    output: Annotated[str, Meta(description="The end of what it has printed.")] = ""


@endpoints.on("GET", "/jobs")
async def list_running_jobs(request: web.Request) -> Jobs:
    """List the running jobs of every session, oldest first."""
    return Jobs((await request.app[SERVER].ask_vm(ListJobs(), JobList)).jobs)


@endpoints.on("GET", "/sessions/{session}/jobs")
async def list_jobs(request: web.Request, session: str) -> Jobs:
    """List the jobs of a session and its helpers, oldest first, ended ones included."""
    return Jobs((await request.app[SERVER].ask_vm(ListJobs(await _owner(request, session)), JobList)).jobs)


@endpoints.on("GET", "/sessions/{session}/jobs/{number}")
async def read_job(request: web.Request, session: str, number: str) -> JobWithOutput:
    """Read a job's state and the end of its output. The model still gets all that it has not seen."""
    return await _look(request, session, number, stop=False)


@endpoints.on("POST", "/sessions/{session}/jobs/{number}/stop")
async def stop_job(request: web.Request, session: str, number: str) -> JobWithOutput:
    """Kill a job and all that it started. A turn that waits for it goes on. One that has ended is left as it is."""
    return await _look(request, session, number, stop=True)


async def _look(request: web.Request, session: str, number: str, *, stop: bool) -> JobWithOutput:
    if not re.fullmatch("[0-9]{1,15}", number):
        raise PerdureError("no_such_job", f"There is no job {number[:80]!r}.", "Name one by its number.")
    look = LookAtJob(await _owner(request, session), int(number), stop)
    report = await request.app[SERVER].ask_vm(look, JobReport)
    return JobWithOutput(**asdict(report.job), output=report.output.text)


async def _owner(request: web.Request, session: str) -> str:
    return await asyncio.to_thread(owner_uid, request.app[SERVER].home, session)
