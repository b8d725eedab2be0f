"""The user's own stack, if it is up. It is only asked how it is."""

from collections.abc import Iterator

from ....protocol.errors import PerdureError
from ....protocol.paths import Home
from ....protocol.settings import Settings, config
from ....protocol.wire import control
from .findings import Finding, failed


def stack(home: Home, settings: Settings | None) -> Iterator[Finding]:
    try:
        status = control.ask(home, control.Inspect())
    except PerdureError as error:
        yield failed("stack", error.problem)
        return
    if status is None:
        yield Finding("stack", "ok", "Not running. A client starts it when it needs it.")
        return
    failing = [worker for worker in status.workers if worker.state == "failing"]
    for worker in failing:
        message = f"The {worker.name} worker keeps dying ({worker.last_reason or worker.last_exit})."
        yield Finding("stack", "failed", message, f"`perdure logs {worker.name}` has its last words.")
    if not failing:
        states = ", ".join(f"{worker.name} {worker.state}" for worker in status.workers)
        yield Finding("stack", "ok", f"Supervisor {status.pid}: {states}.")
    if settings and (different := config.differences(settings, status.fingerprint)):
        message = f"It keeps its own {', '.join(different)}. The other checks use yours."
        yield Finding("stack", "warning", message, "`perdure down` lets it start with yours.")
