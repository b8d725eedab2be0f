"""What a model's tokens cost: from the settings, else from the `genai-prices` package."""

import asyncio
import logging
import sys
from asyncio.subprocess import DEVNULL, PIPE
from pathlib import Path

import msgspec
from msgspec import Struct

from ....protocol import settings
from ....protocol.usage import Usage

LOOKUP_S = 30.0

_log = logging.getLogger(__name__)


class Rates(Struct, frozen=True):
    """Dollars for a million tokens, in a request whose input is over `above` tokens."""

    input: float
    output: float
    cache_read: float
    cache_written: float
    above: int = -1


class Listing(Struct, frozen=True):
    tiers: tuple[Rates, ...] = ()  # by `above`, ascending; none if the price is unknown
    window: int = 0

    def price(self, usage: Usage) -> float | None:
        rates = next((rates for rates in reversed(self.tiers) if usage.input > rates.above), None)
        if rates is None:
            return None
        fresh = max(0, usage.input - usage.cache_read - usage.cache_written)
        output = max(usage.output, (usage.total or 0) - usage.input)  # Gemini bills thinking that only its total shows
        cached = usage.cache_read * rates.cache_read + usage.cache_written * rates.cache_written
        return round((fresh * rates.input + output * rates.output + cached) / 1e6, 10)


def with_settings(listing: Listing, config: settings.Model) -> Listing:
    """Each price that is set replaces the listed one. With input or output still missing, the price is unknown."""
    given = (config.input_usd, config.output_usd, config.cached_usd)
    input, output, cached = (usd if usd is not None and 0 <= usd < 1e9 else None for usd in given)
    tiers = listing.tiers or ((Rates(0, 0, 0, 0),) if None not in (input, output) else ())
    changes: dict[str, float] = {}
    if input is not None:
        premium = 1.25 if config.provider == "anthropic" else 1.0  # for a write to the five-minute cache
        changes = {"input": input, "cache_read": input, "cache_written": input * premium}
    changes |= {name: usd for name, usd in (("output", output), ("cache_read", cached)) if usd is not None}
    return Listing(tuple(msgspec.structs.replace(rates, **changes) for rates in tiers), listing.window)


async def look_up(url: str, model: str) -> Listing:
    """In a process of its own: the package is slow to import and large, and a worker would keep it for good."""
    script = Path(__file__).with_name("catalogue.py")
    try:
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-P", script, url, model, stdin=DEVNULL, stdout=PIPE
        )
        try:
            printed, _ = await asyncio.wait_for(process.communicate(), LOOKUP_S)
        finally:
            if process.returncode is None:
                process.kill()
        return msgspec.json.decode(printed, type=Listing)
    except (OSError, ValueError) as error:
        _log.warning("could not look up the price of %s: %r", model, error)
        return Listing()
