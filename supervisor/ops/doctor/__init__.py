"""The checks of `perdure doctor`. They change nothing in the home, and download nothing."""

import os
from collections.abc import Generator

from ....protocol.errors import PerdureError
from ....protocol.paths import Home
from ....protocol.settings import Settings, config
from . import channels, files, routines, running, secrets, traces, trial
from .findings import Finding, failed

__all__ = ["Finding", "examine"]


def examine(home: Home, timeout_s: float) -> Generator[Finding, None, None]:
    """Each finding as soon as it is made, the quick ones first."""
    settings: Settings | None = None
    try:
        settings, sources = config.explain(home, os.environ)
        config.require_variables(settings)
    except PerdureError as error:
        yield failed("settings", error.problem)
    else:
        yield _settings(home, sources)
    yield from files.permissions(home, settings)
    yield files.disk(home)
    yield from files.logs(home)
    yield from running.stack(home, settings)
    if settings:
        yield from routines.examine(home, settings)
        yield from channels.examine(home, settings)
        yield from secrets.examine(settings)
        yield from traces.examine(settings.traces)
        yield from trial.everything(settings, timeout_s)
    else:
        yield from (Finding(check, "skipped", "The settings must be valid first.") for check in trial.CHECKS)


def _settings(home: Home, sources: dict[str, str]) -> Finding:
    variables = sorted({source for source in sources.values() if " " not in source})
    file = f"{home.config} is valid." if home.config.exists() else f"There is no {home.config}."
    return Finding("settings", "ok", f"{file} From the environment: {', '.join(variables) or 'nothing'}.")
