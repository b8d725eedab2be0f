"""The workloads that have channels. Most tests take a safeguard away, and require the audit to notice."""

import asyncio
import dataclasses
import re
from itertools import islice
from typing import get_args

import pytest
from msgspec.structs import replace

from perdure.protocol.channels import records as cr
from perdure.protocol.channels.state import ChannelState
from perdure.protocol.routines import records as rr
from perdure.protocol.session import records as r
from perdure.protocol.store.writer import Writer
from perdure.workers.loop.decide import inbox, news
from perdure.workers.loop.marks import Marks
from perdure.workers.loop.sessions.session import Session
from perdure.workers.open_log import OpenLog
from perdure.workers.transport.channels import runner
from perdure.workers.transport.channels.collector import Collector
from perdure.workers.transport.channels.decide import commands, messages
from perdure.workers.transport.channels.inbox import Inbox
from perdure.workers.transport.channels.sender import Sender

from . import people
from .audit import read_logs
from .audit_channels import Ledger, all_due
from .chats import MISHAPS, TRAITS
from .owners import Owner
from .run import cast, channel_schedules, report, run
from .world import Schedule

SCHEDULES = 100
KINDS = {*get_args(cr.AnyRecord), *get_args(cr.AnyAction), *TRAITS, *MISHAPS}
KINDS |= {r.Question, r.Answer, r.End, r.Park, r.Withdrawn, rr.Finished, rr.Paused, rr.Capped}
KINDS |= {"a label", "an edit", "a second part", "a skip", "new settings"}


@pytest.mark.timeout(600)  # it is all computation, so a busy machine stretches it
def test_every_promise_holds_for_channels_and_every_kind_of_record_and_message_occurs():
    seen = set()
    for schedule in islice(channel_schedules(), SCHEDULES):
        world = run(schedule)
        assert not world.breaches, report(world)
        seen.update(kinds_in(world))
    assert KINDS - seen == set()


def kinds_in(world):
    owners = [Owner(world, None, name) for name in cast(world.schedule)[1]]
    ledgers = {name: Ledger(world, name) for name in world.transport.servers}
    for due in all_due(world, read_logs(world), owners, ledgers):
        yield due.key in ledgers[due.channel].arrivals and type(due.record)
    yield "new settings" * world.transport.has_changed
    for name, server in world.transport.servers.items():
        yield from (server.kind, *server.mishaps)
        for record in ledgers[name]:
            yield from (type(record), type(getattr(record, "action", None)))
            yield "a skip" * bool(getattr(record, "skipped", ""))
        for one in server.arrivals:
            yield from ("a label" * one.is_labelled, "an edit" * bool(one.sending.replaces))
            yield "a second part" * (one.part == 1)


def test_a_schedule_with_channels_replays_exactly():
    first, second = (run(Schedule(18, 150, "power_again")) for _ in range(2))
    assert first.points == second.points and first.lost_power
    assert first.transport.servers["chat"].arrivals == second.transport.servers["chat"].arrivals != []


def is_caught(pattern, fault="none"):
    """In workloads that have only chats, at points in their busiest stretch."""
    seeds = (one.seed for one in channel_schedules() if cast(one) == ("", []))
    points = (30 + number * 37 % 200 for number in range(1000))
    schedules = (Schedule(seed, point * (fault != "none"), fault) for point, seed in zip(points, seeds, strict=False))
    return any(re.search(pattern, breach) for schedule in schedules for breach in run(schedule).breaches)


class Hasty:
    """A log whose syncs nobody waits for."""

    def __init__(self, log):
        self._log = log

    def __getattr__(self, name):
        return getattr(self._log, name)

    async def synced(self):
        await asyncio.sleep(0)


def make_hasty(monkeypatch, task):
    real = task.__init__

    def init(self, context, *rest):
        real(self, dataclasses.replace(context, log=Hasty(context.log)), *rest)

    monkeypatch.setattr(task, "__init__", init)


def test_a_mark_that_is_not_synced_is_caught(monkeypatch):
    monkeypatch.setattr(Marks, "sync", lambda self, channel: None)
    assert is_caught("was never told", "power")


def test_a_mark_that_is_never_removed_is_caught(monkeypatch):
    real = Marks.of
    removed = set()
    monkeypatch.setattr(Marks, "remove", lambda self, channel, marks: removed.update((self, one) for one in marks))
    monkeypatch.setattr(Marks, "of", lambda self, name: [one for one in real(self, name) if (self, one) not in removed])
    assert is_caught("is left with the marks")


def test_news_of_a_record_that_was_never_synced_is_caught(monkeypatch):
    monkeypatch.setattr(Writer, "append", lambda self, lines: (self._file or self._reopen()).write(lines))
    monkeypatch.setattr(Writer, "rest", lambda self: None)
    assert is_caught("was told before it was durable")


