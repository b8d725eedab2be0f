"""Making the log of a session "s", and putting one thing wrong in it. A record's time is its `seq`."""

from msgspec.structs import replace

from perdure.protocol.session import records as r
from perdure.supervisor.ops.chaos.audit import audit

DONE = r.End(outcome="done", stop_reason="end_turn")
NOTHING = r.Notice(text="")


def log_of(*turns, parent=None):
    """Each turn has its records by `seq`, from 2."""
    log = [r.Start(seq=1, format=2, uid="u", workspace="/w", system="", tools=[], parent=parent)]
    for turn, records in enumerate(turns, 1):
        log += [replace(record, seq=seq, time=float(seq), turn=turn) for seq, record in records.items()]
    return log


def change(evidence, seq, **fields):
    evidence.logs["s"][seq - 1] = replace(evidence.logs["s"][seq - 1], **fields)


def swap(evidence, seq, record):
    turn = evidence.logs["s"][seq - 1].turn
    evidence.logs["s"][seq - 1] = replace(record, seq=seq, time=float(seq), turn=turn)


def is_found(evidence, promise, words):
    return any(breach.startswith(f"{promise}:") and words in breach for breach in audit(evidence))
