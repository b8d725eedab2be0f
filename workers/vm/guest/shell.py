"""`run`: a shell command with a time limit, no stdin and bounded output."""

from __future__ import annotations

import os
import signal
import threading
import time
from contextlib import ExitStack, suppress
from typing import Any

from .processes import Child, readable
from .tool import Context, Refusal, Result, packed, tool

SHOWN_BYTES = 15_000  # of each end of the output, for the model
KEPT_BYTES = 2 * 1024 * 1024  # of each end, for the blob
MAX_ARGUMENT_BYTES = 100_000  # Linux takes 128 KiB in one argument
LINGER_S = 0.05  # for the last words of a child that outlives the shell
READ_BYTES = 1024 * 1024

SHELL = next((path for path in ("/bin/bash", "/usr/bin/bash") if os.path.exists(path)), "/bin/sh")


class Output:
    """The two ends of a stream of any length."""

    def __init__(self) -> None:
        self.size = 0
        self._head = bytearray()
        self._tail = bytearray()

    def add(self, data: bytes) -> None:
        self.size += len(data)
        room = KEPT_BYTES - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[:-KEPT_BYTES]

    def ends(self, each: int) -> bytes:
        kept = bytes(self._head + self._tail)
        if self.size <= 2 * each:
            return kept
        return b"%s\n[... %d bytes left out ...]\n%s" % (kept[:each], self.size - 2 * each, kept[-each:])

    def text(self) -> str:
        return self.ends(SHOWN_BYTES).decode("utf-8", "replace").replace("\0", "\ufffd")


class Command:
    """A running shell, with its stdout and stderr on one pipe."""

    def __init__(self, context: Context, command: str) -> None:
        if "\0" in command:
            raise Refusal("The command holds a NUL character, which no shell accepts. Write it as printf '\\0'.")
        context.check_workspace()
        self.output = Output()
        self._context = context
        self._open = True
        self._pipe, sink = os.pipe()
        try:
            self.child = _start(command.encode(), context.workspace, sink)
        except OSError:
            os.close(self._pipe)
            raise
        finally:
            os.close(sink)

    def follow(self, timeout_s: float) -> None:
        """Collect output until the shell exits, the call is interrupted or the time is up."""
        self._collect([self.child.exited, self._context.interrupted], timeout_s)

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
            if self._pipe in readable([self._pipe, *flags] if self._open else flags, deadline - time.monotonic()):
                data = os.read(self._pipe, READ_BYTES)
                self.output.add(data)
                self._open = bool(data)
            if any(flag.is_set for flag in flags) or time.monotonic() >= deadline:
                return


@tool
def run(context: Context, command: str, timeout_s: float | None = None) -> Result:
    """The vm worker has turned `timeout_s` into the context's limit."""
    began = time.monotonic()
    running = Command(context, command)
    running.follow(context.limit_s)
    if not (finished := running.child.exited.is_set):
        running.child.end()
    running.leave()
    code = running.child.process.returncode
    output = running.output
    if finished:
        status = "error" if code else "ok"
        ending = describe_exit(code) if code or not output.size else ""
    elif context.interrupted.is_set:
        status = "cancelled"
        ending = "[cancelled: the command was killed before it finished]"
    else:
        status = "error"
        ending = f"[timed out after {context.limit_s:g} s and was killed; timeout_s allows longer]"
    text = output.text()
    return {
        "status": status,
        "text": text + ("\n" if ending and text and not text.endswith("\n") else "") + ending,
        "overflow": packed(output.ends(KEPT_BYTES)) if output.size > 2 * SHOWN_BYTES else "",
        "facts": {"exit_code": code, "seconds": round(time.monotonic() - began, 3), "bytes": output.size},
    }


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"[exit code {code}]"
    names = {int(known): known.name for known in signal.Signals}
    return f"[killed by {names.get(-code, f'signal {-code}')}]"


def _start(command: bytes, workspace: str, sink: int) -> Child:
    with ExitStack() as stack:
        fds = []
        if len(command) > MAX_ARGUMENT_BYTES:
            import tempfile

            script = stack.enter_context(tempfile.TemporaryFile())
            script.write(command)
            script.seek(0)
            fds.append(script.fileno())
            command = b". /dev/fd/%d" % script.fileno()
        environment = {**os.environ, "PWD": workspace}
        argv = [SHELL, "-c", "--", command]
        return Child(argv, cwd=workspace, env=environment, stdout=sink, stderr=sink, pass_fds=fds)


def _discard(pipe: int) -> None:
    while os.read(pipe, READ_BYTES):
        pass
    os.close(pipe)
