"""Traces from a real stack to a collector on loopback, through kills and outages."""

import asyncio
import logging
import os
import signal
import socket

import pytest

from perdure.protocol.errors import PerdureError
from perdure.protocol.messages.memory import Hits, SearchMemory, TurnEnded
from perdure.protocol.settings import Settings, Traces, config
from perdure.protocol.settings.traces import traces_url
from perdure.supervisor.ops.doctor import traces as doctor
from perdure.workers.memory.traces import collector as sender
from perdure.workers.memory.traces import exporter
from tests.rig import Hold, Talk, calls, fails, says, wait_for

from .collector import Collector
from .logs import Writer

DROPPED = "Traces are being dropped"
AGAIN = "Traces reach the collector again"
TOKEN = "collector-7c1e55a09b"


@pytest.fixture
def collector():
    with Collector() as server:
        yield server
        server.shutdown()


def test_a_turn_with_a_retry_a_call_and_a_kill_is_one_trace_without_content(stack, model, collector):
    stack.configure(f'[traces]\nendpoint = "{collector.url}"\nheaders = {{ Authorization = "Bearer {TOKEN}" }}')
    (stack.user_home / ".netrc").write_text("default login me password other")
    model.script(
        fails(503, "zanzibar is busy", {"Retry-After": "0"}),
        calls("run", {"command": "echo zanzibar"}, "zanzibar", id="zanzibar"),
        says("zanzibar", hold := Hold()),
        says("zanzibar", usage=None),
    )
    turn = stack.start(f"zanzibar {TOKEN}", "--speaker", "zanzibar")
    hold.wait_until_reached()
    stack.kill("loop")
    hold.release()
    stack.result(turn)
    root = collector.wait_for_turn(1)
    told = [
        (span.name, span.attributes.get("error.type"), span.attributes.get("gen_ai.usage.input_tokens"))
        for span in collector.spans
    ]
    assert told == [
        ("invoke_agent perdure", None, None),
        ("chat scripted", stack.records(kind="miss")[0]["problem"]["type"], None),
        ("chat scripted", None, 10),
        ("execute_tool run", None, None),
        ("chat scripted", "interrupted", None),
        ("chat scripted", None, None),
    ]
    assert collector.spans[1].attributes["gen_ai.provider.name"] == "openai"
    assert "perdure.resume" in [event.name for event in root.raw.events]
    for _, attributes, span in collector.spans[1:]:
        assert (span.trace_id, span.parent_span_id) == (root.raw.trace_id, root.raw.span_id)
        assert root.raw.start_time_unix_nano <= span.start_time_unix_nano <= span.end_time_unix_nano
        assert (span.status.code == span.status.STATUS_CODE_ERROR) == ("error.type" in attributes)
    sent = b"".join(collector.bodies)
    assert b"zanzibar" not in sent and bytes(stack.root) not in sent
    assert collector.asked[0]["Authorization"] == f"Bearer {TOKEN}"
    assert TOKEN not in str(stack.records()) + stack.cli("config", "show").stdout


def test_a_helper_is_under_the_call_that_delegated_to_it(stack, model, collector):
    stack.set(traces_endpoint=f"{collector.url}/v1/traces")
    stack.run("first")
    model.script(calls("delegate", {"task": "help"}), says("ok"))
    stack.run("second")
    child = stack.records(kind="result")[0]["facts"]["session"]
    stack.run("a prompt of its own", session=child)
    parent, helper, later = (collector.wait_for_turn(*turn).raw for turn in ((2, "a"), (1, child), (2, child)))
    (call,) = (span.raw for span in collector.spans if span.name == "execute_tool delegate")
    assert (helper.trace_id, helper.parent_span_id) == (parent.trace_id, call.span_id)
    assert later.trace_id != parent.trace_id and not later.parent_span_id


def test_an_edit_turns_traces_on_and_failed_and_cancelled_turns_have_theirs(stack, model, collector):
    talk = Talk(stack)
    talk.turn()
    pids = stack.pids()
    stack.configure(f'[traces]\nendpoint = "{collector.url}"')
    wait_for(lambda: talk.turn() and collector.turns(), "the edit to apply")
    before = stack.state().turns
    model.script(fails(400, "no"), says(hold := Hold()))
    talk.turn()
    talk.start()
    hold.wait_until_reached()
    talk.cancel()
    outcomes = [collector.wait_for_turn(before + later).attributes["perdure.outcome"] for later in (1, 2)]
    hold.release()
    assert outcomes == ["failed", "cancelled"]
    assert stack.pids() == pids


def test_a_hanging_collector_delays_nothing_and_a_killed_worker_loses_no_trace(stack, collector):
    stack.set(traces_endpoint=collector.url)
    hold = Hold()
    collector.answer = lambda handler: hold.block()
    stack.run("otter")
    wait_for(lambda: collector.asked, "the first export")
    stack.run("two")
    assert stack.client("memory").call(SearchMemory("otter"), Hits).hits
    collector.answer = None
    stack.kill("memory")
    hold.release()
    collector.wait_for_turn(1)
    collector.wait_for_turn(2)


def test_a_turn_that_ended_as_its_loop_died_is_exported_by_the_next(stack, collector):
    stack.set(traces_endpoint=collector.url)
    stack.run("one")
    first = collector.wait_for_turn(1)
    wait_for(lambda: not (stack.home.open_turns / "a").exists(), "the marker to go")
    (stack.home.open_turns / "a").touch()  # as a loop leaves it that has yet to tell of the end
    stack.kill("loop")
    wait_for(lambda: len(collector.turns()) == 2, "the second export")
    assert collector.turns()[1] == first


