"""P8 for chats: what people wrote and meant, against the logs of the sessions and what the chats were told.

A channel's own log says when a message was heard, what it was taken for, and why it was skipped.
"""

from collections import Counter, defaultdict
from itertools import pairwise

from perdure.protocol.channels import records as cr
from perdure.protocol.messages import loop as m
from perdure.protocol.session import records as r

from .audit_channels import Ledger, all_due, closing, news_arrives
from .chats import GONE
from .people import STRANGER
from .transport import CHAT

INSTANT_S = 0.001  # to which records round their times
UNCONFIRMED_S = 120.0  # that a reply waits for the id of a message which is still being sent
SKEW_S = 5.0
OWED = {  # the replies of which each such command gets one
    "stop": ("Stopping turn", "No turn is running"),
    "new": ("Your next message begins",),
    "status": ("This chat's id",),
    "help": ("Write, and the agent",),
}


class Chats:
    """All that the audits of this file look at."""

    def __init__(self, world, logs, people, ledger, dues):
        self.world = world
        self.logs = {id: log for id, log in logs.items() if not log.is_copy}
        self.ledger = ledger
        self.dues = {due.key: due for due in dues}
        self.heard = {record.key: record for record in ledger.of(cr.Heard)}
        self.handled = {record.key: record for record in ledger.of(cr.Handled)}
        written = sorted((act for person in people for act in person.acts), key=lambda act: int(act.incoming.key[1:]))
        self.of_strangers = [act for act in written if act.incoming.sender == STRANGER]
        self.acts = [act for act in written if act.incoming.sender != STRANGER]
        self.fates = defaultdict(list)  # by prompt: each record that began it or withdrew it, with its session
        for id, log in self.logs.items():
            queued = {record.seq: record.prompt for record in log if isinstance(record, r.Queued)}
            for record in log:
                if isinstance(record, r.User | r.Steer):
                    self.fates[record.content].append((id, record))
                elif isinstance(record, r.Withdrawn) and record.queued in queued:
                    self.fates[queued[record.queued].content].append((id, record))

    def time(self, record):
        return self.world.true_time[record.time]

    def is_excused(self, act):
        """A first sync took it for history, or a restore came before it had been carried out."""
        key = act.incoming.key
        if key not in self.heard:
            return key in self.ledger.server.passed_over
        return key not in self.handled and self.heard[key].seq <= self.ledger.backup_seq

    def knew_id(self, act):
        """Whether the id of the message that this replies or reacts to had come back, or would have in a short wait.

        A service that takes keys gives the same id to a repeat. Any other never names a copy whose response was lost.
        """
        heard = self.heard[act.incoming.key]
        sent = next((sent for sent in self.ledger.of(cr.Sent) if sent.message == act.about.id), None)
        return bool(sent) and (sent.seq < heard.seq or self.time(heard) < act.time + UNCONFIRMED_S - INSTANT_S)


def channels_hold(world, logs, clients, owners, people):
    ledgers = {name: Ledger(world, name) for name in world.transport.servers}
    dues = all_due(world, logs, owners, ledgers)
    yield from news_arrives(world, logs, dues, ledgers)
    chats = Chats(world, logs, people, ledgers[CHAT], dues)
    checks = (_heard_once, _prompts_begin_once, _prompts_find_their_session, _answers_count, _commands_get_one_reply)
    faults = [fault for check in checks for fault in check(chats)]
    faults += [*_answers_were_meant(chats, clients), *_stops_hit_their_turn(chats)]
    yield from (f"P8: {fault}" for fault in faults)


def _named(act):
    return f"{act.incoming.key} ({act.kind} {act.incoming.text[:20]!r})"


def _heard_once(chats):
    counts = Counter(record.key for record in chats.ledger.of(cr.Heard))
    for act in chats.of_strangers:
        if counts[act.incoming.key] or (act.prompt and chats.fates[act.prompt]):
            yield f"{_named(act)} is a stranger's, and was heard"
    for act in chats.acts:
        key = act.incoming.key
        if counts[key] > 1:
            yield f"{_named(act)} was heard {counts[key]} times"
        if key not in chats.handled and not chats.is_excused(act):
            yield f"{_named(act)} was never carried out"
        skipped = key in chats.handled and chats.handled[key].skipped
        may_be_pruned = act.about and chats.world.settings.routines.keep_days and "no session" in str(skipped)
        if skipped and not (may_be_pruned or any(file.name == GONE for file in act.incoming.files)):
            yield f"{_named(act)} was skipped for no good reason: {skipped}"


