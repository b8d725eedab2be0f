"""The guest's calls: each runs once, in a thread of its own, and its result goes to whoever asks for it."""

from __future__ import annotations

import threading
import time
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

from . import files, output, shell  # noqa: F401 - importing `files` and `shell` fills RUNNERS
from .ledger import Ledger
from .tool import RUNNERS, Context, Refusal, Result, failed

Answer = Callable[[Any], None]

NEVER_STARTED = {"status": "cancelled", "text": "The call was cancelled before it started."}
FORGOTTEN = {"status": "unknown", "text": "The outcome is unknown: the call may have taken effect, but is forgotten."}


class Calls:
    def __init__(self) -> None:
        self.has_screen = False
        self._lock = threading.Lock()
        self._ledger: Ledger[Result] = Ledger(NEVER_STARTED, FORGOTTEN)
        self._running: dict[str, tuple[Context, list[Answer]]] = {}
        self._finished_at = time.monotonic()

    def execute(self, request: dict[str, Any], answer: Answer) -> None:
        id = request["call"]
        with self._lock:
            if self._ledger.admit(id):
                try:
                    context = Context(request)
                    threading.Thread(target=self._work, args=(context, request), daemon=True).start()
                    self._running[id] = context, []
                except (OSError, RuntimeError) as error:
                    self._ledger.finish(id, failed(f"The call did not start: {error}."))
        self._report(id, answer)

    def interrupt(self, request: dict[str, Any], answer: Answer) -> None:
        with self._lock:
            self._ledger.bar(request["call"])
            self._stop(request["call"])
        self._report(request["call"], answer)

    def release(self, request: dict[str, Any], answer: Answer) -> None:
        """It has no answer: nothing waits for one."""
        with self._lock:
            self._ledger.release(request["call"])
            self._stop(request["call"])

    def watch(self, request: dict[str, Any], answer: Answer) -> None:
        """The output of a running call or a job, once there is news of it. None if there is no such thing."""
        context = self._find(request["call"])
        if context is None:
            return answer(None)
        wait = partial(context.output.watch, request["line"], request["version"])
        try:
            return threading.Thread(target=lambda: answer(wait()), daemon=True).start()
        except RuntimeError:
            return answer(context.output.watch(request["line"], -1))

    def stop_job(self, request: dict[str, Any], answer: Answer) -> None:
        if context := shell.JOBS.find(request["call"]):
            context.interrupted.set()
        answer(None)

    def save_output(self, request: dict[str, Any], answer: Answer) -> None:
        context = shell.JOBS.find(request["call"])
        answer(output.save(context.output.kept()) if context else "")

    def held(self) -> list[str]:
        with self._lock:
            return self._ledger.held()

    def idle_s(self) -> float:
        return 0.0 if self._running or shell.JOBS.running else time.monotonic() - self._finished_at

    def _find(self, id: str) -> Context | None:
        with self._lock:
            return self._running[id][0] if id in self._running else shell.JOBS.find(id)

    def _stop(self, id: str) -> None:
        if id in self._running:
            self._running[id][0].interrupted.set()

    def _report(self, id: str, answer: Answer) -> None:
        with self._lock:
            if (result := self._ledger.result(id)) is None:
                self._running[id][1].append(answer)
                return
        answer(result)

    def _work(self, context: Context, request: dict[str, Any]) -> None:
        result = _perform(context, request["name"], request["arguments"], self.has_screen)
        with self._lock:
            self._ledger.finish(request["call"], result)
            self._finished_at = time.monotonic()
            _, waiting = self._running.pop(request["call"])
        for answer in waiting:
            answer(result)
        if not shell.JOBS.find(context.id):
            context.output.close()


def _route(context: Context, name: str, arguments: dict[str, Any], has_screen: bool) -> Result:
    if has_screen:
        from . import desktop

        if hasattr(desktop.Desktop, name):
            return desktop.perform(context, name, arguments)
        if RUNNERS.get(name) is shell.run:
            desktop.offer()
    if name not in RUNNERS:
        raise Refusal(f"This machine cannot do {name}. The screen tools need the setting machine.desktop = true.")
    return RUNNERS[name](context, **arguments)


def _perform(context: Context, name: str, arguments: dict[str, Any], has_screen: bool) -> Result:
    try:
        return _route(context, name, arguments, has_screen)
    except Refusal as refusal:
        return failed(str(refusal))
    except OSError as error:
        about = str(arguments.get("path") or error.filename or name)
        return failed(f"{about[:500]}: {error.strerror or error}.")
    except Exception as error:  # dying of a bug would lose every other call's result, and every process of the machine
        traceback.print_exc()
        return failed(f"{name} broke inside the machine, perhaps after it had taken effect: {error!r:.500}")
