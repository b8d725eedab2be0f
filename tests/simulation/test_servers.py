"""The simulation's worlds with MCP servers and schemas have teeth."""

from itertools import count, islice

from perdure.workers.loop.decide import replies
from perdure.workers.loop.parking import Parking

from . import proxy
from .run import run
from .world import Schedule


def is_caught(words):
    chosen = (Schedule(seed) for seed in count() if Schedule(seed).has_servers)
    return any(words in breach for schedule in islice(chosen, 200) for breach in run(schedule).breaches)


def test_a_host_that_passes_for_its_predecessor_is_caught(monkeypatch):
    real = proxy.Process.__init__
    monkeypatch.setattr(proxy.Process, "__init__", lambda self, *more: real(self, *more) or setattr(self, "epoch", "1"))
    assert is_caught("started 2 times")


def test_a_login_that_wakes_nobody_is_caught(monkeypatch):
    monkeypatch.setattr(Parking, "_has_come", lambda self, id: None)
    assert is_caught("P2")


def test_an_answer_that_is_not_checked_is_caught(monkeypatch):
    monkeypatch.setattr(replies, "must_fit", lambda reply, turn: False)
    assert is_caught("does not fit its schema")
