"""`run`: a shell command with a time limit, no stdin and bounded output, in the foreground or as a job."""

from __future__ import annotations

import os
import signal
import threading
import time
from contextlib import ExitStack, suppress
from typing import Any

from .processes import Child, readable
from .suggestions import missing
from .tool import Context, Refusal, Result, ok, packed, tool

SHOWN_CHARACTERS = 30_000  # of the output, for the model
MAX_ARGUMENT_BYTES = 100_000  # Linux takes 128 KiB in one argument
LINGER_S = 0.05  # for the last words of a child that outlives the shell
READ_BYTES = 1024 * 1024
MAX_JOBS = 16  # running at once
ENDED_JOBS = 16  # that are remembered, for a vm worker that was away
JOB_BYTES_PER_S = 8 * 1024 * 1024  # a job that prints without end must not take a core for the night

SHELL = next((path for path in ("/bin/bash", "/usr/bin/bash") if os.path.exists(path)), "/bin/sh")


class Command:
    """A running shell, with its stdout and stderr on one pipe."""

    def __init__(self, context: Context, command: str, cwd: str = "") -> None:
        if "\0" in command + cwd:
            raise Refusal("The command holds a NUL character, which no shell accepts. Write it as printf '\\0'.")
        context.check_workspace()
        folder = os.path.normpath(os.path.join(context.workspace, os.path.expanduser(cwd)))
        if not os.path.isdir(folder):
            why = f"{cwd} is not a folder." if os.path.exists(folder) else missing(context.workspace, cwd, folder)
            raise Refusal(f"{why} Nothing was run.")
        self.context = context
        self.is_throttled = False
        self._open = True
        self._pipe, sink = os.pipe()
        try:
            self.child = _start(command.encode(), folder, sink)
        except OSError:
            os.close(self._pipe)
            raise
        finally:
            os.close(sink)

    def finish(self, limit_s: float) -> tuple[str, str]:
        """Follow it to its end, or kill it. Returns a status, and how it ended in words."""
        self.follow(limit_s)
        if not (finished := self.child.exited.is_set):
            self.child.end()
        self.leave()
        code = self.child.process.returncode
        if finished:
            return "error" if code else "ok", describe_exit(code)
        if self.context.interrupted.is_set:
            return "cancelled", "[cancelled: the command was killed before it finished]"
        return "error", f"[timed out after {limit_s:g} s and was killed; timeout_s or background allows longer]"

    def follow(self, timeout_s: float) -> None:
        """Collect output until the shell exits, the call is interrupted or the time is up."""
        self._collect([self.child.exited, self.context.interrupted], timeout_s)

    def leave(self) -> None:
        """Stop listening. What goes on in the background may write on, and must neither block nor get SIGPIPE."""
        self._collect([], LINGER_S)
        if self._open:
            with suppress(RuntimeError):  # no thread is to be had
                return threading.Thread(target=_discard, args=(self._pipe,), daemon=True).start()
        return os.close(self._pipe)

    def _collect(self, flags: list[Any], timeout_s: float) -> None:
        deadline = time.monotonic() + timeout_s
        while self._open or flags:
            within_s = min(deadline - time.monotonic(), 86400)
            if self._pipe in readable([self._pipe, *flags] if self._open else flags, within_s):
                data = os.read(self._pipe, READ_BYTES)
                began = time.monotonic()
                self.context.output.add(data)
                self._open = bool(data)
                if self.is_throttled and flags:
                    readable(flags, max(len(data) / JOB_BYTES_PER_S, 4 * (time.monotonic() - began)))
            if any(flag.is_set for flag in flags) or time.monotonic() >= deadline:
                return


class Jobs:
    """The commands that go on after their calls have returned. A job is known by the id of its call."""

    def __init__(self) -> None:
        self.running: dict[str, Context] = {}
        self._ended: dict[str, Context] = {}
        self._lock = threading.Lock()

    def start(self, context: Context, command: str, cwd: str, limit_s: float) -> None:
        with self._lock:
            if len(self.running) >= MAX_JOBS:
                raise Refusal(f"{MAX_JOBS} jobs are running already. Stop one first. Nothing was run.")
            job = Command(context, command, cwd)
            job.is_throttled = True
            try:
                threading.Thread(target=self._follow, args=(job, limit_s), daemon=True).start()
            except RuntimeError:
                job.finish(0)
                raise Refusal("The machine has no room for another thread, so the command was killed.") from None
            self.running[context.id] = context

    def find(self, id: str) -> Context | None:
        with self._lock:
            return self.running.get(id) or self._ended.get(id)

    def _follow(self, job: Command, limit_s: float) -> None:
        status, words = job.finish(limit_s)
        with self._lock:
            self._ended[job.context.id] = self.running.pop(job.context.id)
            if len(self._ended) > ENDED_JOBS:
                del self._ended[next(iter(self._ended))]
        job.context.output.close(stopped=status == "cancelled", words=words, code=job.child.process.returncode)


JOBS = Jobs()


@tool
def run(
    context: Context,
    command: str,
    timeout_s: float | None = None,
    cwd: str = "",
    background: bool = False,
    hosts: Any = None,
) -> Result:
    """The vm worker has turned `timeout_s` into the context's limit, gives a job its number, and grants `hosts`."""
    if background:
        JOBS.start(context, command, cwd, timeout_s or float("inf"))
        return ok("")
    began = time.monotonic()
    running = Command(context, command, cwd)
    status, ending = running.finish(context.limit_s)
    whole = context.output.kept()
    text = context.output.text(min(context.room, SHOWN_CHARACTERS))
    if status != "ok" or not text:
        text += ending if not text or text.endswith("\n") else f"\n{ending}"
    code = running.child.process.returncode
    return {
        "status": status,
        "text": text,
        "overflow": "" if text.startswith(whole) else packed(whole.encode()),
        "facts": {"exit_code": code, "seconds": round(time.monotonic() - began, 3), "bytes": context.output.size},
    }


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"[exit code {code}]"
    names = {int(known): known.name for known in signal.Signals}
    return f"[killed by {names.get(-code, f'signal {-code}')}]"


def _start(command: bytes, folder: str, sink: int) -> Child:
    with ExitStack() as stack:
        fds = []
        if len(command) > MAX_ARGUMENT_BYTES:
            import tempfile

            script = stack.enter_context(tempfile.TemporaryFile())
            script.write(command)
            script.seek(0)
            fds.append(script.fileno())
            command = b". /dev/fd/%d" % script.fileno()
        environment = {**os.environ, "PWD": folder}
        argv = [SHELL, "-c", "--", command]
        return Child(argv, cwd=folder, env=environment, stdout=sink, stderr=sink, pass_fds=fds)


def _discard(pipe: int) -> None:
    while os.read(pipe, READ_BYTES):
        pass
    os.close(pipe)