def test_a_part_that_is_sent_without_a_record_of_the_try_is_caught(monkeypatch):
    real = OpenLog.extend

    def extend(self, records):
        real(self, [record for record in records if not isinstance(record, cr.Tried)])

    monkeypatch.setattr(OpenLog, "extend", extend)
    assert is_caught("repeated without a label")


def test_a_part_that_is_sent_before_its_try_is_synced_is_caught(monkeypatch):
    make_hasty(monkeypatch, Sender)
    assert is_caught("repeated without a label|was sent before it was durable", "power")


def test_a_repeat_that_has_a_new_key_is_caught(monkeypatch):
    real = Sender._try

    def with_a_new_key(self, key, sending):
        return real(self, key, replace(sending, key=f"{sending.key}.{self._context.state.seq}"))

    monkeypatch.setattr(Sender, "_try", with_a_new_key)
    assert is_caught("repeated without a label")


def test_a_message_that_is_acknowledged_before_its_sync_is_caught(monkeypatch):
    make_hasty(monkeypatch, Inbox)
    assert is_caught("acknowledged before it was durable")


def test_news_that_is_acknowledged_before_its_sync_is_caught(monkeypatch):
    make_hasty(monkeypatch, Collector)
    assert is_caught("was never told", "power")


def test_a_missing_key_check_for_what_is_heard_is_caught(monkeypatch):
    real = Inbox._hear

    def hear(self, incoming, received):
        self._context.state.heard.pop(incoming.key, None)
        return real(self, incoming, received)

    monkeypatch.setattr(Inbox, "_hear", hear)
    assert is_caught("was heard 2 times", "kill_all")


def test_a_prompt_that_is_handed_over_again_after_a_kill_is_caught(monkeypatch):
    real = Session.admitting
    monkeypatch.setattr(Session, "admitting", lambda self, key: real(self, key.replace("channel:", "not ")))
    assert is_caught(r"e\d+ .* began or was withdrawn 2 times", "kill_all")


def test_a_missing_key_check_for_what_is_posted_is_caught(monkeypatch):
    monkeypatch.setattr(ChannelState, "has_posted", lambda self, key: False)
    assert is_caught("was posted 2 times", "kill_all")


def test_a_restored_channel_that_sends_its_backlog_is_caught(monkeypatch):
    monkeypatch.setattr(runner, "after_restore", lambda state, restore: [])
    assert is_caught("is in a backup, and was sent after the restore", "restore_again")


def test_a_restored_turn_that_tells_of_its_end_is_caught(monkeypatch):
    real = news.channels_to_tell
    monkeypatch.setattr(news, "channels_to_tell", lambda state, record, settings, _: real(state, record, settings))
    assert is_caught("is of work in a backup, and was told after the restore", "restore_again")


def test_a_stranger_who_is_heard_is_caught(monkeypatch):
    real = Inbox._hear

    def hear(self, incoming, received):
        return real(self, replace(incoming, sender=incoming.sender.replace(people.STRANGER, "ada")), received)

    monkeypatch.setattr(Inbox, "_hear", hear)
    assert is_caught("is a stranger's, and was heard")


def test_an_answer_that_goes_to_whichever_question_is_open_is_caught(monkeypatch):
    real = commands._press

    def press(state, incoming):
        return real(state, replace(incoming, button=(next(iter(state.open), ""), "allow")))

    monkeypatch.setattr(commands, "_press", press)
    assert is_caught("which it did not mean")


def test_a_message_that_overtakes_a_queued_one_is_caught(monkeypatch):
    real = inbox.joining
    monkeypatch.setattr(inbox, "joining", lambda state: real(state)[-1:])
    monkeypatch.setattr(people, "ROUNDS", ("plan wait",))
    monkeypatch.setattr(people, "PAUSES_S", (0.0,))
    assert is_caught("overtook")


def test_messages_that_are_sent_newest_first_are_caught(monkeypatch):
    monkeypatch.setattr(Sender, "_next", lambda self, _: next(reversed(self._context.state.outgoing.values()), None))
    assert is_caught("was told after")


def test_an_answer_that_loses_a_part_is_caught(monkeypatch):
    real = messages.split
    monkeypatch.setattr(messages, "split", lambda blocks, limit: real(blocks, limit)[:1])
    assert is_caught("was told without")


RARE = {
    "a routine's file is broken before its trouble is told": Schedule(8148),
    "a bare command meets a question whose request was lost": Schedule(100868, 151, "power_again"),
    "the reports move between two parts of one": Schedule(102408, 134, "power_again"),
}


@pytest.mark.parametrize("case", RARE)
def test_every_promise_holds_in_a_rare_schedule(case):
    world = run(RARE[case])
    assert not world.breaches, report(world)
