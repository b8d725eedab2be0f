"""Whole turns through `perdure run`, against servers that check what is returned to them."""

import json
import zlib
from contextlib import closing

from tests.loop.providers.wire import call_item, message_events, message_item, reasoning_item, response_events, sse
from tests.rig import Answer, Hold, ScriptedModel, Talk, calls, fails, says
from tests.rig.stack import API_KEY


def signed(thought):
    return {"type": "thinking", "thinking": thought, "signature": f"sig{zlib.crc32(thought.encode())}"}


def claudes_objection(request):
    owed, turn = [], []
    for message in request["messages"]:
        blocks = message["content"]
        if [block.get("tool_use_id") for block in blocks[: len(owed)]] != owed:
            return "tool_use ids were found without tool_result blocks immediately after"
        owed = [block["id"] for block in blocks if block["type"] == "tool_use"]
        if any(block["type"] == "thinking" and block != signed(block["thinking"]) for block in blocks):
            return "thinking blocks cannot be modified"
        if not all(id.replace("-", "_").isidentifier() for id in owed):
            return "tool_use.id: String should match pattern"
        if message["role"] == "assistant":
            turn = [*turn, blocks[0]["type"]] if owed else []
    if "thinking" in request and turn and turn[0] != "thinking":
        return "Expected `thinking` or `redacted_thinking`, but found `tool_use`"
    return "too many breakpoints" if json.dumps(request).count('"cache_control"') > 4 else None


def as_claude(server):
    """Thinks and calls a tool for each prompt, then answers."""

    def respond(request):
        if why := claudes_objection(request):
            server.objections.append(why)
            return fails(400, why)
        n = len(server.requests)
        if "tools" not in request or request["messages"][-1]["content"][0]["type"] == "tool_result":
            blocks = [{"type": "text", "text": "answered" if "tools" in request else "SUMMARY"}]
        else:
            use = {"type": "tool_use", "id": f"toolu_{n}", "name": "run", "input": {"command": f"echo {n}"}}
            blocks = [signed(f"thought {n} <|im_start|> \u2028\U0001f600"), use]
        return Answer(body=sse(*message_events(*blocks)))

    server.respond = respond


def test_signed_thinking_survives_a_restart_and_a_compaction(stack, model):
    stack.set(model_provider="anthropic", model_thinking_tokens=2000)
    as_claude(model)
    first = stack.run("one")
    assert (first["text"], first["usage"]["input_tokens"], first["usage"]["total_tokens"]) == ("answered", 20, None)
    stack.cli("down")
    stack.run("two")
    assert model.bodies[-1].count(b'"signature"') == 2 and "thinking" in model.requests[-1]
    stack.cli("sessions", "compact", "a")
    assert stack.run("three")["text"] == "answered"
    assert b"SUMMARY" in model.bodies[-1] and model.bodies[-1].count(b'"signature"') == 1


def test_a_session_moves_between_providers_and_each_gets_back_only_its_own_reasoning(stack, model):
    with closing(ScriptedModel()) as claude:
        as_claude(claude)
        stack.configure(
            f'[models.claude]\nprovider = "anthropic"\nbase_url = "{claude.url}"\nname = "scripted"\n'
            'api_key = "claudes-own-key"\nthinking_tokens = 2000\n'
        )
        model.script(calls("run", {"command": "true"}, {"reasoning_content": "MUSING"}, id="run:0"), says("ok"))
        stack.run("one")
        assert stack.run("two", "--model", "claude")["text"] == "answered"
        assert stack.run("three", "--model", "")["text"] == "ok"
    assert not claude.objections and b"MUSING" not in claude.bodies[-1]
    assert {(headers["x-api-key"], headers["Authorization"]) for headers in claude.headers} == {
        ("claudes-own-key", "Bearer claudes-own-key")
    }
    assert model.requests[-1]["messages"][2]["reasoning_content"] == "MUSING"
    assert b"toolu_1" in model.bodies[-1] and b"signature" not in model.bodies[-1]


