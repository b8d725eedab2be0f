"""A turn's model, and what was learned of its server, hold through kills and changes of the settings."""

from contextlib import closing

import pytest

from perdure.protocol.errors import PerdureError
from perdure.protocol.messages import loop as m
from perdure.protocol.session import records as r
from tests.rig import Hold, ScriptedModel, Talk, calls, fails, says, wait_for
from tests.rig.stack import API_KEY


def table(name, url, more=""):
    return f'[models.{name}]\nbase_url = "{url}"\nname = "{name}"\ncontext_tokens = 99999\n{more}\n'


def held(stack, model, *answers):
    """A turn whose first request is in flight."""
    model.script(says(hold := Hold()), *answers or [says("ok")])
    talk = Talk(stack).start()
    hold.wait_until_reached()
    return talk


def reconfigure(talk, toml):
    """Returns once the loop has the new settings, which it shows by knowing the table `new`."""
    talk.stack.configure(toml + table("new", "http://127.0.0.1:1/v1"))
    other = Talk(talk.stack, "other", talk.client)
    wait_for(lambda: is_known(other, "new"))


def is_known(talk, name):
    try:
        return talk.ask(m.Configure(talk.session, name, name))
    except PerdureError:
        return None


def test_a_model_chosen_in_mid_turn_waits_for_the_next_turn_and_so_do_its_helpers(stack, model):
    stack.configure(table("later", model.url))
    talk = held(stack, model, calls("delegate", {"task": "x"}), says("ok"))
    talk.ask(m.Configure("a", "choose", "later"))
    stack.kill("loop")
    talk.finish()
    talk.turn()
    assert model.bodies[0] == model.bodies[1]
    assert [request["model"] for request in model.requests] == ["scripted"] * 4 + ["later"]


def test_settings_edited_in_mid_turn_do_not_change_its_retry(stack, model):
    stack.set(model_name=None)
    stack.configure(f'[model]\nname = "first"\nbody = {{user = "{API_KEY}", top_p = 0.5}}\n')
    talk = held(stack, model)
    reconfigure(talk, f'[model]\nname = "second"\neffort = "low"\nbody = {{user = "{API_KEY}", top_p = 0.5}}\n')
    stack.kill("loop")
    talk.finish()
    talk.turn()
    assert model.bodies[0] == model.bodies[1] and API_KEY not in str(stack.records())
    assert (model.requests[2]["model"], model.requests[2]["reasoning_effort"]) == ("second", "low")


@pytest.mark.parametrize("moved", [True, False])
def test_a_turn_whose_server_has_left_the_settings_sends_it_nothing_more(stack, model, moved):
    stack.configure(table("mine", model.url, 'api_key = "old-key"'))
    Talk(stack).ask(m.Configure("a", "choose", "mine"))
    talk = held(stack, model)
    with closing(ScriptedModel()) as elsewhere:
        reconfigure(talk, table("mine", elsewhere.url, 'api_key = "new-key"') if moved else "")
        stack.kill("loop")
        ended = talk.finish()
    assert len(model.requests) == 1
    if moved:
        assert ended.text == "ok" and "another server" in talk.records(r.Notice)[0].text
    else:
        assert ended.end.problem.type == "no_such_model"


def test_a_quirk_costs_one_refusal_whatever_is_killed_and_other_sessions_take_it_over(stack, model):
    stack.set(limits_max_retries=0)
    answers = iter([says(hold := Hold())])
    refusal = fails(400, "Unrecognized request argument supplied: stream_options")
    model.respond = lambda request: refusal if "stream_options" in request else next(answers, says("ok"))
    talk = Talk(stack).start()
    hold.wait_until_reached()
    stack.kill("loop")
    assert talk.finish().text == Talk(stack, "b").turn().text == "ok"
    stack.kill("loop")
    assert Talk(stack, "b").turn().text == talk.turn().text == "ok"
    assert ["stream_options" in request for request in model.requests] == [True] + [False] * 5
    assert model.bodies[1] == model.bodies[2]


def test_a_refusal_that_its_quirk_does_not_meet_ends_the_turn(stack, model):
    model.script(fails(400, "Unrecognized request argument supplied: stream_options"))
    assert (Talk(stack).turn().end.problem.type, len(model.requests)) == ("model_refused", 2)
