"""The one function that decides a call: a deny rule, else an ask rule, else an allow rule, else the mode.

A session's own rules and its standing answers are like those of the settings. One part is enough for a rule to deny or
ask, and a call is allowed only if every part is. A host that is not listed is a matter apart: only a person can allow
it.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Literal, NamedTuple

from msgspec import Struct

from ..errors import PerdureError
from ..session.records import Call, Rules, Verdict
from ..session.tools import Fetch, Run, arguments_of
from ..settings import Settings
from . import offers
from .hosts import Access, Host
from .parts import Part, Place, parts_of
from .patterns import Rule, check, parse

HOST = "host "  # begins a standing answer about a host
ANSWER = "answer"
SESSION = "the session's rules"
NO_RULES = Rules()
MAX_RULES = 256  # of a session
MAX_RULE_CHARACTERS = 1024
MAX_HOSTS = 16  # that one call may ask for
MAX_OFFERED = 8  # rules

Action = Literal["deny", "ask", "mode", "allow"]
Standing = Mapping[str, Verdict]
_STRICTEST_FIRST: tuple[Action, ...] = ("deny", "ask", "mode", "allow")


class Finding(Struct, frozen=True):
    """What decides one part of a call."""

    part: str
    action: Action
    rule: str = ""
    source: str = ""  # the setting that has the rule, SESSION or ANSWER
    doubt: str = ""  # why the part cannot be judged. A deny or ask rule then holds in case, and no allow rule does

    @property
    def is_standing(self) -> bool:
        return self.source == ANSWER


class Judgement(Struct, frozen=True):
    action: Action = "mode"  # "mode" leaves it to `tools.approval`
    findings: list[Finding] = []
    hosts: list[str] = []  # that a person has yet to allow
    offered: list[str] = []  # the rules that would allow the rest of the call. Empty if no narrow ones would

    @property
    def decisive(self) -> Finding:
        """For "deny" and "ask". One that is certain goes before a doubt."""
        return min((one for one in self.findings if one.action == self.action), key=lambda one: bool(one.doubt))


class _Listed(NamedTuple):
    action: Action
    source: str
    rule: Rule


def judge(call: Call, place: Place, settings: Settings, standing: Standing, own: Rules = NO_RULES) -> Judgement:
    """Raises PerdureError if the call's arguments cannot be used."""
    rules = _in_order(settings, standing, own)
    judged = {part: found for part in parts_of(call, place) if (found := _judge_part(part, place, rules))}
    if any(part.is_whole_command and found.action == "allow" for part, found in judged.items()):
        judged = {part: found for part, found in judged.items() if found.action != "mode" or part.unclear}
    reachable = Access.of(settings.machine.allow_hosts, standing_hosts(standing))
    hosts = [host for host in hosts_of(call) if not reachable.seems_to_allow(host)]
    findings = [*judged.values(), *_refused_hosts(hosts, standing)]
    offered = list(dict.fromkeys(offers.rule_for(part) for part, found in judged.items() if found.action == "mode"))
    return Judgement(
        action=min((finding.action for finding in findings), key=_STRICTEST_FIRST.index, default="mode"),
        findings=findings,
        hosts=list(dict.fromkeys(map(str, hosts))),
        offered=list(filter(None, offered)) if all(offered) and len(offered) <= MAX_OFFERED else [],
    )


def is_left_to_mode(call: Call, settings: Settings, standing: Standing, own: Rules) -> bool:
    """Known without parsing anything, so that a stack with no rules never loads the parser."""
    tools = settings.tools
    return own == NO_RULES and not (standing or tools.deny or tools.ask or tools.allow or hosts_of(call))


def check_rules(own: Rules) -> None:
    rules = (*own.deny, *own.ask, *own.allow)
    if len(rules) > MAX_RULES or any(len(rule) > MAX_RULE_CHARACTERS for rule in rules):
        message = f"A session may have {MAX_RULES} rules of {MAX_RULE_CHARACTERS} characters each."
        raise PerdureError("too_large", message, "Let one rule cover more, with *.")
    for rule in rules:
        try:
            check(rule)
        except ValueError as error:
            hint = 'Write it like "run git push *" or "write_file *.env".'
            raise PerdureError("invalid_request", f"The rule {rule[:200]!r} {error}.", hint) from None


def hosts_of(call: Call) -> list[Host]:
    """Those that it asks for. Raises PerdureError."""
    if call.name not in (Run.tool_name, Fetch.tool_name):
        return []
    arguments = arguments_of(call)
    written = [arguments["url"]] if "url" in arguments else arguments.get("hosts", [])
    if len(written) > MAX_HOSTS:
        raise PerdureError("invalid_arguments", f"A call may ask for {MAX_HOSTS} hosts.", "Nothing was run.")
    hosts = []
    for text in map(str.strip, written):
        try:
            hosts.append(Host.of_url(text) if "url" in arguments or "://" in text else Host.parse(text))
        except ValueError as error:
            raise PerdureError("invalid_arguments", f"{text[:200]!r} {error}.", "Nothing was run.") from None
    return hosts


def standing_hosts(standing: Standing, verdict: Verdict = "allow_always") -> list[str]:
    return [rule.removeprefix(HOST) for rule in answered(standing, verdict) if rule.startswith(HOST)]


def answered(standing: Standing, verdict: Verdict) -> list[str]:
    return [rule for rule, given in standing.items() if given == verdict]


def _in_order(settings: Settings, standing: Standing, own: Rules) -> list[_Listed]:
    return [
        *_listed("deny", "tools.deny", settings.tools.deny),
        *_listed("deny", SESSION, own.deny),
        *_listed("deny", ANSWER, answered(standing, "deny_always")),
        *_listed("ask", "tools.ask", settings.tools.ask),
        *_listed("ask", SESSION, own.ask),
        *_listed("allow", "tools.allow", settings.tools.allow),
        *_listed("allow", SESSION, own.allow),
        *_listed("allow", ANSWER, answered(standing, "allow_always")),
    ]


def _listed(action: Action, source: str, texts: Iterable[str]) -> list[_Listed]:
    """The settings were checked when they were read. A standing answer of format 1 has any name that a tool had."""
    found = []
    for text in texts:
        with suppress(ValueError):
            found.append(_Listed(action, source, parse(text)))
    return found


def _judge_part(part: Part, place: Place, rules: list[_Listed]) -> Finding | None:
    """None for a part that no rule stops, and that needs none to allow it."""
    for action, source, rule in rules:
        if action == "allow":
            if rule.covers(part, place) and (part.is_whole_command or not part.is_free):
                return Finding(str(part), action, rule.text, source)
        elif rule.catches(part, place):
            return Finding(str(part), action, rule.text, source)
        elif doubt := rule.doubt_about(part):
            return Finding(str(part), action, rule.text, source, doubt)
    return None if part.is_free else Finding(str(part), "mode", doubt=part.unclear)


def _refused_hosts(hosts: list[Host], standing: Standing) -> list[Finding]:
    return [
        Finding(f"{HOST}{host}", "deny", HOST + refused, ANSWER)
        for host in hosts
        for refused in standing_hosts(standing, "deny_always")
        if Host.parse(refused).covers(host)
    ]
