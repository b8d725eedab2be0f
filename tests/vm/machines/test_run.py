"""`run`, on every back end, against what real commands do."""

import re
import shutil

import pytest

from perdure.protocol.errors import PerdureError
from tests.vm.machines.harness import BACKENDS, on_every

pytestmark = on_every(BACKENDS)


def test_a_command_runs_in_the_workspace_and_gives_both_streams_and_its_exit_code(vm):
    outcome = vm.run("pwd; echo out; echo err >&2; echo x > made; exit 3")
    assert (outcome.status, outcome.text) == ("error", f"{vm.work}\nout\nerr\n[exit code 3]")
    assert outcome.facts["exit_code"] == 3 and (vm.work / "made").read_text() == "x\n"


@pytest.mark.parametrize(
    ("command", "status", "text"),
    [
        ("cat; echo ended", "ok", "ended\n"),
        ("read x < /dev/tty || echo no terminal", "ok", "no terminal"),
        (r"printf 'a\360b\0c'", "ok", "a\ufffdb\ufffdc"),
        ("kill -SEGV $$", "error", "[killed by SIGSEGV]"),
        ("kill -INT $$; echo ignored", "error", "[killed by SIGINT]"),
        ("kill -9 0", "error", "[killed by SIGKILL]"),
        ("yes | head -n 1", "ok", "y\n"),
        ("exec >&- 2>&-; sleep 0.1; exit 4", "error", "[exit code 4]"),
        ("echo a\0b", "error", "NUL"),
        ("cat /proc/$PPID/comm", "ok", "perdure-guest"),
        ("--version", "error", "command not found"),
        ("", "ok", "[exit code 0]"),
    ],
)
def test_an_odd_command_gets_a_true_result_and_leaves_the_machine_standing(vm, command, status, text):
    epoch = vm.prepared("run", command="").epoch
    outcome = vm.run(command)
    assert outcome.status == status and text in outcome.text
    assert vm.prepared("run", command="").epoch == epoch


def test_a_command_longer_than_an_argument_may_be_runs(vm):
    assert vm.run(f"x={'a' * 1_000_000}; echo ${{#x}}").text == "1000000\n"


def test_a_background_child_neither_holds_the_call_nor_dies_of_writing_later(vm, gate):
    assert vm.run(f"({gate.wait}; seq 100000 && touch wrote) &").status == "ok"
    gate.reached()
    gate.open()
    assert vm.run("until [ -e wrote ]; do sleep 0.02; done", timeout_s=60).status == "ok"


def test_a_daemon_lives_on_between_calls(vm):
    pid = vm.run("setsid sleep 600 > /dev/null 2>&1 & echo $!").text.strip()
    assert vm.run(f"kill {pid}").status == "ok"


def test_the_time_limit_ends_the_command_and_what_it_started(vm):
    outcome = vm.run("trap '' TERM; setsid sleep 600 & echo $!; wait", timeout_s=1)
    pid, ending = outcome.text.splitlines()
    assert outcome.status == "error" and "timed out after 1 s" in ending
    assert vm.run(f"while kill -0 {pid}; do sleep 0.02; done", timeout_s=60).status == "ok"


def test_endless_output_does_not_put_off_the_time_limit(vm):
    assert "timed out" in vm.run("yes", timeout_s=0.1).text[-100:]


def test_a_negative_time_limit_is_refused_before_anything_runs(vm):
    with pytest.raises(PerdureError, match="negative"):
        vm.run("true", timeout_s=-1)


def test_huge_output_keeps_its_head_and_tail(vm):
    outcome = vm.run("printf first; head -c 150000000 /dev/zero | tr '\\0' x; printf last", timeout_s=600)
    assert outcome.text.startswith("firstx") and outcome.text.endswith("xlast") and len(outcome.text) < 31_000
    assert re.search(r" 149970\d{3} bytes left out", outcome.text) and outcome.facts["bytes"] == 150_000_009
    assert outcome.overflow.startswith(b"first") and outcome.overflow.endswith(b"last")
    assert 4_000_000 < len(outcome.overflow) < 4_500_000


def test_a_deleted_workspace_is_named_and_a_new_one_is_used(vm):
    vm.run("true")
    shutil.rmtree(vm.work)
    try:
        said = vm.run("true").text
    except PerdureError as error:
        said = str(error)
    finally:
        vm.work.mkdir()
    assert f"{vm.work} no longer exists" in said
    assert vm.run("touch again").status == "ok" and (vm.work / "again").exists()


def test_a_command_sees_only_allowed_variables(backend, make_vm, monkeypatch):
    for name in ("OPENAI_API_KEY", "PERDURE_MODEL_API_KEY", "PERDURE_OWNED_BY"):
        monkeypatch.setenv(name, "a-secret")
    monkeypatch.setenv("CHOSEN", "passed-on")
    seen = make_vm(backend, env=("CHOSEN", "PERDURE_MODEL_API_KEY")).run("env").text
    assert "CHOSEN=passed-on" in seen and "a-secret" not in seen
