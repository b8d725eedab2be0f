"""What a model's tokens cost: from the settings, else from the `genai-prices` package."""

import logging
import math
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from .....protocol import settings
from .....protocol.session.usage import Usage
from ..subprocesses import run_script

LOOKUP_S = 30.0
LOOK_AGAIN_S = 60.0  # after a lookup that failed
CACHE_WRITE_PREMIUM = 1.25  # Anthropic's and OpenAI's; others report no writes

_log = logging.getLogger(__name__)


class Rates(Struct, frozen=True):
    """Dollars for a million tokens, in a request whose input is over `above` tokens."""

    input: float
    output: float
    cache_read: float
    cache_written: float
    above: int = -1


class Period(Struct, frozen=True):
    since: float = 0.0  # seconds since 1970
    tiers: tuple[Rates, ...] = ()  # by `above`, ascending; none if the price is unknown

    def price(self, usage: Usage) -> float | None:
        rates = next((rates for rates in reversed(self.tiers) if usage.input > rates.above), None)
        if rates is None:
            return None
        fresh = max(0, usage.input - usage.cache_read - usage.cache_written)
        output = max(usage.output, (usage.total or 0) - usage.input)  # Gemini bills thinking that only its total shows
        cached = usage.cache_read * rates.cache_read + usage.cache_written * rates.cache_written
        return round((fresh * rates.input + output * rates.output + cached) / 1e6, 10)

    @property
    def dearer_above(self) -> int:
        """The input past which a request costs more for each token, or 0."""
        return next((rates.above for rates in self.tiers if rates.input > self.tiers[0].input), 0)


class Listing(Struct, frozen=True):
    periods: tuple[Period, ...] = (Period(),)  # by `since`, ascending
    until: float = math.inf
    window: int = 0

    def holds_at(self, now: float) -> bool:
        return self.periods[0].since <= now < self.until

    def at(self, now: float) -> Period:
        return next((period for period in reversed(self.periods) if period.since <= now), self.periods[0])


FREE = Listing((Period(tiers=(Rates(0, 0, 0, 0),)),))


def with_settings(listing: Listing, config: settings.Model) -> Listing:
    """Each price that is set replaces the listed one. With input or output still missing, the price is unknown."""
    given = (config.input_usd, config.output_usd, config.cached_usd)
    input, output, cached = (usd if usd is not None and 0 <= usd < 1e9 else None for usd in given)
    unlisted = FREE.periods[0].tiers if None not in (input, output) else ()
    changes: dict[str, float] = {}
    if input is not None:
        changes = {"input": input, "cache_read": input, "cache_written": input * CACHE_WRITE_PREMIUM}
    changes |= {name: usd for name, usd in (("output", output), ("cache_read", cached)) if usd is not None}
    periods = tuple(
        Period(period.since, tuple(replace(rates, **changes) for rates in period.tiers or unlisted))
        for period in listing.periods
    )
    return replace(listing, periods=periods)


async def look_up(url: str, model: str, now: float) -> Listing:
    """In a process of its own: the package is slow to import and large, and a worker would keep it for good."""
    script = Path(__file__).with_name("look_up_price.py")
    try:
        printed = await run_script(script, url, model, int(now), timeout_s=LOOKUP_S)
        return msgspec.json.decode(printed, type=Listing)
    except (OSError, ValueError) as error:
        _log.warning("could not look up the price of %s: %r", model, error)
        return Listing(until=now + LOOK_AGAIN_S)
