"""Token counts: what a provider reported for one request, and what they add up to."""

from msgspec import Struct


class Usage(Struct, frozen=True, omit_defaults=True):
    """One request, as its provider reported it. `input` includes what was read from and written to a cache."""

    input: int = 0
    output: int = 0
    total: int | None = None
    cache_read: int = 0
    cache_written: int = 0
    usd: float | None = None  # None where the model's price is unknown


class Totals(Struct, frozen=True):
    """A sum of requests. None means unknown, and stays unknown whatever is added to it."""

    input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int | None = 0  # the provider's own totals, never input plus output
    unreported_rounds: int = 0
    cached_tokens: int = 0
    cost_usd: float | None = 0.0
    budget_tokens: int = 0  # what limits count: input and output, and an estimate for each unreported round
    budget_usd: float = 0.0

    @classmethod
    def of(cls, usage: Usage) -> "Totals":
        tokens = usage.input + usage.output
        return cls(usage.input, usage.output, usage.total, 0, usage.cache_read, usage.usd, tokens, usage.usd or 0.0)

    def __add__(self, other: "Totals") -> "Totals":
        total = self.total_tokens
        cost = self.cost_usd
        return Totals(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            None if total is None or other.total_tokens is None else total + other.total_tokens,
            self.unreported_rounds + other.unreported_rounds,
            self.cached_tokens + other.cached_tokens,
            None if cost is None or other.cost_usd is None else round(cost + other.cost_usd, 10),
            self.budget_tokens + other.budget_tokens,
            round(self.budget_usd + other.budget_usd, 10),
        )


def estimate_tokens(text: str) -> int:
    """Four bytes a token: near enough to decide when to compact, and corrected by every report."""
    return (len(text) if text.isascii() else len(text.encode())) // 4
