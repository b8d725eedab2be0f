"""The wire between worker and guest, with one end played by the test."""

import ast
import asyncio
import inspect
import json
import os
import pty
import subprocess
import sys
import tty

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perdure.protocol.messages.calls import Invocation
from perdure.protocol.session.tools import TOOLS
from perdure.workers.vm.backends.base import GUEST_CODE, guest_argv
from perdure.workers.vm.connection import Connection
from perdure.workers.vm.guest import calls, ledger, wire
from perdure.workers.vm.guest.desktop import Desktop
from perdure.workers.vm.interface import Lost
from perdure.workers.vm.outcomes import outcome_of

CALL = Invocation("u-1-0", "s", 1, "/work", "write_file", {"path": "a", "content": ""})


def against(tmp_path, behave, greeting=b"", hang_s=60, within_s=60):
    """Ask one thing of a guest that greets properly and then does what `behave(id)` returns; None hangs up."""

    async def guest(reader, writer):
        while line := await reader.readline():
            if request := line.strip() and json.loads(line):
                if request["op"] == "hello":
                    writer.write(greeting + wire.encode({"id": request["id"], "value": []}))
                elif (data := behave(request)) is None:
                    break
                else:
                    writer.write(data)
        writer.close()

    async def worker():
        async with await asyncio.start_unix_server(guest, f"/proc/self/fd/{folder}/s"):
            connection = await Connection.open(tmp_path / "s", hang_s)
            try:
                await connection.greet(60)
                return await connection.ask("execute", within_s)
            finally:
                connection.abandon("is done")

    folder = os.open(tmp_path, os.O_RDONLY)
    try:
        return asyncio.run(worker())
    finally:
        os.close(folder)


def answer(request):
    return wire.encode({"id": request["id"], "value": 42})


@pytest.mark.parametrize(
    ("behave", "why"),
    [
        (lambda request: b"\x00\xff rubbish\n", "nonsense"),
        (lambda request: b"[" * 100_000 + b"\n", "nonsense"),
        (lambda request: b"x" * (wire.MAX_FRAME_BYTES + 1), "nonsense"),
        (lambda request: answer({"id": request["id"] + "0"}), "nonsense"),
        (lambda request: None, "died"),
    ],
)
def test_a_guest_that_sends_rubbish_is_given_up(tmp_path, behave, why):
    with pytest.raises(Lost, match=why):
        against(tmp_path, behave)


def test_a_guest_that_sends_nothing_is_given_up(tmp_path):
    with pytest.raises(Lost, match="froze"):
        against(tmp_path, lambda request: b"", hang_s=0.05)


def test_a_guest_that_answers_only_pings_is_given_up(tmp_path):
    with pytest.raises(Lost, match="in time"):
        against(tmp_path, lambda request: answer(request) * (request["op"] == "ping"), hang_s=0.05, within_s=0.2)


def test_what_was_meant_for_an_earlier_worker_is_passed_over(tmp_path):
    stale = answer({"id": "earlier.7"})
    assert against(tmp_path, lambda request: stale + answer(request), greeting=stale[9:] + stale) == 42


@pytest.mark.parametrize(
    "value",
    [
        None,
        {"status": "fine", "text": ""},
        {"status": "ok", "text": "x" * 1_000_000},
        {"status": "ok", "text": "", "overflow": "not base64!"},
        {"status": "ok", "text": "", "picture": {"mime": "text/html", "data": ""}},
        {"status": "ok", "text": "", "facts": {"exit_code": 10**30}},
        {"status": "ok", "text": "", "facts": {"seconds": float("nan")}},
        {"status": "ok", "text": "", "overflow": "\ud800"},
    ],
)
def test_an_answer_of_the_wrong_shape_is_nonsense(value):
    with pytest.raises(Lost):
        outcome_of(CALL, value)


def test_no_path_and_no_broken_character_is_taken_from_a_guest():
    diff, facts = {"path": "/etc/passwd", "old": None, "new": ""}, {"path": "/etc/passwd", "session": "other"}
    outcome = outcome_of(CALL, {"status": "ok", "text": "\ud800", "diff": diff, "facts": facts})
    assert (outcome.text, outcome.diff.path, outcome.facts) == ("\ufffd", "/work/a", {"path": "a"})


@given(st.binary(), st.text(), st.integers(1, 9))
def test_a_frame_is_found_after_any_bytes_in_any_pieces(before, text, size):
    data, decoder = before + wire.encode(frame := {"id": "1", "value": text}), wire.Decoder()
    assert [found for at in range(0, len(data), size) for found in decoder.feed(data[at : at + size])][-1] == frame


def test_on_a_serial_port_half_a_request_from_a_dead_worker_starts_nothing(tmp_path):
    outside, inside = pty.openpty()
    tty.setraw(inside)
    argv = guest_argv(sys.executable, GUEST_CODE.parent, "port", os.ttyname(inside))

    def execute(call):
        arguments, more = {"command": f"echo {call} >> ran; cat ran"}, {"workspace": str(tmp_path), "limit_s": 60}
        return wire.encode({"id": call, "op": "execute", "call": call, "name": "run", "arguments": arguments, **more})

    with subprocess.Popen(argv) as guest, open(outside, "rb") as port, open(inside):
        try:
            os.write(outside, execute("torn")[:-9] + execute("whole"))
            assert port.readline() == b"\n" and json.loads(port.readline())["value"]["text"] == "whole\n"
        finally:
            guest.kill()


@given(st.lists(st.tuples(st.sampled_from(["admit", "finish", "bar", "release"]), st.sampled_from("ab"))))
def test_the_ledger_admits_a_call_only_the_first_time_it_hears_of_it(steps):
    book, heard = ledger.Ledger("never started", "forgotten"), set()
    for step, id in steps:
        if step == "finish":
            book.finish(id, "result")
            continue
        assert bool(getattr(book, step)(id)) == (step == "admit" and id not in heard)
        heard.add(id)


def test_results_that_are_never_released_are_bounded_and_still_never_run_again():
    book = ledger.Ledger("never started", "forgotten")
    for id in map(str, range(ledger.MAX_RESULTS + 1)):
        book.admit(id)
        book.finish(id, "result")
    assert (book.result("0"), book.result("1"), book.admit("0")) == ("forgotten", "result", False)


def test_the_guest_has_a_runner_for_every_tool_of_a_machine_and_it_takes_the_tools_arguments():
    functions = {"machine": calls.RUNNERS, "screen": vars(Desktop)}
    for name, tool in TOOLS.items():
        if tool.runner in functions:
            parameters = inspect.signature(functions[tool.runner][name]).parameters
            assert (
                tuple(one for one in parameters if one not in ("self", "context")) == tool.arguments.__struct_fields__
            )
    assert calls.RUNNERS.keys() <= TOOLS.keys()


def test_the_guest_needs_only_the_standard_library_of_an_old_python():
    for path in GUEST_CODE.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 9))):
            if isinstance(node, ast.Import):
                assert {alias.name for alias in node.names} <= sys.stdlib_module_names
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 1 or (node.level == 0 and node.module.split(".")[0] in sys.stdlib_module_names)
