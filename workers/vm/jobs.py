"""Background jobs. The guest runs one, and so it outlives every worker. Here it gets its number and is followed.

A job must also be told of after its machine has gone, so each has a file with its state and the end of its output:
`machines/jobs/.running/<uid>.<number>` while it runs, and then `machines/jobs/<uid>/<number>`. A new vm worker follows
those of the first kind again, and any whose guest is no longer there is lost.
"""

import asyncio
import logging
from collections.abc import Callable, Collection, Coroutine
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ...protocol.errors import PerdureError
from ...protocol.messages.calls import MAX_OUTPUT_CHARACTERS, Invocation, Outcome, Output
from ...protocol.messages.jobs import AwaitJob, Job, JobList, JobReport, ListJobs, LookAtJob
from ...protocol.messages.vm import Owner
from ...protocol.paths import Home, check_name
from ...protocol.store.disk import Disk, write_whole
from ...protocol.text import clip
from ...protocol.wire.frames import Ok
from .interface import Lost, Machine, Machines, Progress

MAX_KEPT = 100  # ended jobs of one session
MAX_COMMAND_CHARACTERS = 2000
PAUSE_STEP_S = 0.05  # between two writes of a job's file; each pause is this much longer than the last
MAX_PAUSE_S = 1.0
AT_ONCE = -1  # a version that no output has

log = logging.getLogger(__name__)


class _Kept(Struct):
    owner: Owner
    call: str
    epoch: str
    job: Job
    output: Output = Output()


