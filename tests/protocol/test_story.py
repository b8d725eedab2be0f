"""What the process log is told of each record."""

import re
from pathlib import Path
from typing import get_args

import msgspec
import pytest
from msgspec.structs import replace

from perdure.protocol.errors import Problem
from perdure.protocol.messages.remarks import Event
from perdure.protocol.routines import records as routine
from perdure.protocol.routines.state import RoutineState
from perdure.protocol.session import records as r
from perdure.protocol.session.usage import Usage
from perdure.protocol.views import story
from tests.rig.records import DONE, REQUEST, USER, call, calling, folded, miss, numbered, saying

USED = Usage(1200, 34, usd=0.5)
DISPATCH = r.Dispatch(reply=0, index=0)
NIGHTLY = r.Origin("nightly", "schedule", 0)


def told(*records):
    """Of the last."""
    state = folded(*records[:-1])
    return story.of_session("a", state, numbered(state, records[-1]))


def result(status="ok", text="", **facts):
    return r.Result(reply=0, index=0, status=status, text=text, facts=facts, time=2.5)


def failed(type, message):
    return r.End(outcome="failed", problem=Problem(type, message))


@pytest.mark.parametrize(
    ("records", "event", "text"),
    [
        ([replace(USER, unattended=True)], "turn_started", "from a client, detached"),
        ([replace(USER, origin=NIGHTLY)], "turn_started", "from routine nightly (schedule)"),
        ([replace(USER, reply_to="phone:7")], "turn_started", "from channel phone"),
        ([USER, *saying(usage=USED, time=0.25)], "request_ended", "m, 250 ms, 1,200 tokens in, 34 out"),
        ([USER, *saying(time=75)], "request_ended", "m, 1m15s, tokens unknown"),
        ([USER, REQUEST, miss(retry_at=2)], "retry", "m, 0 ms: It is busy; again in 2.0 s"),
        ([USER, REQUEST, miss("fall_back")], "retry", "m, 0 ms: It is busy; on to the next model"),
        ([USER, REQUEST, miss("give_up")], "request_ended", "m, 0 ms: It is busy"),
        ([USER, *calling(call()), DISPATCH], "call_started", "run ls"),
        ([USER, *calling(call()), DISPATCH, result("error", exit_code=3)], "call_ended", "run ls: exit 3, 2.5 s"),
        ([USER, *calling(call()), result("denied")], "call_ended", "run ls: denied, not run"),
        ([USER, *calling(call(command="a\x1b[2J\nb")), DISPATCH], "call_started", "run a\\x1b[2J …"),
        ([USER, REQUEST, r.Resume()], "resumed", "by a new loop worker, from the log; its last request to m was cut"),
        ([USER, r.Park(awaits="job", since=0, job=2)], "parked", "waiting for job 2"),
        ([USER, *saying(usage=USED), DONE], "turn_ended", "done after 0 ms, 1,234 tokens, cost $0.5000"),
        (
            [USER, REQUEST, r.End(outcome="cancelled")],
            "turn_ended",
            "cancelled after 0 ms, tokens unknown, cost unknown",
        ),
        ([USER, replace(DONE, stop_reason="max_tokens")], "turn_ended", "cut off at the output limit after"),
    ],
)
def test_a_record_is_told_in_one_line(records, event, text):
    remark = told(*records)
    assert (remark.event, remark.text[: len(text)], remark.session, remark.turn) == (event, text, "a", 1)


def test_what_is_unknown_is_null_in_the_fields_and_never_zero():
    for last in (r.Reply(), r.End(outcome="cancelled")):
        fields = told(USER, REQUEST, last).fields
        assert fields["input_tokens"] is fields["output_tokens"] is fields["cost_usd"] is None


def test_every_line_of_a_routines_turn_names_the_routine():
    begun = replace(USER, origin=NIGHTLY)
    lasts = [[begun], [begun, *saying()], [begun, DONE], [USER, r.Queued(prompt=begun)]]
    assert {told(*records).routine for records in lasts} == {"nightly"}
    assert told(begun, r.Queued(prompt=USER)).routine is None


@pytest.mark.parametrize(
    "records",
    [
        [r.User(content="private", speaker="private")],
        [USER, r.Steer(content="private")],
        [USER, r.Queued(prompt=r.User(content="private"))],
        [USER, *saying("private", thought="private")],
        [USER, *calling(call()), DISPATCH, result(text="private", path="private")],
        [USER, *calling(call("write_file", path="a", content="private")), DISPATCH],
        [USER, *calling(call(command="cat > a <<E\nprivate\nE")), DISPATCH],
        [USER, *calling(call(command="psql postgres://me:private@db/x")), DISPATCH],
        [USER, *calling(call("fetch", url="https://example.com/?token=private")), DISPATCH],
        [USER, *calling(call("the private answer")), result("error")],
        [USER, *calling(call("delegate", task="private")), DISPATCH],
        [USER, *calling(call("remember", text="private")), DISPATCH],
        [USER, *calling(call("schedule", prompt="private", at="in 2h")), DISPATCH],
        [USER, *calling(call("mail__send", body="private")), DISPATCH],
        [USER, *calling(r.Call("c", "write_file", '{"content": "private')), result("error")],
        [USER, r.Park(awaits="permission", since=0, about="delegate private")],
        [USER, REQUEST, miss(problem=Problem("model_refused", "It refused (HTTP 422): input was private"))],
        [USER, failed("check_failed", "The check `a` failed. It ended: private")],
        [USER, replace(DONE, stop_reason="refusal", refusal="private")],
    ],
)
def test_no_prompt_answer_or_output_is_told(records):
    remark = told(*records)
    assert remark.event and b"private" not in msgspec.json.encode(remark)


@pytest.mark.parametrize(
    "record",
    [
        routine.Triggered(key="k", trigger="webhook", slot=0, payload="private"),
        routine.Finished(key="k", outcome="failed", turn=1, reason="It ended: private", report="private"),
        routine.Paused(by="failures", reason="The last time: private"),
    ],
)
def test_nor_is_a_runs(record):
    remark = story.of_routine("nightly", RoutineState(), record)
    assert remark.routine == "nightly" and b"private" not in msgspec.json.encode(remark)


def test_the_docs_have_every_event():
    page = (Path(__file__).parents[2] / "docs/logs.md").read_text()
    assert set(get_args(Event)) <= set(re.findall(r"`(\w+)`", page))
