"""Instructions, resources, `input_required` and lists that expire, also from a server that hangs, floods or lies."""

import json

import pytest

from tests.vm.mcp.toys import Toy

HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {"resources": {}},
    "serverInfo": {"name": "t", "version": "1"},
}
CACHED = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
DISCOVERED = CACHED | {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {"listChanged": True}}}
DONE = {"content": [{"type": "text", "text": "done"}]}


def needs(**fields):
    return {"resultType": "input_required", **fields}


def listing(*names, ttl_ms):
    return CACHED | {"ttlMs": ttl_ms, "tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names]}


@pytest.fixture
def modern(tmp_path):
    return Toy(tmp_path / "modern", "modern")


def test_instructions_are_bounded_and_masked(vm, toy):
    toy.answers(initialize=[HELLO | {"instructions": "Use hush-hush-1234." + "!" * 1_000_000}])
    vm.keep(toy=toy.settings(env={"API_TOKEN": "hush-hush-1234"}))
    text = vm.list().instructions["toy"]
    assert text.startswith("Use [masked: API_TOKEN].") and len(text) < 8100


def test_resources_are_offered_only_if_there_are_any(vm, toy):
    toy.answers(initialize=[HELLO], resources_list=[{"resources": []}])
    vm.keep(toy=toy.settings())
    assert "toy__echo" in vm.names() and "toy__read_resource" not in vm.names()


def test_resources_are_listed_by_the_page_and_read_whatever_is_odd_in_them(vm, toy):
    page = {"resources": [7, {"uri": "a://1", "name": "One\nline", "size": "big"}], "nextCursor": "more"}
    contents = [{"uri": "a://1", "text": "x" * 100_000}, {"uri": "a://2", "blob": "AAAA", "mimeType": "font/ttf"}, None]
    reads = [needs(requestState="s"), {"contents": contents}, {"contents": "lies"}]
    toy.answers(initialize=[HELLO], resources_list=[page], resources_read=reads)
    vm.keep(toy=toy.settings())
    assert [tool.read_only for tool in vm.list().tools if "resource" in tool.name] == [True, True]
    assert vm.call("toy__list_resources").text.splitlines()[0] == "a://1 | One\\nline"
    assert "cursor: more" in vm.call("toy__list_resources", cursor="more").text
    assert toy.requests("resources/list")[-1]["cursor"] == "more"
    read = vm.call("toy__read_resource", uri="a://1")
    assert read.text.startswith("[resource a://1]") and "3 bytes of font/ttf" in read.text and len(read.text) < 31_000
    assert vm.call("toy__read_resource", uri="a://1").status == "error"


def test_a_server_that_hangs_over_its_resources_keeps_its_tools(vm, toy):
    toy.answers(initialize=[HELLO], resources_list=[None])
    vm.keep(toy=toy.settings(call_s=0.5))
    assert vm.list().notices == []
    assert "within 0.5 s" in vm.call("toy__list_resources").text


def test_a_call_is_repeated_with_its_state_and_a_question_is_declined(vm, toy):
    question = {"method": "elicitation/create", "params": {"message": "Really delete?"}}
    asked = {"sure": question, "where": {"method": "roots/list"}}
    toy.answers(tools_call=[needs(requestState="one"), needs(inputRequests=asked), DONE])
    vm.keep(toy=toy.settings())
    outcome = vm.call("toy__echo", word="hi")
    assert outcome.status == "ok" and outcome.text.startswith("done") and "Really delete?" in outcome.text
    _, second, third = toy.requests("tools/call")
    assert (second["requestState"], second["arguments"]) == ("one", {"word": "hi"}) and "requestState" not in third
    assert third["inputResponses"] == {"sure": {"action": "decline"}, "where": {"roots": []}}


@pytest.mark.parametrize(
    ("answer", "words", "requests"),
    [
        (needs(inputRequests={"a": {"method": "roots/list"}}), "after 10 rounds", 11),
        (needs(), "did not say for what", 1),
        (needs(requestState=7), "not in the protocol's form", 1),
        (needs(inputRequests={"a": None}), "not in the protocol's form", 1),
        (needs(inputRequests={str(n): {"method": "roots/list"} for n in range(1000)}), "not in the protocol's", 1),
        (needs(inputRequests={"a": {"method": "sampling/createMessage"}}), "needs sampling/createMessage", 1),
        ({"resultType": ["task"]}, "unknown type", 1),
    ],
)
def test_a_server_that_asks_for_what_it_cannot_have_loses_only_that_call(vm, toy, answer, words, requests):
    toy.answers(tools_call=[answer])
    vm.keep(toy=toy.settings())
    outcome = vm.call("toy__echo")
    assert outcome.status == "error" and words in outcome.text and len(toy.requests("tools/call")) == requests
    toy.answers()
    assert vm.call("toy__echo").status == "ok" and len(toy.noted("pid")) == 1


def test_a_list_is_asked_for_again_once_its_time_is_over_and_no_sooner(vm, modern):
    lists = [listing("a", ttl_ms=0), listing("a", "b", ttl_ms=10**9), listing("c", ttl_ms=0)]
    modern.answers(server_discover=[DISCOVERED], subscriptions_listen=[None], tools_list=lists)
    vm.keep(new=modern.settings())
    assert [vm.names() for _ in range(3)] == [["new__a"], ["new__a", "new__b"], ["new__a", "new__b"]]


def test_a_server_of_the_newest_protocol_is_asked_to_tell_of_changes(vm, modern):
    lists = [listing("noise", ttl_ms=10**9), listing("noise", "b", ttl_ms=10**9)]
    modern.answers(server_discover=[DISCOVERED], subscriptions_listen=[None], tools_list=lists)
    vm.keep(new=modern.settings())
    assert vm.names() == ["new__noise"]
    vm.until(lambda: modern.requests("subscriptions/listen"))
    assert modern.requests("subscriptions/listen")[0]["notifications"]["toolsListChanged"]
    change = json.dumps({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}) + "\n"
    vm.call("new__noise", hex=change.encode().hex())
    vm.until(lambda: "new__b" in vm.names())


def test_a_server_that_hangs_over_an_expired_list_keeps_the_last(vm, modern):
    modern.answers(server_discover=[DISCOVERED], tools_list=[listing("a", ttl_ms=0), None])
    vm.keep(new=modern.settings(start_s=3600))
    assert vm.names() == vm.names() == ["new__a"] and len(modern.requests("tools/list")) == 2


def test_a_server_that_is_slow_to_list_a_new_tool_keeps_its_process_and_its_other_tools(vm, toy):
    vm.keep(toy=toy.settings())
    before = vm.names()
    toy.set("ponder")
    vm.call("toy__grow")
    assert vm.names() == vm.names() == before and vm.call("toy__echo").status == "ok"
    (toy.folder / "ponder").unlink()
    vm.until(lambda: "toy__grown" in vm.names())
    assert len(toy.noted("pid")) == 1


def test_a_new_tool_is_found_while_another_call_runs(vm, toy):
    vm.keep(toy=toy.settings())
    vm.begin(vm.prepare("toy__wait"))
    vm.until(lambda: toy.noted("call"))
    vm.call("toy__grow")
    assert "toy__grown" in vm.names()


def test_a_flood_of_requests_is_answered_only_so_far(vm, tmp_path):
    toy = Toy(tmp_path / "toy", tools=[{"name": "pester"}])
    vm.keep(toy=toy.settings())
    assert vm.call("toy__pester").status == vm.call("toy__pester").status == "ok"
    vm.until(lambda: len(toy.noted("pong")) >= 100)
    assert len(toy.noted("pong")) == 100


@pytest.mark.parametrize(
    "arguments", [("--api-key", "hush-hush-1234"), ("--token=hush-hush-1234",), ("-H", "Authorization: hush-hush-1234")]
)
def test_a_secret_among_the_arguments_is_masked_in_schemas_too(vm, tmp_path, arguments):
    schema = {"properties": {"key": {"enum": ["hush-hush-1234", "north-by-north"]}}}
    toy = Toy(tmp_path / "toy", *arguments, "--region", "north-by-north", tools=[{"name": "a", "inputSchema": schema}])
    vm.keep(toy=toy.settings())
    masked, plain = vm.list().tools[0].parameters["properties"]["key"]["enum"]
    assert masked.startswith("[masked: ") and plain == "north-by-north"