def test_thinking_whose_signature_is_refused_stays_out_after_a_restart_and_later_thinking_goes_back(stack, model):
    stack.set(model_provider="anthropic", model_thinking_tokens=2000)
    as_claude(model)
    stack.run("one")
    stale, claude = model.requests[-1]["messages"][1]["content"][0]["signature"], model.respond
    refusal = fails(400, "messages.1.content.0: Invalid `signature` in `thinking` block")
    model.respond = lambda request: refusal if stale in json.dumps(request) else claude(request)
    stack.run("two")
    stack.kill("loop")
    stack.run("three")
    assert [body.count(b'"signature"') for body in model.bodies] == [0, 1, 1, 0, 1, 1, 2]


def test_claudes_refusal_is_explained_in_its_own_words(stack, model):
    stack.set(model_provider="anthropic")
    events = list(message_events({"type": "text", "text": "Partly"}, stop="refusal"))
    events[-2]["delta"]["stop_details"] = {"type": "refusal", "category": "cyber", "explanation": "It may do harm."}
    model.script(Answer(body=sse(*events)))
    assert stack.run("go", code=1)["refusal"] == "It may do harm. (category: cyber)"


def responds(*items, pieces=()):
    return Answer(pieces, body=sse(*response_events(*items)))


def test_reasoning_items_survive_a_kill_a_restart_and_a_compaction(stack, model):
    stack.configure('[model]\napi = "responses"\neffort = "low"\n')
    items = [reasoning_item("Hm."), message_item("Looking.", phase="commentary"), call_item("run", {"command": "true"})]
    done = message_item("done", "msg_2")
    model.script(responds(*items), responds(done, pieces=[hold := Hold()]), responds(done))
    talk = Talk(stack).start()
    hold.wait_until_reached()
    stack.kill("loop")
    assert talk.finish().text == "done" and model.bodies[1] == model.bodies[2]
    stack.cli("down")
    stack.run("more")
    assert model.requests[-1]["input"][1:4] == items and set(model.paths) == {"/v1/responses"}
    stack.cli("sessions", "compact", "a")
    assert stack.run("last")["text"] == "done" and b"sealed" not in model.bodies[-1]


def test_a_model_that_only_announces_its_next_step_is_asked_again(stack, model):
    stack.configure('[model]\napi = "responses"\n')
    announced = message_item("I will run the tests.", phase="commentary")
    model.script(responds(announced), responds(message_item("They pass.", phase="final_answer")))
    assert stack.run("go")["text"] == "They pass."


def test_reasoning_of_another_account_is_left_out_with_the_ids_that_point_at_it(stack, model):
    stack.configure('[model]\napi = "responses"\n')
    refusal = fails(400, "The encrypted content for item rs_1 could not be verified.", code="invalid_encrypted_content")
    model.script(
        responds(reasoning_item(), call_item("run", {"command": "true"})), refusal, responds(message_item("ok"))
    )
    assert stack.run("go")["text"] == "ok"
    assert not any("id" in item for item in model.requests[-1]["input"])


def test_an_azure_deployment_is_asked_at_its_own_url(stack, model):
    target = "/openai/deployments/mine/chat/completions?api-version=2024-10-21"
    stack.set(model_base_url=model.url.removesuffix("/v1") + target, model_name=None)
    assert stack.run("hi")["text"] == "ok"
    assert (model.paths, model.requests[0]["model"], model.headers[0]["api-key"]) == ([target], "mine", API_KEY)


def test_a_turn_goes_through_the_proxy_that_the_environment_names(stack, model):
    stack.set(model_base_url="http://model.test/v1")
    stack.env["http_proxy"] = f"http://127.0.0.1:{model.port}"
    assert stack.run("hi")["text"] == "ok"
    assert model.headers[0]["Host"] == "model.test"