class Jobs:
    def __init__(
        self,
        home: Home,
        disk: Disk,
        machines: Machines,
        spawn: Callable[[Coroutine[Any, Any, Any]], "asyncio.Task[Any]"],
        now: Callable[[], float],
        secrets: Callable[[], Collection[str]],
    ) -> None:
        self._home = home
        self._disk = disk
        self._machines = machines
        self._spawn = spawn
        self._now = now
        self._secrets = secrets
        self._running: dict[tuple[str, int], _Kept] = {}  # and ended ones, until their files say so
        self._followers: dict[tuple[str, int], asyncio.Task[None]] = {}
        self._numbering = asyncio.Lock()

    def recover(self) -> None:
        for name in self._disk.names(self._home.running_jobs):
            path = self._home.running_jobs / name
            kept = None if name.startswith(".") else self._read(path)
            if kept and not self._read(self._ended_path(kept.owner.uid, kept.job.number)):
                self._running[kept.owner.uid, kept.job.number] = kept
                self._begin_following(kept)
            else:
                with suppress(OSError):
                    self._disk.remove(path)

    async def adopt(self, owner: Owner, call: Invocation, machine: Machine) -> Outcome:
        """The outcome of a call that has started a job. Asked again, it names the same number."""
        number = await asyncio.shield(self._spawn(self._number(owner, call, machine)))  # even if the caller leaves
        text = f"Started job {number}. `job` shows its output or stops it, and `wait` waits for its end."
        return Outcome("ok", text, facts={"job": number, "running": True})

    async def look(self, request: LookAtJob) -> JobReport:
        kept = await self._find(request.uid, request.number)
        machine = await self._machine_of(kept)
        has_ended = machine is None
        with suppress(Lost):  # its follower meets the same
            if machine and kept.job.state == "running":
                if request.stop:
                    await machine.stop_job(kept.call)
                has_ended = not self._take(kept, await machine.watch(kept.call, kept.output.end, AT_ONCE))
        if has_ended or request.stop:
            await self.wait(AwaitJob(request.uid, request.number))
        output = kept.output.since(request.line).within(request.room or MAX_OUTPUT_CHARACTERS)
        saved = ""
        is_cut = output.first > request.line or any(line.endswith("…") for line in output.lines)
        if machine and is_cut and request.save:
            with suppress(Lost):
                saved = await machine.save_output(kept.call)
        return JobReport(kept.job, output, saved)

    async def wait(self, request: AwaitJob) -> Ok:
        if follower := self._followers.get((request.uid, request.number)):
            await asyncio.wait([follower])
        return Ok()

    async def list_jobs(self, request: ListJobs) -> JobList:
        for kept in list(self._running.values()):
            if not await self._machine_of(kept):  # its follower is about to find that too
                await self.wait(AwaitJob(kept.owner.uid, kept.job.number))
        if request.uid:
            return JobList([kept.job for kept in await self._all_of(request.uid)])
        running = [kept.job for kept in self._running.values() if kept.job.state == "running"]
        return JobList(sorted(running, key=lambda job: job.started))

    async def forget(self, owner: Owner) -> None:
        """Once its machine has been stopped."""
        for uid, number in [key for key in self._running if key[0] == owner.uid]:
            await self.wait(AwaitJob(uid, number))
            self._running.pop((uid, number), None)
        with suppress(OSError):
            await asyncio.to_thread(self._disk.remove, self._folder(owner.uid))

    async def _number(self, owner: Owner, call: Invocation, machine: Machine) -> int:
        async with self._numbering:
            known = await self._all_of(owner.uid)
            if same := next((kept for kept in known if kept.call == call.id), None):
                return same.job.number
            number = known[-1].job.number + 1 if known else 1
            command = clip(call.arguments["command"], MAX_COMMAND_CHARACTERS)
            kept = _Kept(
                owner, call.id, machine.epoch, Job(number, call.session, command, call.dispatched or self._now())
            )
            self._running[owner.uid, number] = kept
            await self._save(kept)
            self._begin_following(kept)
            return number

    def _begin_following(self, kept: _Kept) -> None:
        key = kept.owner.uid, kept.job.number
        self._followers[key] = self._spawn(self._follow(kept))
        self._followers[key].add_done_callback(lambda _: self._followers.pop(key))

    async def _follow(self, kept: _Kept) -> None:
        job = replace(kept.job, state="lost", ending="its machine was stopped or died")
        if machine := await self._machine_of(kept):
            machine.jobs.add(kept.call)
            try:
                if (progress := await self._until_it_ends(kept, machine)) and (ending := progress.ending):
                    words = "stopped" if ending.stopped else ending.words.strip("[]").partition(";")[0]
                    job = replace(job, state="stopped" if ending.stopped else "ended", ending=words)
                    job = replace(job, exit_code=ending.exit_code)
                    with suppress(PerdureError):
                        await machine.synchronise()
            except Lost as lost:
                job = replace(job, ending=f"its machine {lost}")
                await self._machines.discard(kept.owner, kept.epoch, str(lost))
            machine.job_ended(kept.call)
        job = replace(job, ended=self._now())
        is_saved = await self._save(replace(kept, job=job))  # before anybody is told
        kept.job = job
        if is_saved:
            del self._running[kept.owner.uid, job.number]
        log.info("Job %d is over: %s.", job.number, job.ending, extra={"session": job.session})

    async def _until_it_ends(self, kept: _Kept, machine: Machine) -> Progress | None:
        version = 0
        for pauses in count():
            progress = await machine.watch(kept.call, kept.output.end, version)
            if not self._take(kept, progress) or progress is None:
                break
            version = progress.version
            await self._save(kept)
            await asyncio.sleep(min(pauses * PAUSE_STEP_S, MAX_PAUSE_S))
        return progress

    def _take(self, kept: _Kept, progress: Progress | None) -> bool:
        """Whether the job goes on."""
        if progress and progress.output.end >= kept.output.end:
            kept.output = kept.output.followed_by(progress.output.masked(self._secrets()))
        return bool(progress and not progress.ending)

    async def _machine_of(self, kept: _Kept) -> Machine | None:
        machine = await self._machines.find(kept.owner)
        return machine if machine and machine.epoch == kept.epoch else None

    async def _find(self, uid: str, number: int) -> _Kept:
        if kept := self._running.get((uid, number)) or await asyncio.to_thread(
            self._read, self._ended_path(uid, number)
        ):
            return kept
        known = ", ".join(str(kept.job.number) for kept in await self._all_of(uid))
        raise PerdureError("no_such_job", f"There is no job {number}.", f"The session's jobs are: {known or 'none'}.")

    async def _all_of(self, uid: str) -> list[_Kept]:
        found = {number: kept for (owner, number), kept in self._running.items() if owner == uid}
        folder = self._folder(uid)
        ended = await asyncio.to_thread(lambda: [self._read(folder / str(n)) for n in self._ended_numbers(uid)])
        found |= {kept.job.number: kept for kept in ended if kept}
        return [found[number] for number in sorted(found)]

    async def _save(self, kept: _Kept) -> bool:
        """A full disk stops no job. What cannot be written is known for as long as this worker lives."""
        try:
            await asyncio.to_thread(self._write, kept.owner.uid, kept.job, msgspec.json.encode(kept))
        except OSError:
            return False
        return True

    def _write(self, uid: str, job: Job, data: bytes) -> None:
        disk = self._disk
        running = self._home.running_jobs / f"{uid}.{job.number}"
        path = running if job.state == "running" else self._ended_path(uid, job.number)
        if not disk.names(path.parent):
            for folder in (self._home.jobs, path.parent):
                disk.make_folder(folder)
                disk.sync_folder(folder.parent)
        try:
            write_whole(disk, path, data)
        finally:
            if path != running:  # or it would keep the stack up
                disk.remove(running)
        for number in self._ended_numbers(uid)[:-MAX_KEPT] if path != running else ():
            disk.remove(self._ended_path(uid, number))

    def _read(self, path: Path) -> _Kept | None:
        try:
            return msgspec.json.decode(self._disk.read(path), type=_Kept)
        except (OSError, ValueError):
            return None

    def _ended_numbers(self, uid: str) -> list[int]:
        with suppress(OSError):
            return sorted(int(name) for name in self._disk.names(self._folder(uid)) if name.isdecimal())
        return []

    def _ended_path(self, uid: str, number: int) -> Path:
        return self._folder(uid) / str(number)

    def _folder(self, uid: str) -> Path:
        return self._home.jobs / check_name(uid, "uid")
