"""The reader and the fold take any bytes and any records, and the request builder any state."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from perdure.protocol.errors import Problem
from perdure.protocol.session import records as r
from perdure.protocol.session.checkpoint import checkpoint_of, current_state
from perdure.protocol.session.fold import active, fold
from perdure.protocol.session.state import State
from perdure.protocol.session.usage import Totals, Usage
from perdure.protocol.settings import Model, Settings
from perdure.protocol.store import codec
from perdure.protocol.views.transcript import transcript
from perdure.workers.loop.decide.steps import next_steps
from perdure.workers.loop.model.context import Prefix
from perdure.workers.loop.model.images import left_out
from perdure.workers.loop.model.providers import Providers
from perdure.workers.loop.sessions.copies import first_records
from perdure.workers.loop.sessions.events import replay
from tests.rig.model import objection

START = r.Start(seq=1, format=1, uid="u", workspace="/", system="system", tools=[])

small, texts = st.integers(0, 6), st.text(max_size=6) | st.just('a\u2028\n"')
usages = st.none() | st.builds(Usage, small, small, st.none() | small)
images = st.lists(st.just(r.Image("0" * 64, "image/png")), max_size=1)
tool_calls = st.builds(
    r.Call, st.sampled_from(["", "a", "b"]), texts, st.sampled_from(["{}", "{", "[]", "", '{"a":NaN}'])
)
place = {"reply": st.integers(0, 12), "index": st.integers(-1, 2)}
problem = st.just(Problem("type", "message"))
records = st.one_of(
    st.builds(r.User, content=texts, images=images, key=texts),
    st.builds(r.Steer, content=texts, images=images),
    st.builds(r.Request, model=st.just("m"), purpose=st.sampled_from(["reply", "summary"])),
    st.builds(r.Reply, request=small, text=texts, calls=st.lists(tool_calls, max_size=3), usage=usages),
    st.builds(r.Partial, text=texts),
    st.builds(r.Miss, request=small, problem=problem, remedy=st.from_type(r.Remedy), usage=usages),
    st.builds(
        r.Miss,
        request=small,
        problem=problem,
        remedy=st.just("retry"),
        nudge=texts,
        quirk=st.none() | st.just(r.Quirk("m", "no_include")),
        rejected=st.none() | st.from_type(r.Rejected),
    ),
    st.builds(r.Summary, text=texts, covers=st.lists(small)),
    st.builds(r.Question, about=tool_calls, reason=texts, expires=small, **place),
    st.builds(r.Answer, question=small, verdict=st.from_type(r.Verdict), **place),
    st.builds(r.Dispatch, **place),
    st.builds(
        r.Result,
        status=st.from_type(r.Status),
        text=texts,
        images=images,
        spent=st.none() | st.just(Totals(1)),
        **place,
    ),
    st.builds(r.End, outcome=st.just("failed"), problem=problem, refusal=texts),
    st.builds(r.Rewind, to_turn=small, history=st.sampled_from([{}, {"exchanges": 5}])),
    st.sampled_from(
        [r.Cancel(), r.Resume(), r.Pardon(), r.Change(model="x"), r.Checkpoint(format=1, state={"seq": ""})]
    ),
)


@st.composite
def logs(draw):
    """Records in no sensible order, whose turn numbers mostly run on."""
    log, turn = [START], 0
    for record in draw(st.lists(records, max_size=14)):
        turn += isinstance(record, r.User)
        number = draw(st.sampled_from([turn, turn, turn, turn, 0, turn + 1]))
        if isinstance(record, r.CallRecord) and draw(st.booleans()):
            record = replace(record, reply=max(one.seq for one in log if isinstance(one, r.Reply | r.Start)))
        log.append(replace(record, seq=len(log) + 1, turn=number))
    return log


def encoded(log):
    return b"".join(map(codec.encode, log))


@given(logs())
def test_records_read_back_as_written_one_to_a_line(log):
    data = encoded(log)
    assert codec.scan(data, seq=0) == (log, len(data), b"", False)
    assert [json.loads(line)["seq"] for line in data.decode().splitlines()] == [record.seq for record in log]


@given(logs(), st.data())
def test_a_log_cut_anywhere_gives_its_whole_records_and_no_damage(log, data):
    whole = encoded(log)
    cut = whole[: data.draw(st.integers(0, len(whole)))]
    found = codec.scan(cut, seq=0)
    assert found.entries == log[: whole[: len(cut) + 1].count(b"\n")]
    assert cut[: found.end] + found.torn == cut


@given(logs(), st.data())
def test_any_damage_costs_only_the_lines_that_it_touches_and_invents_no_record(log, data):
    whole = encoded(log)
    start = data.draw(st.integers(0, len(whole)))
    stop = data.draw(st.integers(start, min(len(whole), start + 200)))
    entries = codec.scan(whole[:start] + data.draw(st.binary(max_size=60)) + whole[stop:], seq=0).entries
    read = [entry for entry in entries if not isinstance(entry, r.Damage)]
    untouched = log[: whole[:start].count(b"\n")] + log[whole[:stop].count(b"\n") + 1 :]
    assert all(record in log for record in read) and all(record in read for record in untouched)
    assert fold(entries).turns >= max((record.turn for record in read), default=0)


@given(st.binary(max_size=200))
def test_any_bytes_under_a_good_checksum_are_a_record_or_damage(body):
    (entry,) = codec.scan(codec.seal(b'{"kind":"user",' + body.replace(b"\n", b"") + b"}")).entries[-1:]
    assert isinstance(entry, r.User | r.Damage)


@given(logs(), st.data())
def test_a_checkpoint_anywhere_folds_to_the_same_state(log, data):
    at = data.draw(st.integers(1, len(log)))
    (checkpoint,) = codec.scan(codec.encode(checkpoint_of(fold(log[:at])))).entries
    assert fold(log[at:], current_state(checkpoint)) == fold(log)


@settings(max_examples=300)
@given(logs())
def test_any_log_has_a_next_step_and_a_request_that_a_strict_provider_accepts(log):
    model = Providers().get(Model("openai", "http://127.0.0.1:1/v1", "m"))
    state, prefix = State(), Prefix()
    replay("a", state, log, 0)
    transcript(log)
    assert state.open_turn is None or next_steps(state, state.open_turn, Settings(), 0)
    messages = json.loads(prefix.extended(state, model, {"0" * 64: left_out("it is missing")}).body(state, model, 0))[
        "messages"
    ]
    assert objection(messages) is None and messages[1]["role"] == "user"


@given(logs())
def test_any_past_becomes_whole_turns_with_every_call_answered(log):
    state = fold(copy := first_records(START, active(log)))
    assert state.open_turn is None and state.usage == Totals()
    assert state.turns == sum(isinstance(record, r.End) for record in copy)
    assert all(len(one.results) == len(getattr(one.message, "calls", ())) for one in state.history.exchanges)
