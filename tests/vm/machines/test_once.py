"""No call starts twice, on every back end: not when asked again, not for a new worker, not on a new machine."""

from tests.vm.machines.harness import BACKENDS, on_every

pytestmark = on_every(BACKENDS)


def runs(vm, name):
    return vm.run(f"cat {name} 2> /dev/null | wc -l").text.strip()


def test_asking_twice_runs_once_and_gives_the_same_result(vm):
    request = vm.prepare("run", command="echo x >> twice; echo $RANDOM$RANDOM")
    first, second = vm.begin(request), vm.begin(request)
    assert vm.finish(first) == vm.finish(second) == vm.ask(request)
    assert runs(vm, "twice") == "1"


def test_a_duplicate_that_arrives_after_the_release_does_not_start(vm):
    vm.ask(request := vm.prepare("run", command="echo x >> late"))
    vm.release(request)
    assert vm.ask(request).status == "unknown" and runs(vm, "late") == "1"


def test_a_call_that_was_interrupted_first_never_starts(vm):
    request = vm.prepare("run", command="echo x >> barred")
    assert vm.interrupt(request).status == vm.ask(request).status == "cancelled"
    assert runs(vm, "barred") == "0"


def test_an_interrupt_stops_a_running_command_and_keeps_its_output(vm, gate):
    running = vm.begin(request := vm.prepare("run", command=f"echo so far; {gate.wait}"))
    gate.reached()
    outcome = vm.interrupt(request)
    assert outcome.status == "cancelled" and outcome.text.startswith("so far\n") and vm.finish(running) == outcome


def test_an_interrupt_of_a_finished_call_gives_its_real_result(vm):
    outcome = vm.ask(request := vm.prepare("run", command="echo real"))
    assert vm.interrupt(request) == outcome


def test_a_new_worker_gets_the_result_of_a_command_that_the_old_one_started(vm, gate):
    vm.begin(request := vm.prepare("run", command=f"echo x >> kept; {gate.wait}; echo real"))
    gate.reached()
    vm.restart()
    again = vm.begin(request)
    gate.open()
    assert vm.finish(again).text == "real\n" and runs(vm, "kept") == "1"


def test_a_call_of_an_earlier_epoch_is_unknown_and_does_not_start(vm):
    request = vm.prepare("run", command="echo x >> stale")
    vm.run("kill -9 $PPID; sleep 600")
    assert vm.prepared("run", command="").epoch != request.epoch
    assert vm.ask(request).status == vm.interrupt(request).status == "unknown"
    assert runs(vm, "stale") == "0"


def test_a_dead_guest_makes_the_outcome_unknown_and_leaves_no_process(backend, make_vm):
    vm = make_vm(backend, hang_s=10)
    outcome = vm.run("sleep 600 & kill -9 $PPID; wait")
    assert outcome.status == "unknown" and "unknown" in outcome.text and "may have taken effect" in outcome.text
    assert not vm.processes()


def test_a_frozen_guest_is_killed(backend, make_vm):
    vm = make_vm(backend, hang_s=1)
    outcome = vm.run("kill -STOP $PPID")
    assert outcome.status == "unknown" and not vm.processes()
