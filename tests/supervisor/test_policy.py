from perdure.supervisor.child import MAX_DELAY_S, STEADY_S, Child
from perdure.supervisor.endings import Ending


def die(child, after_s=0.0, how="exit 1"):
    """Start it when due, let it run, and return how long it then has to wait."""
    started = child.due
    child.start(started)
    child.hear(started)
    child.exited(started + after_s, Ending(how, "crashed", how))
    return child.due - started - after_s


def test_the_first_restart_is_immediate_and_repeated_ones_back_off_to_a_cap_for_ever():
    child = Child("loop")
    delays = [round(die(child), 3) for _ in range(2000)]
    assert delays[0] == 0 < delays[1] < delays[2] and delays == sorted(delays)
    assert (delays[-1], child.state) == (MAX_DELAY_S, "failing")


def test_a_steady_life_ends_the_back_off():
    child = Child("loop")
    for _ in range(10):
        die(child)
    assert die(child, 1.0) > 1
    assert die(child, STEADY_S + 1) < 1e-9


def test_a_worker_that_is_killed_again_and_again_comes_back_at_once():
    child = Child("loop")
    assert max(die(child, 0.5, "SIGKILL") for _ in range(50)) < 1e-9
