"""Whether a call is denied, asked about or dispatched.

`protocol.rules` judges it by the rules and the standing answers. Here that meets the mode, and the answer to the call's
own question, which settles everything but a deny rule.
"""

import re
from typing import NamedTuple

from msgspec.structs import replace

from ....protocol.errors import PerdureError
from ....protocol.messages.calls import Invocation
from ....protocol.messages.vm import Prepared, Previewed
from ....protocol.rules.judgement import HOST, Judgement, Standing, answered, is_left_to_mode, judge, standing_hosts
from ....protocol.rules.offers import to_refuse
from ....protocol.rules.parts import Place
from ....protocol.session import records as r
from ....protocol.session.state import MAX_STANDING, OpenCall, State, Turn
from ....protocol.session.tools import NEVER_ASKED, AskForRoutine, Delegate, Fetch, uses
from ....protocol.settings import APPROVALS, BACKENDS, Approval, Backend, Settings
from ....protocol.settings.redact import PLACEHOLDER
from ....protocol.views.wording import describe_finding
from .calls import result_of

DENIED = {
    "deny": "The user denied this call. It was not run.",
    "deny_always": "The user denied this call, and wants no other like it. It was not run.",
    "expired": "Nobody answered the request for permission in time. The call was not run.",
}
UNASKED = "The call needs a person's permission, and nobody was there to ask. It was not run."
BY_RULE = "The call was not run. Do not look for another way to do the same; say in your answer what is left undone."
BY_DOUBT = "The call was not run. Write the command more plainly, or in several calls."


def approval_of(state: State, turn: Turn, settings: Settings) -> Approval:
    """A client may be stricter than the stack, and never looser."""
    own = state.approval or settings.tools.approval
    return max(own, turn.user.approval or own, key=APPROVALS.index)


def backend_of(turn: Turn, settings: Settings) -> Backend:
    """Likewise; and a turn stays on the kind of machine that it began on."""
    own = settings.machine.backend
    return turn.backend or max(own, turn.user.backend or own, key=BACKENDS.index)


class Policy(NamedTuple):
    """All that a call is judged by."""

    place: Place
    settings: Settings
    standing: Standing  # for a child session, these two are its parent's
    rules: r.Rules

    @classmethod
    def of(cls, turn: Turn, place: Place, settings: Settings, latest: Settings, owner: State) -> "Policy":
        """A turn keeps its settings, but a rule or a host holds as soon as it is saved. A client's rules are added."""
        deny, ask = (*latest.tools.deny, *turn.user.deny), (*latest.tools.ask, *turn.user.ask)
        tools = replace(settings.tools, deny=deny, ask=ask, allow=latest.tools.allow)
        machine = replace(settings.machine, allow_hosts=latest.machine.allow_hosts)
        return cls(place, replace(settings, tools=tools, machine=machine), owner.standing, owner.rules)

    def judge(self, call: OpenCall) -> Judgement:
        is_left = is_left_to_mode(call.call, self.settings, self.standing, self.rules)
        return Judgement() if is_left else judge(call.call, *self)


def denied(call: OpenCall) -> r.Result | None:
    """By the answer to its question."""
    answer = call.answer
    if answer is None or answer.verdict not in DENIED:
        return None
    reason = f"\nThe user's reason: {answer.reason}" if answer.reason else ""
    return result_of(call, "denied", UNASKED if answer.unasked else DENIED[answer.verdict] + reason)


def forbidden(call: OpenCall, policy: Policy) -> r.Result | None:
    """By a rule. That is known before any machine is."""
    judgement = policy.judge(call)
    return _refusal(call, judgement) if judgement.action == "deny" else None


def admit(
    state: State, turn: Turn, call: OpenCall, prepared: Prepared, policy: Policy, now: float
) -> list[r.AnyRecord]:
    """The dispatch of a call that is not denied, or else the question that must come first.

    A question waits for the reads before it: they have their dispatches, and their machine would not wait with them.
    """
    judgement = policy.judge(call)
    if judgement.action == "deny":  # since the machine began to be prepared
        return [_refusal(call, judgement)]
    records: list[r.AnyRecord] = []
    if prepared.notice and prepared.notice not in turn.notices and not turn.backend:
        records.append(r.Notice(text=prepared.notice))
    if call.answer is None and (question := _question(state, turn, call, judgement, prepared, policy, now)):
        return records if is_reading(turn) else [*records, question]
    dispatch = r.Dispatch(
        reply=call.reply, index=call.index, epoch=prepared.epoch, backend=prepared.backend, screen=prepared.screen
    )
    return [*records, dispatch]


