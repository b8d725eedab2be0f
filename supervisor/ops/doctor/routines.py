"""The routines: whether each could run, and whether a stack will be there for it."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress

from ....protocol.errors import PerdureError
from ....protocol.paths import Home
from ....protocol.session.records import Damage
from ....protocol.settings import Settings
from ....protocol.settings.channels import check_reachable
from ....protocol.store.routine_log import RoutineLog
from ....protocol.views.routines import RoutineInfo, describe_all
from ....protocol.wire import control
from .findings import Finding

CHECK = "routines"


def examine(home: Home, settings: Settings) -> Iterator[Finding]:
    found = describe_all(home, settings.routines, time.time())
    faults = [fault for info in found for fault in _faults(home, info, settings)]
    active = sum(info.state in ("active", "capped") for info in found)
    faults += _stack_faults(home) if active else []
    yield from faults
    if found and not faults:
        yield Finding(CHECK, "ok", f"Routines read: {len(found):,}, of which {active:,} will run.")


def _faults(home: Home, info: RoutineInfo, settings: Settings) -> Iterator[Finding]:
    name = info.name
    edit = f"Correct that in {info.file}, or run `perdure routine remove {name}`."
    if (routine := info.routine) is None:
        yield Finding(CHECK, "failed", f"{name} does not run. {info.reason}", "Correct the file, or remove it.")
        return
    if info.state == "finished":
        return
    if info.needs_attention and info.state != "active":
        yield Finding(CHECK, "warning", f"{name} is {info.state}. {info.reason}", f"See `perdure routine show {name}`.")
    elif info.failures and info.last_run:
        message = f"The last run of {name} failed: {info.last_run.reason}"
        yield Finding(CHECK, "warning", message, f"See `perdure routine show {name}`.")
    has_session = bool(routine.session) and home.session(routine.session).exists()
    if not has_session and not os.path.isdir(routine.workspace):
        lost = f"workspace {routine.workspace}" if routine.workspace else f"session {routine.session!r}"
        yield Finding(CHECK, "failed", f"The {lost} of {name} is gone.", edit)
    if routine.model and routine.model not in settings.models:
        yield Finding(CHECK, "failed", f"{name} uses [models.{routine.model}], which config.toml lacks.", edit)
    try:
        check_reachable(settings, routine.notify)
    except PerdureError as error:
        yield Finding(CHECK, "failed", f"The reports of {name} cannot be sent. {error}", error.problem.hint or edit)
    if routine.webhook and not settings.http.port:
        remedy = f"Add `port = 8737` under `[http]` in {home.config}."
        yield Finding(CHECK, "failed", f"{name} is a webhook, and HTTP is off.", remedy)
    log = RoutineLog(home, name)
    if any(isinstance(entry, Damage) for found in log.read()[1] for entry in found.entries):
        remedy = "It goes on from what can be read, and `routine runs` may lack some. Check the disk."
        yield Finding(CHECK, "warning", f"The log of {name} in {log.folder} is damaged.", remedy)


def _stack_faults(home: Home) -> Iterator[Finding]:
    with suppress(PerdureError):  # the check of the stack reports that
        if control.ask(home, control.Inspect()) is None:
            remedy = "`perdure up` starts it, and `perdure service install` has it start at each boot."
            yield Finding(CHECK, "warning", "The stack is down, so no routine runs.", remedy)
