"""Limits on tokens and money. They are checked before each request, against figures that come from the logs."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import msgspec

from ....protocol.errors import PerdureError
from ....protocol.paths import Home
from ....protocol.session.billing import DAY_S, day_of
from ....protocol.session.records import Allowance, Request
from ....protocol.session.state import State
from ....protocol.session.usage import Totals
from ....protocol.settings import Limits
from ....protocol.store.disk import Disk, write_whole
from ....protocol.store.reader import Log, session_ids

PLENTY_TOKENS = 8192  # no cap is asked for from here up, since providers refuse one above their own


def allowance(state: State, limits: Limits) -> Allowance:
    """What the session may spend in all: its parent's remainder if it has a parent, else the settings' limit."""
    given = state.turn.user.allowance if state.turn else None
    return given or Allowance(limits.session_tokens or None, limits.session_usd or None)


def remainder(state: State, limits: Limits) -> Allowance:
    whole, used = allowance(state, limits), state.usage
    return Allowance(
        None if whole.tokens is None else whole.tokens - used.budget_tokens,
        None if whole.usd is None else whole.usd - used.budget_usd,
    )


def check(scope: str, limit: Allowance, used: Totals, request: Request) -> None:
    """`scope` is "session" or "day". The request's input must fit."""
    hint = "Start a new session" if scope == "session" else "Wait for midnight UTC"
    if limit.tokens is not None and used.budget_tokens + request.estimate > limit.tokens:
        message = (
            f"The {scope} has used {used.budget_tokens} of its {limit.tokens} tokens, "
            f"and the next request needs about {request.estimate}."
        )
        raise PerdureError("budget_exceeded", message, f"{hint}, or raise limits.{scope}_tokens.")
    if limit.usd is not None and used.budget_usd + request.estimate_usd > limit.usd:
        message = (
            f"The {scope} has used ${used.budget_usd:.4f} of its ${limit.usd:.4f}, "
            f"and the next request needs about ${request.estimate_usd:.4f}."
        )
        raise PerdureError("budget_exceeded", message, f"{hint}, or raise limits.{scope}_usd.")


def output_room(limit: Allowance, used: Totals, request: Request, usd_per_token: float) -> int:
    """The output that the budget can still pay for, up to PLENTY_TOKENS."""
    room: float = PLENTY_TOKENS
    if limit.tokens is not None:
        room = min(room, limit.tokens - used.budget_tokens - request.estimate)
    if limit.usd is not None and usd_per_token:
        room = min(room, (limit.usd - used.budget_usd - request.estimate_usd) / usd_per_token)
    return max(1, int(room))


def unknown_price(model: str) -> PerdureError:
    message = f"A limit in dollars is set, and the price of the model {model!r} is unknown."
    return PerdureError("unknown_price", message, "Set model.input_usd and model.output_usd, or limit tokens instead.")


class Day:
    """What all sessions have spent today. The logs are read only once a daily limit needs them."""

    def __init__(self, home: Home, disk: Disk, now: Callable[[], float]) -> None:
        self._home, self._disk, self._now = home, disk, now
        self._day = 0
        self._by_uid: dict[str, Totals] = {}
        self._sum = Totals()
        self._reading: asyncio.Task[None] | None = None

    async def load(self) -> None:
        self._reading = self._reading or asyncio.ensure_future(self._read())
        await asyncio.shield(self._reading)

    def spent(self) -> Totals:
        if (today := day_of(self._now())) != self._day:
            self._day, self._by_uid, self._sum = today, {}, Totals()
        return self._sum

    def note(self, state: State) -> None:
        """Call after each record that may have cost something."""
        if self._reading and state.start and state.day == day_of(self._now()):
            self._set(state.start.uid, state.day_usage)

    def keep(self, state: State) -> None:
        """Before a session is deleted, since that must not give today's spending back. It blocks."""
        disk, folder, today = self._disk, self._home.spent, day_of(self._now())
        with suppress(OSError):  # deleting is how a full disk is relieved, so it cannot depend on writing
            for name in disk.names(folder):
                if not name.startswith(f"{today}-"):
                    disk.remove(folder / name)
            if state.start and state.day == today:
                disk.make_folder(folder)
                write_whole(disk, folder / f"{today}-{state.start.uid}", msgspec.json.encode(state.day_usage))

    def _set(self, uid: str, usage: Totals) -> None:
        total, old = self.spent(), self._by_uid.get(uid, Totals())
        self._by_uid[uid] = usage
        tokens, usd = usage.budget_tokens - old.budget_tokens, usage.budget_usd - old.budget_usd
        self._sum = total + Totals(budget_tokens=tokens, budget_usd=usd)

    async def _read(self) -> None:
        found = await asyncio.to_thread(self._scan, today := day_of(self._now()))
        for uid, usage in found.items():
            if uid not in self._by_uid and today == day_of(self._now()):  # what was noted meanwhile is newer
                self._set(uid, usage)

    def _scan(self, today: int) -> dict[str, Totals]:
        home, disk, found = self._home, self._disk, dict[str, Totals]()
        with suppress(OSError):
            for session in session_ids(home, disk):
                with suppress(PerdureError, OSError):
                    log = Log(home, session, disk)
                    if disk.modified(log.path(log.segments[-1])) >= today * DAY_S:
                        state = log.state()
                        found |= {state.start.uid: state.day_usage} if state.start and state.day == today else {}
            for day, _, uid in (name.partition("-") for name in disk.names(home.spent)):
                if day == str(today):
                    with suppress(ValueError):
                        found.setdefault(uid, msgspec.json.decode(disk.read(home.spent / f"{day}-{uid}"), type=Totals))
        return found
