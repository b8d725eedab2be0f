"""The part of the audit for calls that overlap: each has one result, its own, and the model gets them in order."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from ....protocol.session import records as r
from . import script
from .evidence import Evidence
from .logs import calls_of, link_gave_up, lost_epochs, of_kind

Records = list[r.AnyRecord]


def results_come_once(evidence: Evidence) -> Iterator[str]:
    for session, log in evidence.logs.items():
        yield from _once(session, log)
    yield from _own(evidence)
    yield from _in_order(evidence)


def overlaps(log: Records) -> Iterator[r.Call]:
    """The calls that were dispatched while another was under way."""
    calls = {reply.seq: reply.calls for reply in of_kind(log, r.Reply)}
    under_way = set()
    for record in log:
        if isinstance(record, r.Result):
            under_way.discard((record.reply, record.index))
        elif isinstance(record, r.Dispatch):
            under_way.add((record.reply, record.index))
            if len(under_way) > 1:
                yield calls[record.reply][record.index]


def _once(session: str, log: Records) -> Iterator[str]:
    results = Counter((result.reply, result.index) for result in of_kind(log, r.Result))
    for reply in of_kind(log, r.Reply):
        for index in range(len(reply.calls)):
            if (count := results[reply.seq, index]) != 1:
                yield f"P3: call {index} of record {reply.seq} in {session} has {count} results"
    for call in overlaps(log):
        if call.name not in ("read_file", "delegate"):
            yield f"P3: {call.name} {call.arguments} began in {session} while another call was under way"


def _own(evidence: Evidence) -> Iterator[str]:
    lost = lost_epochs(evidence)
    for one in calls_of(evidence, "read_file", "delegate"):
        if not (one.dispatch and one.result) or one.result.status == "cancelled":
            continue
        text = one.result.text
        if one.call.name == "delegate":
            is_own = one.result.status != "ok" or script.conversation_of(text) == script.conversation_of(
                one.call.arguments
            )
        elif one.result.status == "ok":
            is_own = script.PAGES[one.arguments["path"]] in text
        else:
            is_own = one.dispatch.epoch in lost or one.abandoned or link_gave_up(evidence, one)
        if not is_own:
            yield f"P3: {one.where} has a result that is not its own: {text!r}"


def _in_order(evidence: Evidence) -> Iterator[str]:
    due: dict[str, list[tuple[str, str]]] = defaultdict(list)  # by the reply's text, whose mark no other has
    for log in evidence.logs.values():
        replies = {reply.seq: reply for reply in of_kind(log, r.Reply)}
        for result in sorted(of_kind(log, r.Result), key=lambda result: result.index):
            reply = replies[result.reply]
            due[reply.text].append((reply.calls[result.index].arguments, result.text))
    for served in evidence.served:
        if (sent := served.results) and sent.calls != due[sent.reply]:
            yield f"P3: {served.conversation} sent the results {sent.calls}, and its log has {due[sent.reply]}"
