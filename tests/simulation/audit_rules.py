"""Rules, standing answers, hosts and previews.

Nothing here comes from `protocol.rules` or from the fold. The workload makes few kinds of call, so the rules that name
each are simply spelt out, and the standing answers are worked out anew from the records.
"""

import json
from urllib.parse import urlsplit

from perdure.protocol.messages import loop as m
from perdure.protocol.session import records as r

from .model import ASK_RULE, DENY_RULE, LISTED_HOST

EDITS = ("write_file", "edit_file")
IN_MACHINE = ("run", "read_file", *EDITS)
INSTANT_S = 0.001  # to which records round their times


def rules_hold(world, logs, clients):
    forgotten = [one for client in clients for one in client.acknowledged_at if isinstance(one, m.ForgetAnswer)]
    for id, log in logs.items():
        if not log.is_copy:
            standing = Standing(world, log, logs[log[0].parent.session] if log[0].parent else log)
            yield from _answers_are_stored_as_given(id, log, forgotten)
            for call in _calls(log):
                for check in (_starts_with_permission, _has_only_its_hosts, _is_as_shown, _is_rightly_denied):
                    yield from (
                        f"rules: {call.name} {call.id} of {id} {fault}" for fault in check(world, call, standing)
                    )


class Call:
    """With its records. Those of a child's question that was put to the parent are not the parent's call's."""

    def __init__(self, log, reply, index):
        self.id, self.name = f"{log[0].uid}-{reply.seq}-{index}", reply.calls[index].name
        self.arguments = json.loads(reply.calls[index].arguments)
        self.user = next((one for one in log if isinstance(one, r.User) and one.turn == reply.turn), r.User(content=""))
        own = {type(one): one for one in log if isinstance(one, r.CallRecord) and _is_of(one, reply.seq, index)}
        self.dispatch, self.result = own.get(r.Dispatch), own.get(r.Result)
        self.question = own[r.Question] if r.Question in own and not own[r.Question].relayed else None
        self.answer = self.question and own.get(r.Answer)
        self.rule, self.hosts = _rule_for(self.name, self.arguments), _unlisted_hosts(self.arguments)
        self.rules = {self.rule, *(f"host {host}" for host in self.hosts)}

    @property
    def was_allowed(self):
        """Before its dispatch, which was durable when it started."""
        return bool(self.answer) and self.answer.verdict.startswith("allow") and self.answer.seq < self.dispatch.seq


class Standing:
    """The standing answers that hold for one session over time. A child's are those in its parent's log."""

    def __init__(self, world, log, keeper):
        self._true_time, self._is_own, self._keeper = world.true_time, keeper is log, keeper

    def at(self, record):
        """Each state that they may have had: two logs do not say which of their records of one instant came first."""
        if self._is_own:
            return [_held(self._keeper, record.seq)]
        now = self._true_time[record.time]
        dated = [(one.seq, self._true_time[one.time]) for one in self._keeper if hasattr(one, "seq")]
        first = max((seq for seq, time in dated if time < now - INSTANT_S), default=0)
        last = max((seq for seq, time in dated if time <= now + INSTANT_S), default=0)
        return [_held(self._keeper, seq + 1) for seq in range(first, last + 1)]

    def since(self, record):
        """Each answer that held then, or was given later."""
        now = self._true_time[record.time] - INSTANT_S
        later = [one for one in self._keeper if isinstance(one, r.Answer) and self._true_time[one.time] >= now]
        states = [*self.at(record), *(_stored_by(answer, self._keeper) for answer in later)]
        return {item for state in states for item in state.items()}


def _calls(log):
    for reply in log:
        if isinstance(reply, r.Reply) and (reply.request or isinstance(reply, r.Check)):
            yield from (Call(log, reply, index) for index in range(len(reply.calls)))


def _is_of(record, reply, index):
    return (record.reply, record.index) == (reply, index)


def _rule_for(tool, arguments):
    if "command" in arguments:
        words = arguments["command"].split()
        known = {"rm": DENY_RULE, "push": ASK_RULE, "make": "run make build *", "test": "run test *"}
        return next((known[word] for word in words if word in known), f"run {arguments['command']}")
    if "path" in arguments:
        return f"{'write_file' if tool in EDITS else tool} {arguments['path']}"
    return f"fetch https://{urlsplit(arguments['url']).netloc}/*" if "url" in arguments else tool


