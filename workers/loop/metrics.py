"""What this loop has done since it started, for the metrics. The logs hold what must last."""

from bisect import bisect_left
from collections import defaultdict

from ...protocol.session import records as r

SYNC_BOUNDS_S = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, float("inf"))


class Metrics:
    def __init__(self) -> None:
        self.counts: defaultdict[str, float] = defaultdict(float)
        self.syncs = dict.fromkeys(SYNC_BOUNDS_S, 0)
        self.sync_seconds = 0.0

    def synced(self, seconds: float) -> None:
        self.syncs[SYNC_BOUNDS_S[bisect_left(SYNC_BOUNDS_S, seconds)]] += 1
        self.sync_seconds += seconds

    def logged(self, record: r.AnyRecord) -> None:
        match record:
            case r.End():
                self.counts[f"turns_{record.outcome}"] += 1
            case r.Resume():
                self.counts["resumes"] += 1
            case r.Request():
                self.counts["requests"] += 1
            case r.Dispatch():
                self.counts["calls"] += 1
            case r.Reply(usage=usage) | r.Summary(usage=usage) | r.Miss(usage=usage) if usage:
                self.counts["input_tokens"] += usage.input
                self.counts["output_tokens"] += usage.output
                self.counts["cached_tokens"] += usage.cache_read
                self.counts["cost_usd"] += usage.usd or 0.0
