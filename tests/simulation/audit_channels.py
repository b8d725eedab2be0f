"""P10: what the logs of sessions and routines have to tell, against what the services were given.

What is due is worked out here from the records. Only the recipe for the key of a message is the loop's.
"""

import re
from collections import Counter, defaultdict
from itertools import pairwise
from math import inf
from pathlib import Path
from typing import NamedTuple

from perdure.protocol.channels import records as cr
from perdure.protocol.routines import records as rr
from perdure.protocol.session import records as r
from perdure.protocol.store import codec, untold
from perdure.protocol.store.channel_log import ChannelLog

from .audit_routines import History
from .disk import Disk
from .transport import CHAT

OUTCOMES = {"allow": "Allowed", "deny": "Denied", "expired": "Nobody answered", "": "Its turn ended"}
BUDGET_ALERT = "A budget is spent"
# What a channel says by itself. audit_chats.py counts those that a command is owed.
REPLIES = re.compile(
    "Stopping turn|No turn is running|Your next message begins|Write, and the agent|That is queued|That message had no"
    "|That question is no longer|No question is open|Say which|There is no session|Session \\S+ has had|Nothing was"
    f"|{'|'.join(OUTCOMES.values())}|{BUDGET_ALERT}"
)


class Due(NamedTuple):
    """One message that one record has for one chat."""

    channel: str
    chat: str  # "" for the one that gets reports
    key: str
    folder: Path  # of the record's log
    record: object
    words: list[str]  # that it must hold
    since: int  # the first record of the work that it tells of
    is_optional: bool = False

    def __str__(self):
        return f"record {self.record.seq} of {self.folder.name} ({type(self.record).__name__})"


class Ledger(list):
    """A channel's entries, with its service and what that was given of each message."""

    def __init__(self, world, name):
        stored = ChannelLog(world.home, name, Disk(world.medium))
        world.medium.undelete(stored.folder, lambda name: name.endswith(".jsonl"))
        stored = ChannelLog(world.home, name, Disk(world.medium))
        super().__init__(entry for segment in stored.segments for entry in stored.scan(segment).entries)
        self.name = name
        self.folder = stored.folder
        self.server = world.transport.servers[name]
        self.posted = {record.key: record for record in self.of(cr.Posted)}
        self.dropped = {record.key for record in self.of(cr.Dropped)}
        self.arrivals = defaultdict(list)
        for arrival in self.server.arrivals:
            self.arrivals[arrival.key].append(arrival)
        backup = world.transport.backup
        self.backup_seq = backup.seqs.get(self.folder, 0) if backup else 0
        self.restored_at = backup.arrivals[name] if backup else inf  # the number of the first arrival after that

    def of(self, kind):
        return [entry for entry in self if isinstance(entry, kind)]

    def text(self, key):
        parts = {arrival.part: arrival.text for arrival in self.arrivals.get(key, ())}
        return "\n".join(parts.values())

    def is_given_up(self, key):
        return key in self.dropped or (key in self.posted and self.posted[key].seq <= self.backup_seq)


def backlog(world):
    """Once all is calm."""
    disk = Disk(world.medium)
    for name, server in world.transport.servers.items():
        if marks := untold.marks(world.home, name, disk):
            yield f"P10: channel {name} is left with the marks {list(map(str, marks))}"
        state = ChannelLog(world.home, name, disk).state()
        if state.outgoing or state.unhandled:
            yield f"P10: channel {name} is left with {list(state.outgoing)} to send, and {state.unhandled} to handle"
        if server.confirmed < len(server.written):
            yield f"P8: channel {name} never acknowledged {server.written[-1][0].key}"


def all_due(world, logs, owners, ledgers):
    dues = [due for id, log in logs.items() if not log.is_copy for due in _of_session(world, id, log, ledgers)]
    return dues + [due for owner in owners for due in _of_routine(world, owner, logs)]