def _prompts_begin_once(chats):
    begun = defaultdict(list)
    for act in (act for act in chats.acts if act.prompt):
        fates = chats.fates[act.prompt]
        handled = chats.handled.get(act.incoming.key)
        due = 0 if handled and handled.skipped else 1
        if len(fates) > due or (len(fates) < due and not chats.is_excused(act)):
            yield f"{_named(act)} began or was withdrawn {len(fates)} times"
        for id, record in fates[:1]:
            if isinstance(record, r.Withdrawn):
                yield from [f"{_named(act)} was withdrawn by nobody"] * ("backup" not in record.reason)
                continue
            begun[id, act.incoming.chat].append((act, record))
            if record.reply_to != f"{CHAT}:{act.incoming.chat}" or len(record.files) != len(act.incoming.files):
                yield f"{_named(act)} is logged for {record.reply_to!r}, with {len(record.files)} files"
    for line in begun.values():
        for (first, earlier), (second, later) in pairwise(line):
            if earlier.seq > later.seq:
                yield f"{_named(second)} overtook {_named(first)} as a {type(later).__name__}"


def _prompts_find_their_session(chats):
    """A chat has one session from each `/new` to the next, and a reply goes to that of the message it replies to."""
    news = Counter()
    stretches = {}  # the chat and the count of its `/new`s, by session
    for act in chats.acts:
        chat = act.incoming.chat
        news[chat] += act.kind == "new" and act.incoming.key in chats.heard
        sessions = [id for id, _ in chats.fates[act.prompt][:1]] if act.prompt else []
        if (heard := chats.heard.get(act.incoming.key)) and isinstance(heard.action, cr.Stop | cr.Status):
            sessions = [heard.action.session]
        for id in sessions:
            due = chats.dues.get(act.about.key) if act.about and chats.knew_id(act) else None
            if due and due.folder.parent == chats.world.home.sessions:
                yield from [f"{_named(act)} replies to {due}, and went to {id}"] * (id != due.folder.name)
            elif stretches.setdefault(id, (chat, news[chat])) != (chat, news[chat]):
                yield f"{_named(act)} went to {id}, which is another chat's or from before a /new"
    if len(set(stretches.values())) < len(stretches):
        yield f"a chat changed its session without a /new: {stretches}"


def _answers_were_meant(chats, clients):
    """A bare command names no question, so it may be taken for any that its chat had been shown when it was written."""
    meant = {(one.session, one.question, one.verdict) for client in clients for one in client.asked(m.Decide)}
    for act in chats.acts:
        shown = chats.ledger.server.arrivals[: act.seen] if act.kind == "bare" else [act.about] * bool(act.verdict)
        keys = {one.key for one in shown if one.sending.chat == act.incoming.chat and one.key in chats.dues}
        heard = chats.heard.get(act.incoming.key)
        if heard and isinstance(answer := heard.action, cr.Answer):
            due = chats.dues.get(answer.question)
            if due and (answer.question in keys or (act.kind == "bare" and _is_within_skew(chats, act, heard))):
                meant.add((due.folder.name, due.record.seq, act.verdict))
            else:
                yield f"{_named(act)} was taken to answer {due}, which it did not mean"
    for id, log in chats.logs.items():
        own = {record.seq for record in log if isinstance(record, r.Question) and not record.relayed}
        for answer in (record for record in log if isinstance(record, r.Answer) and record.verdict != "expired"):
            # An answer is passed on between a parent and its child, and a client may give it at either.
            is_passed_on = log[0].parent or (answer.question not in own and any(one.session == id for one in clients))
            if not is_passed_on and (id, answer.question, answer.verdict) not in meant:
                yield f"question {answer.question} of {id} got the answer {answer.verdict}, which nobody meant for it"


