import logging
import stat
import sys

import pytest

from perdure.protocol.errors import PerdureError
from perdure.protocol.messages.vm import Owner
from perdure.protocol.settings import Machine, Server, Settings
from tests.vm.mcp.toys import Toy


def test_a_server_that_cannot_start_costs_only_its_own_tools(vm, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    noisy = Toy(tmp_path / "noisy", "noisy")
    broken = {
        "No such file": Server(command="/no/such/program"),
        "Permission denied": Server(command=str(tmp_path)),
        "null byte": Server(command="sh", args=("\0",)),
        "status 3 (it last printed: no licence)": Server(command="sh", args=("-c", "echo no licence >&2; exit 3")),
        "within 0.2 s": Server(command=sys.executable, args=("-Sc", "import sys; sys.stdin.read()"), start_s=0.2),
        "either a command or a url": Server(),
        "protocol": Server(url="ftp://127.0.0.1/mcp"),
        "port": Server(url="http://127.0.0.1:none/mcp"),
    }
    vm.keep(noisy=noisy.settings(), **{f"broken{n}": server for n, server in enumerate(broken.values())})
    found = vm.list()
    assert {tool.name.partition("__")[0] for tool in found.tools} == {"noisy"}
    for number, (reason, notice) in enumerate(zip(broken, found.notices, strict=True)):
        assert f"'broken{number}'" in notice and reason in notice
    assert "complaint 0" in caplog.text and "prints too much" in caplog.text and len(caplog.text) < 100_000


def test_no_turn_waits_out_the_start_of_a_server_that_has_failed_before(vm, toy):
    toy.set("mute")
    script = f'[ -e tried ] || {{ touch tried; exit 1; }}; exec {sys.executable} "$@"'
    vm.keep(toy=toy.settings(command="sh", args=("-c", script, "sh", *toy.args), start_s=3600))
    vm.until(lambda: vm.list().notices and toy.alive())  # the second start hangs, and no list waits for it
    assert vm.names() == [] and len(toy.noted("pid")) == 1


def test_a_server_that_failed_is_tried_again_and_keeps_its_tools_while_it_is_down(vm, toy, tmp_path):
    vm.keep(toy=toy.settings(command=str(link := tmp_path / "python")))
    assert vm.names() == []
    link.symlink_to(sys.executable)
    vm.until(vm.names)
    before = vm.list()
    assert before.notices == []
    link.unlink()
    vm.call("toy__exit")
    with pytest.raises(PerdureError, match="'toy' is not available"):
        vm.prepare("toy__echo")
    assert vm.list().tools == before.tools and vm.list().notices


def test_a_list_is_read_through_its_pages_and_again_when_it_changes(vm, toy, tmp_path):
    vm.keep(toy=toy.settings(), endless=Toy(tmp_path / "endless", "endless").settings())
    found = vm.list()
    assert len(found.tools) == 18 and vm.names() == sorted(vm.names()) and "does not end" in found.notices[0]
    vm.call("toy__grow")
    vm.until(lambda: "toy__grown" in vm.names())


def test_odd_tools_are_renamed_or_left_out_and_calls_are_mapped_back(vm, tmp_path):
    odd = {"properties": {"$top": {"maximum": 2**64}}, "required": ["$top"]}
    tools = [{"name": name, "inputSchema": odd} for name in ("a.b", "a_b", "n" * 70, "a_b")]
    tools += [{"name": "bad", "inputSchema": {"type": "string"}}, {"description": "nameless"}, 7]
    vm.keep(**{"my server": Toy(tmp_path / "toy", tools=tools).settings()})
    found = vm.list()
    texts = {vm.call(tool.name, **{tool.parameters["required"][0]: 1}).text for tool in found.tools}
    assert texts == {f'{name} {{"$top": 1}}' for name in ("a.b", "a_b", "n" * 70)}
    twice, bad, nameless = found.notices
    assert "listed twice" in twice and "'bad' is left out" in bad and "without a name" in nameless


def test_a_list_of_huge_tools_is_cut_short(vm, tmp_path):
    tools = [{"name": f"t{n}", "inputSchema": {"description": "x" * 60_000}} for n in range(50)]
    vm.keep(big=Toy(tmp_path / "big", tools=tools).settings())
    found = vm.list()
    assert len(found.tools) == 35 and "Only its first 35" in found.notices[0]


def test_retiring_a_session_leaves_no_process_and_no_settings(vm, tmp_path):
    toy = Toy(tmp_path / "toy", "children")
    vm.keep(toy=toy.settings())
    assert vm.names() and len(toy.alive()) == 4
    [kept] = (vm.worker.home.machines / "mcp").iterdir()
    assert stat.S_IMODE(kept.stat().st_mode) == 0o600
    vm.run(vm.servers.retire(vm.owner))
    vm.until(lambda: not toy.alive())
    assert not kept.exists() and vm.names() == []


def test_an_idle_server_stops_and_only_a_call_starts_it_again(vm, toy):
    vm.configure(Settings(machine=Machine(idle_s=0.05), mcp={"toy": toy.settings()}))
    before = vm.list()
    vm.until(lambda: not toy.alive())
    assert vm.list() == before and len(toy.noted("pid")) == 1
    assert vm.call("toy__echo").status == "ok"


def test_configured_servers_are_shared_and_follow_the_settings(vm, toy, tmp_path):
    other = Owner("other", "other", str(tmp_path))
    vm.configure(Settings(mcp={"toy": toy.settings()}))
    assert vm.names() == vm.names(other) != []
    waiting = vm.begin(vm.prepare("toy__wait"))
    vm.until(lambda: toy.noted("call"))
    vm.configure(Settings())
    assert vm.names() == [] and len(toy.alive()) == 1
    toy.set("go")
    vm.until(lambda: waiting.done() and not toy.alive())
    assert waiting.result().status == "ok" and len(toy.noted("pid")) == 1


def test_a_sessions_own_server_is_its_alone_and_wins_a_clash(vm, toy, tmp_path):
    own = Toy(tmp_path / "own", tools=[{"name": "mine"}])
    vm.configure(Settings(mcp={"toy": toy.settings()}))
    for _ in range(2):
        vm.keep(toy=own.settings())
        assert vm.names() == ["toy__mine"]
    assert "toy__mine" not in vm.names(Owner("other", "other", str(tmp_path))) and len(own.noted("pid")) == 1


def test_damaged_settings_of_a_session_cost_only_its_own_servers(vm, toy):
    vm.configure(Settings(mcp={"toy": toy.settings()}))
    vm.keep(own=toy.settings())
    [kept] = (vm.worker.home.machines / "mcp").iterdir()
    kept.write_bytes(b'{"own": \xff')
    vm.restart()
    assert str(kept) in vm.list().notices[0] and vm.call("toy__echo").status == "ok"