def news_arrives(world, logs, dues, ledgers):
    for ledger in ledgers.values():
        own = [due for due in dues if due.channel == ledger.name]
        faults = [
            *(f"{due} {fault}" for due in own for fault in _is_told(world, ledger, due)),
            *(
                f"the message {key} {fault}"
                for key in {**ledger.posted, **ledger.arrivals}
                for fault in _is_sent(ledger, key)
            ),
            *_posted_once(world, ledger),
            *_in_order(ledger, own),
            *_nothing_else(ledger, own),
            *_alerts_of_budgets(world, logs, ledger),
        ]
        yield from (f"P10: in channel {ledger.name}, {fault}" for fault in faults)


def closing(log, question):
    """The record with which it stopped being open."""
    for record in log:
        if not isinstance(record, r.Damage) and record.seq > question.seq and record.turn == question.turn:
            is_of_call = isinstance(record, r.CallRecord) and _call(record) == _call(question)
            if is_of_call or isinstance(record, r.End):
                return record
    return None


def _call(record):
    return record.reply, record.index


def _of_session(world, id, log, ledgers):
    folder = world.home.session(id)
    queued = {}
    user = reply = None
    chats = []

    def dues(prompt, addresses, words, is_optional=False, since=0):
        for channel, chat in _places(world, addresses, prompt.notify, log[0].uid, record, ledgers):
            key = cr.digest(log[0].uid, record.seq, record.time, chat)
            yield Due(channel, chat, key, folder, record, words, since or prompt.seq, is_optional)

    for record in log:
        match record:
            case r.Queued():
                queued[record.seq] = record.prompt
            case r.Withdrawn() if prompt := queued.get(record.queued):
                words = ["This will not run", prompt.content[:40], record.reason]
                yield from dues(prompt, [prompt.reply_to], words, since=record.queued)
            case r.User():
                user, reply, chats = record, None, [record.reply_to]
            case _ if isinstance(record, r.Damage) or user is None or record.turn != user.turn:
                pass
            case r.Steer():
                chats.append(record.reply_to)
            case r.Reply() if not isinstance(record, r.Check):
                reply = record
            case r.Park():
                yield from dues(user, chats, ["Waiting"], is_optional=True)
            case r.Question():
                for due in dues(user, chats, ["asks for permission", record.about.name, "deny"]):
                    yield due
                    yield from _outcome(due, closing(log, record), ledgers[due.channel])
            case r.End():
                yield from dues(user, chats, _last_words(record, reply))


def _places(world, chats, reports, uid, record, ledgers):
    """A chat that is to get both an answer and the report gets one message, under either address.

    It may get two if the reports have moved, since it may no longer be the same chat.
    """
    places = list(dict.fromkeys(address.partition(":")[::2] for address in (*reports, *chats) if address))
    both = [(CHAT, ""), (CHAT, world.transport.report_chats[0])]
    if not set(both) <= set(places):
        return places
    told = [place for place in both if cr.digest(uid, record.seq, record.time, place[1]) in ledgers[CHAT].posted]
    return [place for place in places if place not in both] + (told or both)[: 1 + world.transport.moves_reports]


def _last_words(end, reply):
    if end.problem:
        return ["failed", end.problem.message]
    if end.outcome == "cancelled":
        return ["cancelled"]
    return ["refused"] if end.refusal else [reply.text] if reply else []


def _outcome(asked, record, ledger):
    if record:
        key = next((one.key for one in ledger.posted.values() if one.settles == asked.key), "")
        verdict = getattr(record, "verdict", "").removesuffix("_always")
        yield asked._replace(key=key, record=record, words=[OUTCOMES[verdict]])


def _of_routine(world, owner, logs):
    alerted = [name for name, config in world.settings.channels.items() if config.alerts]
    for record in History(world, owner.name, logs):
        match record:
            case rr.Finished(outcome="failed", turn=0):
                addresses = owner.routine.notify
            case rr.Paused(by="failures") | rr.Capped():
                addresses = (*owner.routine.notify, *alerted)
            case _:
                continue
        for channel, chat in dict.fromkeys(address.partition(":")[::2] for address in addresses):
            key = cr.digest(owner.name, record.seq, record.time, chat)
            folder = world.home.routine_logs / owner.name
            yield Due(channel, chat, key, folder, record, [owner.name, record.reason], record.seq)