def _is_within_skew(chats, act, heard):
    """The clocks of a host and a service differ, so a question that arrived just after a bare command may take it."""
    key = heard.action.question
    own = [one for one in chats.ledger.of(cr.Tried | cr.Sent) if one.key == key and one.seq < heard.seq]
    posted = chats.ledger.posted.get(key)
    has_arrived = posted and sum(isinstance(one, cr.Sent) for one in own) >= len(posted.parts)
    return has_arrived and own[-2].chat == act.incoming.chat and own[0].time <= act.incoming.time + SKEW_S


def _answers_count(chats):
    """Once an answer has been carried out, its question is no longer open. A bare one may be asked to say which."""
    for act in chats.acts:
        handled = chats.handled.get(act.incoming.key)
        due = chats.dues.get(act.about.key) if act.verdict else None
        posted = due and chats.ledger.posted.get(due.key)
        if not (handled and posted) or posted.seq <= chats.ledger.backup_seq:
            continue
        action = chats.heard[act.incoming.key].action
        is_named = act.kind in ("code", "button") or (act.kind != "bare" and chats.knew_id(act))
        if not is_named and isinstance(action, cr.Say) and (action.text or act.kind == "reaction"):
            continue
        if act.kind == "bare":
            due = chats.dues[action.question]
        closed = closing(chats.logs[due.folder.name], due.record)
        if closed is None or chats.time(closed) > chats.time(handled) + INSTANT_S:
            yield f"{_named(act)} left {due} open"


def _stops_hit_their_turn(chats):
    """That is the turn which is open when it is heard, and never one of a prompt that was written after it."""
    stopped = set()
    for place, act in enumerate(chats.acts):
        heard = chats.heard.get(act.incoming.key)
        if act.kind != "stop" or heard is None:
            continue
        if not isinstance(stop := heard.action, cr.Stop):
            yield from [f"{_named(act)} was turned away on a sound disk"] * (not chats.world.disk_failed)
            continue
        log = chats.logs.get(stop.session, [])
        stopped.add((stop.session, stop.turn))
        later = {one.prompt for one in chats.acts[place:]}
        for user in (record for record in log if isinstance(record, r.User)):
            endings = [one for one in log if isinstance(one, r.Cancel | r.End) and one.turn == user.turn]
            ended = chats.time(endings[0]) if endings else float("inf")
            if user.turn != stop.turn:
                if chats.time(user) < act.time - INSTANT_S and ended > chats.time(heard) + INSTANT_S:
                    yield f"{_named(act)} missed turn {user.turn} of {stop.session}"
            elif user.content in later:
                yield f"{_named(act)} hit turn {user.turn} of {stop.session}, which it was not meant for"
            elif (handled := chats.handled.get(heard.key)) and ended > chats.time(handled) + INSTANT_S:
                yield f"turn {user.turn} of {stop.session} went on after {_named(act)}"
    for id, log in chats.logs.items():
        for cancel in (record for record in log if isinstance(record, r.Cancel)):
            is_restored = id in chats.world.restored and cancel.turn == chats.world.restored[id].turns
            if log[0].source == f"channel:{CHAT}" and (id, cancel.turn) not in stopped and not is_restored:
                yield f"turn {cancel.turn} of {id} was cancelled, and no /stop was meant for it"


def _was_turned_away(chats, act):
    """A `/stop` whose session cannot be read is not kept for later, when it would mean another turn."""
    heard = chats.heard.get(act.incoming.key)
    return act.kind == "stop" and heard and isinstance(heard.action, cr.Say) and "had no effect" in heard.action.text


def _commands_get_one_reply(chats):
    for kind, openings in OWED.items():
        acts = [act for act in chats.acts if act.kind == kind and not act.prompt]
        most = Counter(act.incoming.chat for act in acts)
        least = Counter(
            act.incoming.chat for act in acts if not (chats.is_excused(act) or _was_turned_away(chats, act))
        )
        replies = Counter(
            posted.chat
            for posted in chats.ledger.posted.values()
            if any(words in block.text for part in posted.parts for block in part for words in openings)
        )
        if not least <= replies <= most:
            yield f"the commands /{kind} in {dict(most)} got the replies {dict(replies)}"