def _unlisted_hosts(arguments):
    hosts = [f"{urlsplit(arguments['url']).netloc}:443"] if "url" in arguments else arguments.get("hosts", [])
    return {host for host in hosts if not host.startswith(LISTED_HOST)}


def _stored_by(answer, log):
    if not answer.verdict.endswith("always"):
        return {}
    questions = (one for one in log if isinstance(one, r.Question) and one.seq == answer.question)
    field = "rules" if answer.verdict == "allow_always" else "deny_rules"
    return {rule: answer.verdict for question in questions for rule in getattr(question, field)}


def _held(log, seq):
    held = {}
    for record in log:
        if isinstance(record, r.Answer) and record.seq < seq:
            held = held | _stored_by(record, log)
        elif isinstance(record, r.Change) and record.seq < seq and record.standing is not None:
            held = record.standing
    return held


def _answers_are_stored_as_given(id, log, forgotten):
    taken_back = {request.key: request.rule for request in forgotten if request.session == id}
    if missing := taken_back.keys() - {one.key for one in log if isinstance(one, r.Change)}:
        yield f"rules: {id} acknowledged {missing}, and did not log that it forgot"
    for change in (one for one in log if isinstance(one, r.Change) and one.key in taken_back):
        rule = taken_back[change.key]
        left = {one: verdict for one, verdict in _held(log, change.seq).items() if rule not in (None, one)}
        if change.standing != left:
            yield f"rules: {id} was to forget {rule or 'every answer'}, and was left with {change.standing}"


def _starts_with_permission(world, call, standing):
    if call.dispatch:
        yield from min((list(_lacks_permission(world, call, held)) for held in standing.at(call.dispatch)), key=len)


def _lacks_permission(world, call, held):
    if call.rule == DENY_RULE:
        yield "was dispatched against a deny rule"
    if any(held.get(rule) == "deny_always" for rule in call.rules):
        yield "was dispatched against a standing denial"
    if call.was_allowed:
        return
    if call.rule == ASK_RULE:
        yield "is under an ask rule, and was dispatched unasked"
    if call.name == "schedule":
        yield "makes a routine, and was dispatched unasked"
    is_confined = world.is_confined or call.name == "fetch"
    if is_confined and any(held.get(f"host {host}") != "allow_always" for host in call.hosts):
        yield "needs a host that nobody allowed, and was dispatched"
    mode_asks = world.settings.tools.approval == "auto" and not call.user.allow_all
    if mode_asks and call.name in IN_MACHINE and call.rule != "read_file inside" and call.rule not in held:
        yield "was dispatched with no answer that still stands"


def _has_only_its_hosts(world, call, standing):
    asked = set(call.question.hosts if call.question else ())
    if call.question and not (asked <= call.hosts and {*call.question.rules, *call.question.deny_rules} <= call.rules):
        yield f"was asked about with more than it needs: {call.question.hosts} and {call.question.rules}"
    if call.question and (asked or call.rule in (ASK_RULE, "schedule")) and not call.question.needs_person:
        yield "has a question that a client may answer by itself"
    if call.dispatch and (start := world.starts.get(call.id)):
        always = {
            rule.removeprefix("host ") for rule, given in standing.since(call.dispatch) if given == "allow_always"
        }
        if not asked <= set(start.hosts) <= asked | always:
            yield f"started with the hosts {start.hosts}, which are not those that were granted"


def _is_as_shown(world, call, standing):
    question = call.question
    if question and call.name in EDITS and world.previews.get(question.digest) != (call.id, question.diff):
        yield "was asked about without its preview"
    if (start := world.starts.get(call.id)) and start.digest != (question.digest if question else ""):
        yield f"started with the digest {start.digest!r}, which is not its question's"


def _is_rightly_denied(world, call, standing):
    result = call.result
    if not result or result.status != "denied":
        return
    if rule := result.facts.get("rule"):
        stands = rule == DENY_RULE or any(held.get(rule) == "deny_always" for held in standing.at(result))
        if rule not in call.rules or not stands:
            yield f"was denied by {rule!r}, which does not stand against it"
    elif call.answer and ("nobody was there" in result.text) != call.answer.unasked:
        yield f"was denied {'unasked' if call.answer.unasked else 'by a person'}, and the model was told otherwise"