def is_reading(turn: Turn) -> bool:
    """For a turn that is about to begin a call: only reads and delegates can be under way then."""
    return any(one.dispatch and not uses(one.call, Delegate) for one in turn.open_calls)


def showing(question: r.Question, seen: Previewed) -> r.Question:
    return replace(question, reason=f"{question.reason} {seen.note}".rstrip(), diff=seen.diff, digest=seen.digest)


def with_grants(invocation: Invocation, call: OpenCall, policy: Policy) -> Invocation:
    """For a call that has its dispatch: the hosts that a person has allowed it, and the rules that end a redirect."""
    standing = standing_hosts(policy.standing)
    own = call.question.hosts if call.question and call.answer else []
    refused = *answered(policy.standing, "deny_always"), *policy.rules.deny, *policy.rules.ask
    rules = [*policy.settings.tools.deny, *policy.settings.tools.ask, *refused] if uses(call.call, Fetch) else []
    return replace(invocation, hosts=standing + own, standing_hosts=standing, rules=rules)


def answer(
    turn: Turn | None, question: int, verdict: r.Verdict, reason: str = "", *, unasked: bool = False
) -> list[r.AnyRecord]:
    """The first answer wins, and a later one changes nothing."""
    return [
        r.Answer(reply=call.reply, index=call.index, question=question, verdict=verdict, reason=reason, unasked=unasked)
        for call in (turn.open_calls if turn else ())
        if call.open_question and call.open_question.seq == question
    ]


def forget(session: str, state: State, rule: str | None, key: str) -> r.Change:
    """Take back one standing answer, or with None all."""
    if rule is not None and rule not in state.standing:
        message = f"Session {session!r} has no standing answer {rule[:200]!r}."
        raise PerdureError("no_such_rule", message, f"`perdure rules list {session}` shows each as it is spelt.")
    return r.Change(key=key, standing={one: given for one, given in state.standing.items() if rule not in (None, one)})


def _refusal(call: OpenCall, judgement: Judgement) -> r.Result:
    finding = judgement.decisive
    text = f"{describe_finding(finding)} {BY_DOUBT if finding.doubt else BY_RULE}"
    return replace(result_of(call, "denied", text), facts={"rule": finding.rule})


def _question(
    state: State,
    turn: Turn,
    call: OpenCall,
    judgement: Judgement,
    prepared: Prepared,
    policy: Policy,
    now: float,
) -> r.Question | None:
    """Allowing all in advance answers the mode's questions, and not those of a rule, or about a host or a routine."""
    settings = policy.settings
    hosts = judgement.hosts if prepared.is_confined else []
    by_rule = describe_finding(judgement.decisive) if judgement.action == "ask" else ""
    by_mode = ""
    if uses(call.call, AskForRoutine):  # it is as if an ask rule stood in every home
        by_rule = prepared.ask
    elif judgement.action == "mode" and not turn.user.allow_all:
        by_mode = _reason_to_ask(call, approval_of(state, turn, settings), prepared)
    named = ", ".join(re.sub(r"^\*(?!\.)", "every public host", host) for host in hosts)
    about_hosts = f"It asks to reach {named}, which machine.allow_hosts does not list." if hosts else ""
    if not (reason := " ".join(filter(None, (by_rule, by_mode, about_hosts)))):
        return None
    offered = judge(call.call, *policy).offered if by_mode else []
    offered = [] if PLACEHOLDER in str(offered) else offered
    host_rules = [HOST + host for host in hosts]
    has_room = len(answered(policy.standing, "deny_always")) < MAX_STANDING
    open_s = settings.tools.unattended_s if turn.user.unattended else settings.tools.question_s
    return r.Question(
        reply=call.reply,
        index=call.index,
        about=call.call,
        reason=reason,
        expires=round(now + open_s, 3),
        rules=[] if by_rule or (by_mode and not offered) else offered + host_rules,
        deny_rules=(host_rules or to_refuse(offered)) if has_room else [],
        hosts=hosts,
        needs_person=bool(by_rule or hosts),
    )


def _reason_to_ask(call: OpenCall, approval: Approval, prepared: Prepared) -> str:
    if approval == "ask" and call.call.name not in NEVER_ASKED:
        return prepared.ask or "The approval mode is `ask`."
    return prepared.ask if approval == "auto" else ""
