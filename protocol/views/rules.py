"""What the rules would make of a call, for a person who wants to know before it is made."""

import json
import os

from msgspec import Struct

from ..errors import PerdureError
from ..paths import Home
from ..rules.judgement import Action, Finding, judge
from ..rules.parts import Place, kind_of
from ..session import records as r
from ..session.state import State
from ..session.tools import TOOLS
from ..settings import Approval, Settings
from ..text import well_formed
from . import listing
from .wording import describe_finding

_VERDICTS = {
    "deny": "Denied, in every mode.",
    "ask": "A person is asked, in every mode.",
    "allow": "Allowed with no question.",
}
_MODES = {
    "ask": "a person is asked",
    "auto": "a person is asked only where the machine does not protect the computer",
    "allow": "it runs",
}


class Explanation(Struct, frozen=True):
    verdict: Action  # "mode" where no rule decides, and `approval` does
    approval: Approval
    parts: list[Finding]
    hosts: list[str]  # that a person must allow
    always: list[str]  # the rules that an answer for always would store

    @property
    def lines(self) -> list[str]:
        by_mode = f"Left to the approval mode, which is `{self.approval}`: {_MODES[self.approval]}."
        verdict = "ask" if self.hosts and self.verdict != "deny" else self.verdict
        lines = [_VERDICTS.get(verdict, by_mode), *(f"  {describe_finding(part)}" for part in self.parts)]
        lines += [f"  A person must allow {host}, which machine.allow_hosts does not list." for host in self.hosts]
        if self.always:
            lines.append(f"  Allow rules that would cover the rest: {json.dumps(self.always, ensure_ascii=False)}")
        return lines


class Rules(Struct, frozen=True):
    deny: list[str]
    ask: list[str]
    allow: list[str]
    allow_hosts: list[str]
    standing: dict[str, r.Verdict]  # of a session
    session: r.Rules  # its own rules


def rules_of(home: Home, settings: Settings, session: str | None) -> Rules:
    lists = settings.tools.deny, settings.tools.ask, settings.tools.allow, settings.machine.allow_hosts
    deny, ask, allow, hosts = map(list, lists)
    state = _state(home, session)
    return Rules(deny, ask, allow, hosts, state.standing, state.rules)


def explain(
    home: Home, settings: Settings, tool: str, subject: str, workspace: str, session: str | None
) -> Explanation:
    """`subject` is a command, a path or a URL, or another tool's arguments as JSON. A session has its workspace."""
    state = _state(home, session)
    place = Place(state.start.workspace if state.start else workspace, os.path.expanduser("~"))
    judgement = judge(_call(tool, well_formed(subject)), place, settings, state.standing, state.rules)
    approval = state.approval or settings.tools.approval
    always = judgement.offered if judgement.action == "mode" else []
    return Explanation(judgement.action, approval, judgement.findings, judgement.hosts, always)


def _state(home: Home, session: str | None) -> State:
    return listing.open_log(home, session).state() if session else State()


def _call(tool: str, subject: str) -> r.Call:
    if tool not in TOOLS and "__" not in tool:
        raise PerdureError(
            "invalid_request", f"There is no tool {tool[:80]!r}.", f"Name {', '.join(TOOLS)} or SERVER__TOOL."
        )
    if not subject.strip() and kind_of(tool) != "text":
        raise PerdureError("invalid_request", f"There is no {kind_of(tool)} to check.")
    parameters = TOOLS[tool].tool.parameters if tool in TOOLS else {}
    required = parameters.get("required", [])
    if required and all(parameters["properties"][name]["type"] == "string" for name in required):
        return r.Call("", tool, json.dumps(dict.fromkeys(required, "") | {required[0]: subject}))
    return r.Call("", tool, subject)
