"""The part of the audit for rules: a denied command never runs, and an answer that was taken back stays so."""

from collections.abc import Iterator

from ....protocol.session import records as r
from . import script
from .evidence import Evidence, Forgotten
from .logs import calls_of, of_kind


def rules_hold(evidence: Evidence) -> Iterator[str]:
    for one in calls_of(evidence, "run", "fetch"):
        is_forbidden = script.is_forbidden(one.call)
        if is_forbidden and (one.dispatch or evidence.effects[script.token_of(one.call.arguments)]):
            yield f"rules: {one.where} was let through, against a deny rule"
        elif not is_forbidden and one.result and "rule" in one.result.facts:
            yield f"rules: {one.where} was denied by a rule that does not name it: {one.result.text!r}"
    for forgotten in evidence.forgotten:
        if fault := _fault(forgotten, evidence.logs.get(forgotten.session, [])):
            yield f"rules: {forgotten.session} took back {forgotten.rule or 'every answer'}, and {fault}"


def _fault(forgotten: Forgotten, log: list[r.AnyRecord]) -> str:
    changes = [change.standing for change in of_kind(log, r.Change) if change.key == forgotten.key]
    due = {rule: verdict for rule, verdict in forgotten.before.items() if forgotten.rule not in (None, rule)}
    if changes != [due]:
        return f"its log has {changes}, for {due}"
    if forgotten.after != due:
        return f"later had {forgotten.after}, for {due}"
    return ""
