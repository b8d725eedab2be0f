import json
import logging
import os

import pytest

from perdure.protocol.errors import PerdureError
from perdure.protocol.messages.vm import Interrupt
from tests.vm.mcp.toys import Toy


def interrupt(vm, request):
    return vm.run(vm.servers.interrupt(Interrupt(request.owner, request.call, request.epoch)))


def test_a_call_outlives_its_request_and_runs_once(vm, toy):
    vm.keep(toy=toy.settings())
    first = vm.begin(request := vm.prepare("toy__wait"))
    vm.until(lambda: toy.noted("call"))
    first.cancel()
    vm.until(first.done)
    toy.set("go")
    assert vm.execute(request).text == vm.execute(request).text == interrupt(vm, request).text == "wait {}"
    vm.servers.release(request.call.id)
    assert vm.execute(request).status == "unknown"
    assert toy.noted("call") == ["wait"] and not toy.noted("cancelled")


def test_a_call_of_another_life_of_the_host_is_unknown_and_not_run(vm, toy):
    vm.keep(toy=toy.settings())
    request = vm.prepare("toy__echo")
    vm.restart()
    for outcome in (vm.execute(request), interrupt(vm, request)):
        assert outcome.status == "unknown" and "outcome is unknown" in outcome.text
    assert toy.noted("call") == []
    assert vm.call("toy__echo").status == "ok"


def test_a_cancel_reaches_the_server_and_a_cancelled_call_never_starts(vm, toy):
    vm.keep(toy=toy.settings())
    waiting = vm.begin(request := vm.prepare("toy__wait"))
    vm.until(lambda: toy.noted("call"))
    assert interrupt(vm, request).status == "cancelled"
    vm.until(lambda: waiting.done() and toy.noted("cancelled"))
    assert waiting.result().status == "cancelled"
    early = vm.prepare("toy__echo")
    assert interrupt(vm, early).status == vm.execute(early).status == "cancelled"
    assert toy.noted("call") == ["wait"] and len(toy.noted("pid")) == 1


def test_a_server_that_dies_in_a_call_is_explained_and_started_again(vm, tmp_path):
    toy = Toy(tmp_path / "toy", "children")  # they keep its pipes open
    vm.keep(toy=toy.settings())
    before = vm.list()
    outcome = vm.call("toy__exit")
    assert outcome.status == "unknown" and "status 7" in outcome.text and "out of luck" in outcome.text
    assert vm.list() == before
    vm.until(lambda: not toy.alive())
    assert vm.call("toy__echo").status == "ok"


def test_a_server_that_freezes_in_a_call_is_given_up_and_replaced(vm, toy):
    vm.keep(toy=toy.settings(call_s=0.2))
    outcome = vm.call("toy__freeze")
    assert outcome.status == "unknown" and "within 0.2 s" in outcome.text
    vm.prepare("toy__echo")
    assert toy.alive() == [int(toy.noted("pid")[1])]


def test_an_unknown_tool_is_refused_before_anything_runs(vm, toy):
    vm.keep(toy=toy.settings())
    for name in ("toy__nothing", "other__echo", "toy", ""):
        with pytest.raises(PerdureError, match="There is no tool"):
            vm.prepare(name)


@pytest.mark.parametrize("order", ["id-first", "id-last"])
def test_a_giant_answer_keeps_its_ends_and_the_server_goes_on(vm, tmp_path, order):
    toy = Toy(tmp_path / "toy", order)
    vm.keep(toy=toy.settings())
    long, giant = vm.call("toy__flood", size=1_000_000), vm.call("toy__flood", size=40_000_000)
    assert (long.status, len(long.overflow), giant.status) == ("ok", 1_000_008, "error")
    for text in (long.text, giant.text):
        assert "HEAD" in text and "TAIL" in text and "left out" in text and len(text) < 31_000
    assert vm.call("toy__echo").status == "ok" and len(toy.noted("pid")) == 1


def test_stray_output_and_odd_answers_cost_nothing(vm, toy):
    vm.keep(toy=toy.settings())
    for noise in (b"\xf0", b"{banner", b"\n\r\n[]\n{}\n", b'{"id": 4, "level": "info"}\n', b'{"a":' * 5000 + b"\n"):
        assert vm.call("toy__noise", hex=noise.hex()).text.startswith("noise")
    assert vm.call("toy__noise", hex="78" * 1000, times=40_000).text.startswith("noise")
    odd = r'{"content": [{"type": "text", "text": "a\ud800\u2028"}, {"type": "new", "n": 1%s}]}' % ("0" * 30)
    assert vm.call("toy__raw", result=odd).text == 'a\ufffd\u2028\n{"type": "new", "n": 1%s}' % ("0" * 30)
    assert vm.call("toy__raw", result="[1]").status == "error"
    assert "[[[" in vm.call("toy__raw", result='{"structuredContent": %s}' % ("[" * 500 + "]" * 500)).text
    assert vm.call("toy__echo", big="é" * 1_000_000).status == "ok"


def test_a_server_sees_its_own_secrets_and_nobody_else_does(vm, toy, monkeypatch, caplog):
    monkeypatch.setenv("OPENAI_API_KEY", "the-model-key")
    caplog.set_level(logging.INFO)
    vm.keep(toy=toy.settings(env={"API_TOKEN": 'hush"hush-1234', "REGION": "north-by-north"}))
    seen = json.loads(vm.call("toy__env").text)
    assert (seen["API_TOKEN"], seen["REGION"]) == ("[masked: API_TOKEN]", "north-by-north")
    assert (seen["PATH"], seen["cwd"]) == (os.environ["PATH"], vm.owner.workspace) and "OPENAI_API_KEY" not in seen
    vm.until(lambda: "my token is [masked: API_TOKEN]" in caplog.text)
    assert "hush" not in caplog.text
