"""From a turn's records to spans, and finding those records in a log."""

import pytest
from msgspec.structs import replace
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from perdure.protocol.errors import Problem
from perdure.protocol.session import records as r
from perdure.protocol.session.usage import Usage
from perdure.workers.memory.traces import spans as module
from perdure.workers.memory.traces import turns
from perdure.workers.memory.traces.spans import Source, spans_of
from perdure.workers.memory.traces.turns import read_spans
from tests.rig.records import (
    DONE,
    PROBLEM,
    REQUEST,
    START,
    USER,
    answer,
    call,
    calling,
    dispatch,
    miss,
    parked,
    question,
    result,
    saying,
)

from .logs import Writer

SOURCE = Source("a", START, {"m": "openai"})
CANCELLED = r.End(outcome="cancelled", stop_reason="cancelled")
TURN = "invoke_agent perdure"


def numbered(records, turn=1):
    """A record's `seq` and time are its place, from 1."""
    latest = {}
    for seq, record in enumerate(records, 1):
        named = {name: at for name, at in latest.items() if getattr(record, name, None) == 0}
        yield replace(record, seq=seq, time=record.time or seq, turn=turn, **named)
        if isinstance(record, r.Request | r.Reply):
            latest["request" if isinstance(record, r.Request) else "reply"] = seq


def traced(*records, source=SOURCE):
    return spans_of(source, numbered([USER, *records]))


CASES = {
    "a reply": ([*saying(), DONE], [(TURN, 1, 4, None), ("chat m", 2, 3, None)]),
    "a retry": (
        [REQUEST, miss(), *saying(), DONE],
        [(TURN, 1, 6, None), ("chat m", 2, 3, PROBLEM.type), ("chat m", 4, 5, None)],
    ),
    "a kill in a request": (
        [REQUEST, r.Partial(text="Do"), r.Resume(), *saying(), DONE],
        [(TURN, 1, 7, None), ("chat m", 2, 4, "interrupted"), ("chat m", 5, 6, None)],
    ),
    "a cancel in a request": (
        [REQUEST, r.Cancel(), CANCELLED],
        [(TURN, 1, 4, "cancelled"), ("chat m", 2, 4, "cancelled")],
    ),
    "a failure": (
        [REQUEST, miss("give_up"), r.End(outcome="failed", problem=PROBLEM)],
        [(TURN, 1, 4, PROBLEM.type), ("chat m", 2, 3, PROBLEM.type)],
    ),
    "a summary": ([REQUEST, r.Summary(text="", covers=[]), DONE], [(TURN, 1, 4, None), ("chat m", 2, 3, None)]),
    "calls side by side, and a kill in them": (
        [*calling(call(), call("x__y")), dispatch(), dispatch(1), r.Resume(), result(1), result(0, "unknown"), DONE],
        [
            (TURN, 1, 9, None),
            ("chat m", 2, 3, None),
            ("execute_tool x__y", 5, 7, None),
            ("execute_tool run", 4, 8, "unknown"),
        ],
    ),
    "a denied call": (
        [*calling(call()), question(), answer("deny"), result(status="denied"), DONE],
        [(TURN, 1, 7, None), ("chat m", 2, 3, None), ("execute_tool run", 6, 6, "denied")],
    ),
    "a tool that the model made up": (
        [*calling(call("private words")), result(status="error"), DONE],
        [(TURN, 1, 5, None), ("chat m", 2, 3, None), ("execute_tool unknown", 4, 4, "error")],
    ),
    "a result that was lost": (
        [*calling(call()), dispatch(), DONE],
        [(TURN, 1, 5, None), ("chat m", 2, 3, None), ("execute_tool run", 4, 5, "unknown")],
    ),
    "a clock that was set back": (
        [REQUEST, r.Reply(time=0.5), replace(DONE, time=0.5)],
        [(TURN, 1, 1, None), ("chat m", 2, 2, None)],
    ),
    "a turn that is open": (saying(), []),
}


