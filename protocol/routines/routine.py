"""The keys of a routine's file. Its comments, its checks and the reference in docs/ all come from here."""

import re
from fnmatch import fnmatchcase
from typing import Annotated, Any

from msgspec import Meta, Struct

from ..errors import PerdureError, Problem
from ..session.records import Allowance
from ..settings import Approval, Backend, Routines, Section

MAX_PARALLEL = 256

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,39}")  # with a slot after it, it is still a session's id


def _key(description: str, **traits: Any) -> Meta:
    return Meta(description=description, extra=traits)


class Routine(Section, frozen=True):
    prompt: Annotated[str, _key("What each run is asked.")] = ""
    cron: Annotated[str, _key("Minute, hour, day, month and weekday; or @hourly, @daily, @weekly, @monthly.")] = ""
    every: Annotated[str, _key("An interval, such as 90s, 15m, 2h or 1d.")] = ""
    at: Annotated[str, _key("One time, such as 2027-03-09 14:30.")] = ""
    tz: Annotated[str, _key("The time zone, such as Europe/Berlin.")] = ""
    webhook: Annotated[bool, _key("Run for each signed delivery to /hooks/NAME.")] = False
    events: Annotated[tuple[str, ...], _key("Only for these events, such as issues.opened or pull_request.")] = ()
    secret_file: Annotated[str, _key("Holds the webhook's secret. By default NAME.secret, generated.", path=True)] = ""
    parallel: Annotated[int | None, _key("Runs of the webhook that are open at once.", most=MAX_PARALLEL)] = None
    workspace: Annotated[str, _key("The folder that runs work in.", path=True)] = ""
    session: Annotated[str, _key("Go on in this session, and not in a new one for each run.")] = ""
    model: Annotated[str, _key("A name under [models] in config.toml.")] = ""
    until: Annotated[str, _key("A command that must succeed before a run is done.")] = ""
    notify: Annotated[tuple[str, ...], _key("The channels that get its reports and its questions.")] = ()
    max_tokens: Annotated[int | None, _key("Tokens in one run, its helpers included. 0 for no limit.")] = None
    max_usd: Annotated[float | None, _key("Dollars in one run.")] = None
    day_tokens: Annotated[int | None, _key("Tokens in the runs of one UTC day. 0 for no limit.")] = None
    day_usd: Annotated[float | None, _key("Dollars in the runs of one UTC day.")] = None
    day_runs: Annotated[int | None, _key("Runs that begin in one UTC day. 0 for no limit.")] = None
    allow_all: Annotated[bool, _key("Allow what the approval mode asks about, as `run --yes` does.")] = False
    approval: Annotated[Approval | None, _key("Holds if it is stricter than tools.approval.")] = None
    backend: Annotated[Backend | None, _key("Holds if it is stricter than machine.backend.")] = None
    deny: Annotated[tuple[str, ...], _key("Rules that hold beside tools.deny.", each="rule")] = ()
    ask: Annotated[tuple[str, ...], _key("Rules that hold beside tools.ask.", each="rule")] = ()
    environment: Annotated[dict[str, str], _key("For commands: PATH, toolchains, and what machine.env names.")] = {}

    def hears(self, event: str) -> bool:
        """`issues` also stands for each of its actions. GitHub's `ping` only tests the address."""
        if not self.events:
            return event.partition(".")[0] != "ping"
        return any(fnmatchcase(event, one) or fnmatchcase(event, f"{one}.*") for one in self.events)


class Caps(Struct, frozen=True):
    """A routine's limits, with the settings' in place of those that it leaves out."""

    run: Allowance
    day: Allowance
    day_runs: int | None
    parallel: int

    @classmethod
    def of(cls, routine: Routine, defaults: Routines) -> "Caps":
        def chosen(own: int | None, default: int) -> int | None:
            return (default if own is None else own) or None

        return cls(
            run=Allowance(chosen(routine.max_tokens, defaults.max_tokens), routine.max_usd or None),
            day=Allowance(chosen(routine.day_tokens, defaults.day_tokens), routine.day_usd or None),
            day_runs=chosen(routine.day_runs, defaults.day_runs),
            parallel=routine.parallel or defaults.parallel,
        )


def is_routine_name(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def check_routine_name(name: str) -> str:
    if not is_routine_name(name):
        hint = "Use 1 to 40 letters, digits, '_' or '-', not starting with '-'."
        raise invalid(f"{name[:80]!r} is not a valid name for a routine.", hint)
    return name


def invalid(message: str, hint: str = "") -> PerdureError:
    return PerdureError("invalid_routine", message, hint)


def no_such_routine(name: str) -> PerdureError:
    return PerdureError("no_such_routine", f"There is no routine {name[:80]!r}.", "See `perdure routine list`.")


def workspace_gone(workspace: str) -> Problem:
    hint = "Put it back, or name another in the routine's file. For a named session, use `perdure sessions move`."
    return Problem("invalid_routine", f"The workspace {workspace} is gone.", hint)
