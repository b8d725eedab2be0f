"""A script: given a server's address, a model's name and the time, print its `prices.Listing` from `genai-prices`."""

import json
import sys
from datetime import UTC, datetime
from typing import Any

from genai_prices import Usage, calc_price
from genai_prices.types import ModelPrice, TieredPrices

DAY_S = 86_400


def listing(url: str, model: str, now: int) -> dict[str, Any]:
    """For the day from `now`. By address as well as name, since each reseller of a model has its own price."""
    try:
        found = calc_price(Usage(input_tokens=0), model, provider_api_url=url).model
    except LookupError:
        return {}
    start = now - now % 60
    periods: list[dict[str, Any]] = []
    last = None
    for minute in range(start, start + DAY_S, 60):  # asked, so that the package's rules need not be known here
        if (prices := found.get_prices(datetime.fromtimestamp(minute, UTC))) is not last:
            periods.append({"since": minute, "tiers": _tiers(prices)})
        last = prices
    return {"periods": periods, "until": start + DAY_S, "window": found.context_window or 0}


def _tiers(listed: ModelPrice) -> list[dict[str, float]]:
    prices = {
        "input": listed.input_mtok,
        "output": listed.output_mtok,
        "cache_read": listed.input_mtok if listed.cache_read_mtok is None else listed.cache_read_mtok,
        "cache_written": listed.input_mtok if listed.cache_write_mtok is None else listed.cache_write_mtok,
    }
    starts = {tier.start for price in prices.values() if isinstance(price, TieredPrices) for tier in price.tiers}
    return [{"above": n} | {name: _rate(price, n) for name, price in prices.items()} for n in sorted({-1, *starts})]


def _rate(price: Any, above: int) -> float:
    if isinstance(price, TieredPrices):
        price = next((tier.price for tier in reversed(price.tiers) if tier.start <= above), price.base)
    return float(price or 0)


if __name__ == "__main__":
    print(json.dumps(listing(sys.argv[1], sys.argv[2], int(sys.argv[3]))))
