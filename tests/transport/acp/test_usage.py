"""Token counts, as ACP clients are told them."""

from tests.rig import Hold, calls, fails, says

from .client import BUZZ, GOOSE_UPDATE, V1


def test_totals_leave_after_each_round_and_again_before_the_result(connect, model):
    hold = Hold()
    model.script(says("a"), calls("nothing", {}, usage=(20, 8, 28)), says(hold, "b", usage=(30, 9, 39)), says("c"))
    acp = connect(BUZZ)
    acp.prompt(session := acp.new())
    prompt = acp.start(session)
    acp.until(lambda: len(acp.usage()) == 3)
    hold.release()
    acp.reply(prompt)
    assert acp.usage() == [(10, 5, 15), (10, 5, 15), (30, 13, 43), (60, 22, 82), (60, 22, 82)]
    acp.prompt(acp.new())
    assert acp.usage()[-1] == (10, 5, 15) and not acp.updates("usage_update")


def test_a_turn_without_reported_usage_sends_no_report_and_leaves_the_total_known(connect, stack, model):
    model.script(says("a"), says("b", usage=None), says("c"))
    acp = connect(BUZZ)
    acp.prompt(session := acp.new())
    acp.seen.clear()
    acp.prompt(session)
    assert acp.usage() == []
    acp.prompt(session)
    assert acp.usage()[-1] == (20, 10, 30) and stack.state(session).usage.unreported_rounds == 1


def test_the_total_is_the_providers_own_and_once_missing_stays_unknown(connect, model):
    model.script(says("a", usage=(10, 5, 99)), says("b", usage=(20, 8)), says("c"))
    acp = connect(BUZZ)
    acp.prompt(session := acp.new())
    assert acp.usage()[-1] == (10, 5, 99)
    acp.prompt(session)
    acp.prompt(session)
    report = acp.updates(method=GOOSE_UPDATE)[-1]
    assert acp.usage()[-1] == (40, 18, None) and None not in report.values()
    assert (report["model"], report["contextLimit"]) == ("scripted", 10**6)


def test_a_cancelled_or_failed_turn_reports_its_usage_before_it_ends(connect, model):
    hold = Hold()
    model.script(calls("nothing", {}), says(hold), calls("nothing", {}), fails(402, "Insufficient Balance"))
    acp = connect(BUZZ)
    prompt = acp.start(session := acp.new())
    hold.wait_until_reached()
    assert acp.call("session/cancel", {"sessionId": session}) == {}
    assert acp.reply(prompt)["result"]["stopReason"] == "cancelled"
    assert acp.usage() == [(10, 5, 15)] * 2
    assert "error" in acp.prompt(session) and acp.usage()[-1] == (20, 10, 30) and len(acp.usage()) > 3
    hold.release()


def test_a_failed_attempt_that_reported_usage_is_counted(connect, model):
    reported = b'{"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 1, "total_tokens": 8}}'
    model.script(says("a", reported, finish=None), says("ab"))
    acp = connect(BUZZ)
    acp.prompt(acp.new())
    assert acp.usage()[-1] == (17, 6, 23) and acp.text() == "ab"


def test_other_clients_get_the_contexts_fill_unless_they_ask_for_totals(connect, model):
    model.script(says("a", usage=(1000, 5, 1005)))
    acp = connect()
    acp.prompt(session := acp.new())
    acp.prompt(session)
    assert acp.updates("usage_update")[-1] == {"sessionUpdate": "usage_update", "used": 1005, "size": 10**6}
    assert acp.usage() == []
    acp.seen.clear()
    acp.call("initialize", V1 | {"clientCapabilities": {"_meta": {"goose": {"customNotifications": True}}}})
    acp.prompt(session)
    assert acp.usage()[-1] == (3000, 15, 3015) and not acp.updates("usage_update")


def test_a_cost_that_leaves_out_a_round_comes_with_the_estimate(connect, stack, model):
    stack.set(model_input_usd=1000, model_output_usd=1000)
    model.script(says("a"), says("b", usage=None), says("c"))
    acp = connect()
    acp.prompt(session := acp.new())
    assert "_meta" not in acp.updates("usage_update")[-1]
    acp.prompt(session)
    acp.prompt(session)
    update = acp.updates("usage_update")[-1]
    assert update["cost"]["amount"] == 0.03 and update["_meta"]["perdure"]["cost"].startswith("~$")
