"""Requests to the vm worker about background jobs. A session and its children number theirs together, from 1."""

from typing import Literal

from msgspec import Struct

from ..wire.frames import Message
from .calls import Output
from .visits import Visit


class Job(Struct, frozen=True):
    number: int
    session: str  # that started it
    command: str
    started: float
    state: Literal["running", "ended", "stopped", "lost"] = "running"  # a lost one went down with its machine
    ended: float | None = None
    exit_code: int | None = None
    ending: str = ""  # in words, such as "exit code 3"


class LookAtJob(Message, frozen=True):
    """With `stop`, it is killed first. -> JobReport, or the error `no_such_job`"""

    uid: str  # of the session that owns the machine
    number: int
    stop: bool = False
    line: int = 0  # the first that is wanted
    room: int = 0  # characters; 0 for all that is kept
    save: bool = False  # whether to fill in `saved`


class JobReport(Message, frozen=True):
    job: Job
    output: Output
    saved: str = ""  # a file in its machine with the output, where that has more than `output`
    visits: list[Visit] = []  # of its machine, since it started


class AwaitJob(Message, frozen=True):
    """-> Ok, once the job is not running"""

    uid: str
    number: int


class ListJobs(Message, frozen=True):
    """Those of one session, or without a `uid` all that are running. -> JobList"""

    uid: str = ""


class JobList(Message, frozen=True):
    jobs: list[Job]  # oldest first