def test_a_stack_that_is_stopped_first_sends_what_is_waiting(stack, collector):
    stack.set(traces_endpoint=collector.url)
    Talk(stack).turn()
    wait_for(lambda: not (stack.home.open_turns / "a").exists(), "the loop to tell of the end")
    os.kill(stack.pids()["supervisor"], signal.SIGTERM)
    collector.wait_for_turn(1)


def test_without_the_extra_the_log_and_the_doctor_say_so_and_turns_go_on(stack, collector):
    (shadow := stack.root / "shadow/opentelemetry").mkdir(parents=True)
    (shadow / "exporter.py").write_text("raise ImportError")
    stack.env["PYTHONPATH"] = str(shadow.parent)
    stack.set(traces_endpoint=collector.url)
    stack.cli("up")
    wait_for(lambda: "`traces` extra" in stack.process_log(), "the warning")
    stack.run("one")
    (finding,) = (check for check in stack.json("doctor", code=1)["checks"] if check["check"] == "traces")
    assert finding["status"] == "failed" and "`traces` extra" in finding["remedy"]
    assert stack.process_log().count(DROPPED) == 1


def test_with_no_endpoint_the_exporter_is_not_loaded(stack):
    stack.run("one")
    with open(f"/proc/{stack.pids()['memory']}/maps") as maps:
        assert "_upb" not in maps.read()  # protobuf's library


def exporting(home, endpoint, scenario):
    async def run():
        subject = exporter.Exporter(home, lambda: Settings(traces=Traces(endpoint)))
        task = asyncio.create_task(subject.run())
        await scenario(subject.export)
        task.cancel()

    asyncio.run(run())


def endless(handler):
    handler.reply(500)
    while True:
        handler.wfile.write(b"x" * 65536)


FAULTS = {
    "did not answer in": lambda handler: handler.rfile.read(1),
    "does not speak HTTP": lambda handler: handler.wfile.write(b"\0\0\6\4\0\0\0\0\0\n"),
    "answered HTTP 401": lambda handler: handler.reply(401),
    "answered HTTP 503": lambda handler: handler.reply(503),
    "answered HTTP 302": lambda handler: handler.reply(302),
    "answered HTTP 500": endless,
    "answered with a web page": lambda handler: handler.reply(200, "text/html"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_collector_gets_one_warning_and_one_line_when_it_is_back(home, collector, caplog, monkeypatch, fault):
    async def scenario(export):
        with monkeypatch.context() as patch:
            patch.setattr(sender, "TIMEOUT_S", 0.75)  # shorter than the exporter's first pause
            collector.answer = FAULTS[fault]
            for turn in (1, 2):
                await export(TurnEnded("a", turn))
        collector.answer = None
        for turn in (3, 4):
            await export(TurnEnded("a", turn))

    caplog.set_level(logging.INFO)
    monkeypatch.setattr(exporter, "REST_S", 0)
    Writer(home, "a").talk(*"1234")
    exporting(home, collector.url, scenario)
    warning, relief = caplog.messages
    assert DROPPED in warning and fault in warning and AGAIN in relief
    assert [turn.attributes["perdure.turn"] for turn in collector.turns()] == [3, 4]


def test_a_collector_that_is_down_is_named(home, caplog, monkeypatch):
    monkeypatch.setattr(sender, "TIMEOUT_S", 0.75)
    Writer(home, "a").say("one")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        exporting(home, url, lambda export: export(TurnEnded("a", 1)))
    (warning,) = caplog.messages
    assert f"{url} is down" in warning


def test_the_queue_and_a_request_are_bounded(home, collector, caplog):
    Writer(home, "a").talk(*["x"] * 1100)
    exporting(home, collector.url, lambda export: asyncio.gather(*(export(TurnEnded("a", n + 1)) for n in range(1100))))
    assert (len(collector.spans), len(collector.bodies)) == (exporter.MAX_WAITING, 2)
    (warning,) = caplog.messages
    assert "1000 turns are already waiting" in warning


def test_a_turn_that_is_gone_or_was_told_of_long_ago_costs_no_other_its_trace(home, collector, caplog):
    log = Writer(home, "a").talk("1", "2")
    asked = TurnEnded("deleted", 1), TurnEnded("a", 9), TurnEnded("a", 1, log.time + 5), TurnEnded("a", 2, log.time + 5)
    exporting(home, collector.url, lambda export: asyncio.gather(*map(export, asked)))
    assert [turn.attributes["perdure.turn"] for turn in collector.turns()] == [2]
    assert not caplog.messages


@pytest.mark.parametrize("path", ["", "/", "/v1/traces", "/v1/traces/"])
def test_the_endpoint_may_have_the_path_or_not(path):
    assert traces_url(f"https://example.com/otel{path}") == "https://example.com/otel/v1/traces"


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ('endpoint = "localhost:4318"', "does not begin with http://"),
        ('endpoint = "grpc://localhost:4317"', "not gRPC"),
        ('endpoint = "http://localhost:43l8"', "not a valid address"),
        ('endpoint = "http://[::1"', "not a valid address"),
        ('endpoint = "https://me:hunter2@example.com"', "traces.headers"),
        ('headers = { "Authorization: hunter2" = "" }', "no header can have"),
    ],
)
def test_a_mistake_in_the_settings_is_named_with_its_line(home, line, advice):
    home.config.write_text(f"[traces]\n{line}")
    with pytest.raises(PerdureError) as raised:
        config.load(home, {})
    said = str(raised.value.problem)
    assert "line 2" in said and advice in said and "hunter2" not in said


def test_the_doctor_warns_of_the_port_of_grpc():
    assert not list(doctor.examine(Traces()))
    (fine,), (doubtful,) = (doctor.examine(Traces(f"http://localhost:{port}")) for port in (4318, 4317))
    assert (fine.status, doubtful.status) == ("ok", "warning") and "4318" in doubtful.remedy