def _is_told(world, ledger, due):
    arrivals = ledger.arrivals.get(due.key, [])
    backup = world.transport.backup
    is_old = backup and due.since <= backup.seqs.get(due.folder, 0)
    if is_old and any(arrival.number >= ledger.restored_at for arrival in arrivals):
        yield "is of work in a backup, and was told after the restore"
    if arrivals and codec.encode(due.record) not in arrivals[0].durable.get(due.folder, b""):
        yield "was told before it was durable"
    wanted = [due.chat] if due.chat else ["", *world.transport.report_chats]
    if stray := [arrival.sending.chat for arrival in arrivals if arrival.sending.chat not in wanted]:
        yield f"was told to {stray[0]}"
    if is_old or due.key in ledger.dropped:
        return
    if not arrivals and not due.is_optional:
        yield f"was never told to {due.chat or 'the chat for reports'}"
    text = "".join(ledger.text(due.key).split())
    for words in due.words if arrivals else ():
        if "".join(words.split()) not in text:
            yield f"was told without {words[:40]!r}"


def _is_sent(ledger, key):
    arrivals = ledger.arrivals.get(key, [])
    if (posted := ledger.posted.get(key)) is None:
        yield "was sent, and is not in the log"
        return
    if arrivals and b'"%s"' % key.encode() not in arrivals[0].durable[ledger.folder]:
        yield "was sent before it was durable"
    if posted.seq <= ledger.backup_seq and any(arrival.number >= ledger.restored_at for arrival in arrivals):
        yield "is in a backup, and was sent after the restore"
    if key in ledger.dropped and key not in ledger.server.refused:
        yield "was given up, although the service would take it"
    # If the reports have moved, the chat that they left may have a beginning.
    parts = [arrival.part for arrival in arrivals if arrival.sending.chat == arrivals[-1].sending.chat]
    count = len(set(parts)) if ledger.is_given_up(key) else len(posted.parts)
    if parts != sorted(parts) or set(parts) != set(range(count)):
        yield f"has {len(posted.parts)} parts, and its chat got {parts}"
    for first, again in pairwise(arrivals):
        is_repeat = (first.part, first.sending.chat) == (again.part, again.sending.chat)
        if is_repeat and not (again.is_labelled or again.sending.replaces):  # an edit shows nothing twice
            yield f"had part {again.part} repeated without a label"
        if is_repeat and first.text != again.text:
            yield f"had part {again.part} repeated with other words"


def _posted_once(world, ledger):
    """A report that was half sent when the reports moved is posted anew."""
    for key, count in Counter(record.key for record in ledger.of(cr.Posted)).items():
        posted = ledger.posted[key]
        if count > 1 + (world.transport.moves_reports and not posted.chat and len(posted.parts) > 1):
            yield f"the message {key} was posted {count} times"


def _in_order(ledger, dues):
    """The outcome of a question comes before whatever else its last record has to tell."""
    lines = defaultdict(list)
    for due in dues:
        if due.key in ledger.arrivals:
            lines[due.folder, due.chat].append(due)
    for line in lines.values():
        for first, second in pairwise(sorted(line, key=lambda due: due.record.seq)):
            is_later = ledger.arrivals[first.key][-1].number > ledger.arrivals[second.key][0].number
            if is_later and first.record.seq < second.record.seq:
                yield f"{first} was told after {second}"


def _nothing_else(ledger, dues):
    for key in sorted(ledger.arrivals.keys() - {due.key for due in dues}):
        if not REPLIES.match(text := ledger.text(key)):
            yield f"the message {key} tells of no record: {text[:60]!r}"


def _alerts_of_budgets(world, logs, ledger):
    """The runs of one routine that stop for want of budget have one alert a day."""
    days = {
        record.time // 86_400
        for log in logs.values()
        if log[0].source.startswith("routine:")
        for record in log
        if isinstance(record, r.End) and record.problem and record.problem.type == "budget_exceeded"
    }
    is_told_anyway = any(address.startswith(ledger.name) for address in world.transport.notify)
    due = len(days) * (world.settings.channels[ledger.name].alerts and not is_told_anyway)
    alerts = sum(one.parts[0][0].text.startswith(BUDGET_ALERT) for one in ledger.posted.values())
    if alerts > due or (alerts < due and not world.transport.backup):
        yield f"{alerts} alerts of a budget were posted, and {due} were due"
