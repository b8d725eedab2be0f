"""Each call with its dispatch and its result. Records name a call by place, never by the model's id, which repeats."""

from dataclasses import dataclass

from ..session import records as r


@dataclass(slots=True)
class PairedCall:
    reply: r.Reply
    index: int
    call: r.Call
    dispatch: r.Dispatch | None = None  # None if it never started, or came with history from elsewhere
    result: r.Result | None = None
    proposed: r.Diff | None = None  # the change that a person was asked about

    @property
    def is_check(self) -> bool:
        return isinstance(self.reply, r.Check)


class CallPairing:
    """Fed a log in order. It holds only the calls that still wait for a result."""

    def __init__(self) -> None:
        self.waiting: dict[tuple[int, int], PairedCall] = {}

    def take(self, entry: r.Entry) -> PairedCall | None:
        """The call that a dispatch or a result belongs to, brought up to date. None if its reply was lost."""
        if isinstance(entry, r.Reply):
            calls = enumerate(entry.calls)
            self.waiting = {(entry.seq, index): PairedCall(entry, index, call) for index, call in calls}
        elif isinstance(entry, r.End):
            self.waiting = {}
        elif isinstance(entry, r.Question) and not entry.relayed:
            if paired := self.waiting.get((entry.reply, entry.index)):
                paired.proposed = entry.diff
        elif isinstance(entry, r.Dispatch) and (paired := self.waiting.get((entry.reply, entry.index))):
            paired.dispatch = entry
            return paired
        elif isinstance(entry, r.Result) and (paired := self.waiting.pop((entry.reply, entry.index), None)):
            paired.result = entry
            return paired
        return None