@pytest.mark.parametrize("case", CASES)
def test_each_request_and_call_is_a_span_under_its_turn(case):
    records, expected = CASES[case]
    spans = traced(*records)
    assert [(span.name, span.start, span.end, span.attributes.get("error.type")) for span in spans] == expected
    assert all((span.trace, span.parent) == (spans[0].trace, spans[0].id) for span in spans[1:])
    assert len({span.id for span in spans}) == len(spans)
    assert spans == traced(*records)


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        (None, {}),
        (Usage(input=9), {"gen_ai.usage.input_tokens": 9}),
        (Usage(output=2, usd=0.0), {"gen_ai.usage.output_tokens": 2, "perdure.cost_usd": 0.0}),
        (Usage(cache_read=3), {"gen_ai.usage.cache_read.input_tokens": 3}),
        (Usage(cache_written=4), {"gen_ai.usage.cache_write.input_tokens": 4}),
    ],
)
def test_usage_that_is_unknown_is_absent(usage, expected):
    for ending in (r.Reply(usage=usage), miss(usage=usage), r.Summary(text="", covers=[], usage=usage)):
        attributes = traced(REQUEST, ending, DONE)[1].attributes
        assert {name: value for name, value in attributes.items() if "usage" in name or "cost" in name} == expected


def test_waits_questions_and_resumes_are_events_of_the_turn():
    waited = question(), parked("permission"), answer("allow"), r.Resume(), r.Steer(content="x"), r.Wake(), r.Cancel()
    events = traced(*calling(call()), *waited, CANCELLED)[0].events
    names = ["question", "park", "answer", "resume", "steer", "wake", "cancel"]
    assert [(event.name, event.time) for event in events] == [(f"perdure.{n}", at) for at, n in enumerate(names, 4)]
    assert events[2].attributes == {"gen_ai.tool.call.id": "3-0", "perdure.verdict": "allow"}


def test_no_text_of_a_record_reaches_a_span_and_every_name_is_in_the_conventions():
    text = "zanzibar"
    problem = Problem("model_unavailable", text, text)
    made = r.Call(text, "run", text)
    records = [
        r.User(content=text, speaker=text, key=text, check=text, reply_to=text, environment={text: text}),
        *(REQUEST, r.Partial(text=text), miss(problem=problem, nudge=text), parked("model", about=text)),
        *saying(text, thought=text, refusal=text, calls=[made, r.Call(text, text, text)], usage=Usage(1, 1, 2, 1)),
        *(question(about=made, hosts=[text]), replace(answer("allow"), reason=text), r.Steer(content=text)),
        *(dispatch(), result(text=text, facts={"path": text, "exit_code": text}), result(1, "error", text)),
        *(r.Notice(text=text), r.End(outcome="failed", problem=problem, refusal=text)),
    ]
    spans = spans_of(SOURCE._replace(start=replace(START, title=text, workspace=text, chat=text)), numbered(records))
    assert len(spans) == 5 and text not in repr(spans)
    names = {name for span in spans for name in span.attributes if name.startswith("gen_ai.")}
    assert names <= {value for name, value in vars(gen_ai_attributes).items() if name.startswith("GEN_AI_")}


def test_other_turns_and_sessions_have_other_traces():
    other = SOURCE._replace(start=replace(START, uid="v"))
    roots = [spans_of(source, numbered([USER, DONE], turn))[0] for source in (SOURCE, other) for turn in (1, 2)]
    assert len({root.trace for root in roots}) == len({root.id for root in roots}) == 4


def test_a_turn_over_the_bounds_says_how_much_is_left_out(monkeypatch):
    monkeypatch.setattr(module, "MAX_SPANS", 2)
    monkeypatch.setattr(module, "MAX_EVENTS", 1)
    turn, *others = traced(*[REQUEST, r.Resume()] * 3, DONE)
    assert (len(others), len(turn.events), turn.attributes["perdure.left_out"]) == (2, 1, 3)


def test_a_turn_is_found_across_segments_damage_and_records_of_no_turn(home):
    log = Writer(home, "a").say("one").roll().roll().add(USER, REQUEST).roll().add(REQUEST).roll().add(DONE)
    log.add(r.Rewind(to_turn=1)).add(USER)
    with open(log.path, "ab") as file:
        file.write(b'{"kind":"reply","turn":9\xff\n')
    log.add(REQUEST, DONE).say("four").add(USER)
    assert [len(read_spans(home, "a", turn, {})) for turn in range(1, 7)] == [1, 3, 2, 1, 0, 0]
    assert read_spans(home, "a", 2, {})[0].start == log.time + 7


def test_a_turn_of_a_long_log_is_read_without_the_others(home, monkeypatch):
    Writer(home, "a").add(*[USER, REQUEST, r.Reply(text="ok"), DONE] * 10_000)
    lines, scan = [], turns.scan
    monkeypatch.setattr(turns, "scan", lambda line: lines.append(line) or scan(line))
    for turn in (1, 5000, 10_000):
        lines.clear()
        assert read_spans(home, "a", turn, {})[0].attributes["perdure.turn"] == turn
        assert len(lines) < 50
