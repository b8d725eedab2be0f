"""`perdure demo` on the scripted model. Each test also checks that it leaves nothing behind."""

import re
import signal
import socket

import pytest

from perdure.cli.demo.stack_kill import CHECK
from perdure.protocol.paths import WORKERS
from tests.rig import Hold, calls, fails, says

OPENING = "Sunlight holds every colour, and the air scatters the short waves far more "


@pytest.fixture
def user(stack):
    (scratch := stack.root / "tmp").mkdir()
    stack.env["TMPDIR"] = str(scratch)
    yield stack
    assert (list(scratch.iterdir()), stack.processes(), stack.home.sessions.exists()) == ([], [], False)


def words(finished):
    return " ".join(finished.stdout.split())


def acts(finished):
    first, second = words(finished).split("Second act")
    return first, second


def test_the_killed_turn_finishes_and_the_log_has_its_counts(user, model):
    whole = says(OPENING, "than the long ones.", usage=(1200, 30, 1230))
    model.script(says(OPENING, Hold()), whole, says("The blue is lost on the way.", usage=(1300, 8, 1308)))
    shown, _ = acts(user.cli("demo"))
    before, _, after = shown.partition("kill -9")
    assert OPENING in before and "Sunlight" not in after
    assert "takes up the turn" in after and "than the long ones. Turn 2" in after
    assert "1 done 2 1 1,200 30 2 done 1 0 1,300 8 all 3 1 2,500 38" in after
    assert "The turn outlived its worker" in after
    assert model.bodies[0] == model.bodies[1]


def test_an_answer_too_short_to_interrupt_is_not_called_a_recovery(user, model):
    model.script(says("Scattering.\x1b[2J"))
    shown, _ = acts(user.cli("demo"))
    assert "Nothing was interrupted" in shown and "kill -9" not in shown and "outlived" not in shown
    assert "Scattering.\\x1b[2J" in shown


def test_a_parked_turn_outlives_every_process_though_the_model_makes_no_call(user, model):
    model.script(says("Scattering."), says("The same."), says("Sunlight split by rain."))
    _, shown = acts(user.cli("demo"))
    before, _, after = shown.partition("kill -9")
    victims = dict(re.findall(r"(\w+) (\d+)", after.partition(".")[0]))
    assert "Sunlight split by rain." in before and "the turn parks" in before
    assert victims.keys() >= {"supervisor", "zygote", *WORKERS}
    assert f"loop {victims['loop']}" in before
    assert "left 0 of" in after and "waits for permission: run echo ran >> tally.txt" in after
    assert re.search(r"wakes, under supervisor (\d+)", after)[1] != victims["supervisor"]
    assert re.search("killed park for permission .* new answer allow .* new result ok .* new end done", after)
    assert "tally.txt has 1 line:" in after and "The turn outlived the whole stack" in after
    assert len(model.requests) == 3


def test_only_the_check_is_allowed_even_where_the_model_asks_for_the_same_command(user, model):
    model.script(says("Scattering."), says("The same."), calls("run", {"command": CHECK}), says("No, then."))
    _, shown = acts(user.cli("demo"))
    assert "The demo says no" in shown and "killed answer deny" in shown and "tally.txt has 1 line:" in shown


def test_a_turn_that_never_comes_to_its_check_is_not_called_a_waking(user, model):
    attempts = (calls("run", {"command": f"touch {number}"}) for number in range(5))
    model.script(says("Scattering."), says("The same."), *attempts)
    _, shown = acts(user.cli("demo"))
    assert "Nothing was parked" in shown and "kill -9" not in shown and "outlived" not in shown


def test_it_takes_the_model_from_the_config_and_neither_the_port_nor_the_approval(user, model):
    model.script(calls("run", {"command": f"touch {user.root}/ran"}), says("No, then."))
    user.set(model_base_url=None, model_name=None)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        user.configure(f'[model]\nbase_url = "{model.url}"\nname = "mine"\n[http]\nport = {taken.getsockname()[1]}\n')
        assert "The demo says no" in words(user.cli("demo"))
    assert model.requests[0]["model"] == "mine" and not (user.root / "ran").exists()


def test_a_turn_that_fails_is_an_error_in_the_words_of_the_provider(user, model):
    model.script(fails(401, "Incorrect API key provided"))
    assert "Incorrect API key provided" in user.cli("demo", code=1).stderr


@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("turns_before", [0, 2])
def test_it_can_be_stopped_in_mid_answer_in_either_act(user, model, sign, turns_before):
    model.script(*[says("Scattering.")] * turns_before, says("Sunlight ", hold := Hold()))
    demo = user.spawn("demo")
    hold.wait_until_reached()
    demo.send_signal(sign)
    user.finish(demo, 130)


def test_a_local_server_that_cannot_start_is_quoted(user):
    (server := user.root / "llama-server").write_text("#!/bin/sh\necho 'failed to allocate memory'; exit 1\n")
    server.chmod(0o755)
    (user.root / "big.gguf").write_bytes(b"GGUF")
    user.env["PATH"] = f"{user.root}:{user.env['PATH']}"
    user.set(model_base_url=None, model_api_key=None, local_path=user.root / "big.gguf")
    assert "failed to allocate memory" in user.cli("demo", code=1).stderr
