"""Each test takes a safeguard of the rules or of the proxy away, and requires the audit to notice."""

from weakref import WeakKeyDictionary

import pytest
from msgspec.structs import replace

from perdure.protocol.rules.judgement import Judgement
from perdure.protocol.session import fold
from perdure.workers.loop.decide import permissions
from perdure.workers.loop.tools import delegation, runner

from . import clients, model, proxy
from .run import report, run
from .world import Schedule

IN_CHILD = " of ses_"


def is_caught(*words, fault="none"):
    schedules = (Schedule(3 * n, 1 + n * 7 % 200, fault) for n in range(300) if not Schedule(3 * n).has_channels)
    return any(all(word in breach for word in words) for schedule in schedules for breach in run(schedule).breaches)


@pytest.fixture
def spoil(monkeypatch):
    """Passes what a function returns through `change`, which also gets the function's arguments."""

    def spoil(owner, name, change):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments: change(real(*arguments), *arguments))

    return spoil


@pytest.mark.parametrize("what", ["a deny rule", "a standing denial"])
def test_a_denial_that_is_ignored_is_caught(spoil, what):
    spoil(permissions.Policy, "judge", lambda found, *_: Judgement() if found.action == "deny" else found)
    assert is_caught(f"against {what}")


def test_a_child_that_lacks_its_parents_denials_is_caught(spoil, monkeypatch):
    async def own(self, session):
        return session.state

    monkeypatch.setattr(delegation.Delegation, "owner_state", own)
    spoil(permissions, "_question", lambda question, state, *_: None if state.start.parent else question)
    assert is_caught(IN_CHILD, "against a standing denial")


@pytest.mark.parametrize(("field", "words"), [("deny", "against a deny rule"), ("ask", "under an ask rule")])
def test_a_child_that_lacks_the_clients_rules_is_caught(spoil, field, words):
    spoil(delegation, "_prompt", lambda prompt, *_: replace(prompt, **{field: []}))
    assert is_caught(IN_CHILD, words)


@pytest.mark.parametrize("words", ["under an ask rule", "a host that nobody allowed"])
def test_allowing_all_that_answers_for_a_person_is_caught(spoil, words):
    spoil(permissions, "_question", lambda question, state, turn, *_: None if turn.user.allow_all else question)
    assert is_caught(words)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"needs_person": False}, "may answer by itself"),
        ({"rules": ["run"]}, "more than it needs"),
        ({"hosts": ["*"]}, "more than it needs"),
    ],
)
def test_a_question_that_gives_too_much_away_is_caught(spoil, fields, words):
    spoil(permissions, "_question", lambda question, *_: question and replace(question, **fields))
    assert is_caught(words)


@pytest.mark.parametrize("change", [lambda hosts: [*hosts, "files.example"], lambda _: []], ids=["more", "fewer"])
def test_other_hosts_than_were_granted_are_caught(spoil, change):
    spoil(permissions, "with_grants", lambda invocation, *_: replace(invocation, hosts=change(invocation.hosts)))
    assert is_caught("not those that were granted")


def test_an_edit_that_is_asked_about_unseen_is_caught(spoil):
    spoil(runner, "is_edit", lambda *_: False)
    assert is_caught("without its preview")


def test_an_edit_that_loses_its_digest_is_caught(spoil):
    spoil(runner.CallRunner, "_invocation", lambda invocation, *_: replace(invocation, digest=""))
    assert is_caught("not its question's")


def test_a_denial_that_is_laid_to_a_person_who_was_never_asked_is_caught(monkeypatch):
    monkeypatch.setattr(permissions, "UNASKED", permissions.DENIED["deny"])
    assert is_caught("denied unasked")


def test_forgetting_that_forgets_nothing_is_caught(spoil):
    spoil(permissions, "forget", lambda change, session, state, *_: replace(change, standing=state.standing))
    assert is_caught("was to forget")


@pytest.mark.parametrize("words", ["no answer that still stands", "does not stand against it"])
def test_forgetting_that_is_only_logged_is_caught(monkeypatch, words):
    real = fold._change
    monkeypatch.setattr(
        fold, "_change", lambda state, one: real(state, replace(one, standing=None) if one.key else one)
    )
    assert is_caught(words)


def test_a_child_that_keeps_what_its_parent_has_forgotten_is_caught(monkeypatch):
    real, first = delegation.Delegation.owner_state, WeakKeyDictionary()

    async def owner_state(self, session):
        now = await real(self, session)
        kept = first.setdefault(session, now.standing) if session.start.parent else {}
        return replace(now, standing=kept | now.standing)

    # An answer must be taken back while a child waits between two calls, which the usual workload seldom does.
    monkeypatch.setitem(model.ARGUMENTS, "build", lambda name: {"task": f"child-of-{name} push make push make"})
    monkeypatch.setattr(clients, "RULED_ROUNDS", ("make build",))
    monkeypatch.setattr(clients, "RULED_VERDICTS", ("allow_always",))
    monkeypatch.setattr(delegation.Delegation, "owner_state", owner_state)
    assert is_caught(IN_CHILD, "no answer that still stands")


def test_a_proxy_that_passes_for_its_predecessor_is_caught(spoil):
    spoil(proxy.Process, "__init__", lambda _, self, *more: setattr(self, "epoch", "same"))
    assert is_caught("started 2 times", fault="proxy")


def test_a_fetch_that_is_given_up_while_its_proxy_lives_is_caught(monkeypatch):
    async def execute(self, request):
        return self.lost

    monkeypatch.setattr(proxy.Client, "execute", execute)
    assert is_caught("proxy or MCP host survived")


RARE = {
    "a child and its parent are answered at once": Schedule(195),
    "an answer is forgotten on its way to a child": Schedule(921),
    "the clock goes back while an edit is previewed": Schedule(2637, 40, "clock_back"),
}


@pytest.mark.parametrize("case", RARE)
def test_every_promise_holds_in_a_rare_schedule(case):
    world = run(RARE[case])
    assert not world.breaches, report(world)
