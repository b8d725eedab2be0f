"""A script: given a server's address and a model's name, print the `prices.Listing` that `genai-prices` has for it."""

import json
import sys
from typing import Any

from genai_prices import Usage, calc_price
from genai_prices.types import TieredPrices


def listing(url: str, model: str) -> dict[str, Any]:
    """By address as well as name, since each reseller of a model has its own price."""
    try:
        found = calc_price(Usage(input_tokens=0), model, provider_api_url=url)
    except LookupError:
        return {}
    listed = found.model_price
    prices = {
        "input": listed.input_mtok,
        "output": listed.output_mtok,
        "cache_read": listed.input_mtok if listed.cache_read_mtok is None else listed.cache_read_mtok,
        "cache_written": listed.input_mtok if listed.cache_write_mtok is None else listed.cache_write_mtok,
    }
    starts = {tier.start for price in prices.values() if isinstance(price, TieredPrices) for tier in price.tiers}
    tiers = [{"above": n} | {name: _rate(price, n) for name, price in prices.items()} for n in sorted({-1, *starts})]
    return {"tiers": tiers, "window": found.model.context_window or 0}


def _rate(price: Any, above: int) -> float:
    if isinstance(price, TieredPrices):
        price = next((tier.price for tier in reversed(price.tiers) if tier.start <= above), price.base)
    return float(price or 0)


if __name__ == "__main__":
    print(json.dumps(listing(*sys.argv[1:])))
