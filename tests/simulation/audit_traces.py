"""The memory worker hears of each ended turn if traces are on, and the turn's records make a whole trace."""

from perdure.protocol.session import records as r
from perdure.workers.memory.traces.spans import Source, spans_of


def ended_turns_have_traces(world, id, log):
    if not world.schedule.has_traces:
        if world.traced:
            yield "traces are off, and the memory worker was asked for one"
        return
    if any(isinstance(entry, r.Damage) for entry in log):
        return
    driven = {record.turn for record in log if isinstance(record, r.User) and record.run}  # not forked or imported
    for end in (record for record in log if isinstance(record, r.End) and record.turn in driven):
        if world.schedule.fault == "none" and (id, end.turn) not in world.traced:
            yield f"nobody asked for the trace of turn {end.turn} of {id}"
        records = [record for record in log if record.turn == end.turn]
        requests = sum(isinstance(record, r.Request) for record in records)
        calls = sum(len(record.calls) for record in records if isinstance(record, r.Reply))
        spans = spans_of(Source(id, log[0], {}), records)
        if not len(spans) == len({span.id for span in spans}) == 1 + requests + calls:
            yield f"turn {end.turn} of {id} has {requests} requests, {calls} calls and {len(spans)} spans"
