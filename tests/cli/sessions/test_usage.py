import csv
import json

import pytest

from perdure.protocol.errors import Problem
from perdure.protocol.session import records as r
from perdure.protocol.session.usage import Totals, Usage
from perdure.protocol.views.wording import describe_cost, describe_spent, describe_tokens

from .logs import NOON, Written, read, write_newer_format

DAY_S = 86400


def usage(home, *args):
    return json.loads(read(home, "usage", "--json", *args).stdout)


def test_usage_is_split_by_day_session_and_model_and_adds_up_to_the_sessions(home):
    a = Written(home, "a").turn(usage=Usage(100, 10, 110, cache_read=40, usd=0.25)).roll()
    a.now += DAY_S
    a.turn().turn(model="n")
    b = Written(home, "b").turn()
    found = usage(home)
    assert [(row["day"], row["session"], row["model"], row["input_tokens"]) for row in found["rows"]] == [
        ("2023-11-15", "a", "m", 100),
        ("2023-11-15", "b", "m", 10),
        ("2023-11-16", "a", "m", 10),
        ("2023-11-16", "a", "n", 10),
    ]
    total = found["total"]
    assert total["total_tokens"] == (a.state.usage + b.state.usage).total_tokens == 146
    assert (total["requests"], total["cached_tokens"], total["cost_usd"]) == (4, 40, 1.75)
    assert [(row["model"], row["requests"]) for row in usage(home, "--by", "model")["rows"]] == [("m", 3), ("n", 1)]
    assert usage(home, "--since", "2023-11-16")["total"]["requests"] == 2
    assert usage(home, "--until", "2023-11-15", "--session", "a")["total"]["input_tokens"] == 100


def test_dimensions_are_named_in_any_case_and_order_and_an_unknown_one_is_refused(home):
    Written(home).turn()
    assert read(home, "usage", "--csv", "--by", "Model, day", "--by", "day").stdout.startswith("day,model,requests")
    assert "'week' is not one of" in read(home, "usage", "--by", "day,week", code=2).stderr


def test_a_cut_request_is_unreported_a_refusal_is_free_and_a_reply_after_midnight_counts_once(home):
    log = Written(home)
    log.ask()
    log.add(r.Request(model="m"))
    refused = log.add(r.Request(model="m"))
    log.add(r.Miss(request=refused, problem=Problem("rate_limit", ""), remedy="retry", reached="refused"))
    request = log.add(r.Request(model="m"))
    log.now += DAY_S
    log.add(r.Reply(request=request, usage=Usage(7, 1, 8)))
    (row,) = usage(home)["rows"]
    assert (row["day"], row["requests"], row["unreported_rounds"], row["total_tokens"]) == ("2023-11-15", 3, 1, 8)


def test_an_unknown_price_or_total_stays_unknown_in_every_form(home):
    Written(home).turn().turn(model="unpriced", usage=Usage(5, 5))
    total = usage(home)["total"]
    assert (total["cost_usd"], total["total_tokens"], total["input_tokens"]) == (None, None, 15)
    _, priced, unpriced, last = read(home, "usage").stdout.splitlines()
    assert "$0.5000" in priced and unpriced.count("unknown") == 2
    assert last.split()[-3:] == ["unknown", "$0.5000+", "0"]
    assert [row["cost_usd"] for row in csv.DictReader(read(home, "usage", "--csv").stdout.splitlines())] == [
        "0.5",
        "unknown",
    ]


PRICED = Totals.of(Usage(1000, 234, usd=0.5))
UNPRICED = Totals.of(Usage(5, 5))
CUT = Totals(unreported_rounds=1, budget_tokens=100, budget_usd=0.25)
CUT_UNPRICED = Totals(unreported_rounds=1, budget_tokens=100)


@pytest.mark.parametrize(
    ("used", "tokens", "cost"),
    [
        (Totals(), "0", "$0.0000"),
        (PRICED, "1,234", "$0.5000"),
        (Totals.of(Usage(1, 1, usd=0.00002)), "2", "$0.00002"),
        (UNPRICED, "10", "unknown"),
        (CUT, "~100", "~$0.2500"),
        (CUT_UNPRICED, "~100", "unknown"),
        (Totals(unreported_rounds=1), "unknown", "unknown"),
        (PRICED + CUT, "~1,334", "~$0.7500"),
        (PRICED + UNPRICED, "1,244", "$0.5000+"),
        (PRICED + CUT_UNPRICED, "~1,334", "$0.5000+"),
        (PRICED + CUT + UNPRICED, "~1,344", "~$0.7500+"),
        (PRICED + Totals(unreported_rounds=1), "1,234+", "$0.5000+"),
    ],
)
def test_a_figure_that_is_not_exact_is_marked_or_unknown(used, tokens, cost):
    assert (describe_tokens(used), describe_cost(used)) == (tokens, cost)
    assert tokens in describe_spent(used) and describe_spent(used).endswith(cost)


def test_a_cut_request_is_no_zero_in_any_form_and_the_total_is_the_sum_of_the_rows(home):
    log = Written(home)
    log.ask()
    log.add(r.Request(model="m", estimate=1200, estimate_usd=0.25))
    Written(home, "b").turn()
    _, cut, whole, total = (line.split()[-6:-1] for line in read(home, "usage").stdout.splitlines())
    assert cut == ["~1,200", "unknown", "unknown", "~1,200", "~$0.2500"]
    assert whole == ["10", "0", "2", "12", "$0.5000"]
    assert total == ["~1,210", "0+", "2+", "~1,212", "~$0.7500"]
    _, cut, whole = (line.split(",", 4)[4] for line in read(home, "usage", "--csv").stdout.splitlines())
    assert (cut, whole) == ("unknown," * 5 + "1,1200,0.25", "10,0,2,12,0.5,0,12,0.5")
    found = usage(home)["total"]
    assert (found["cost_usd"], found["estimated_tokens"], found["estimated_usd"]) == (0.5, 1212, 0.75)
    for command in ("show", "export"):
        assert "~1,200 tokens in, unknown out, cost ~$0.2500" in read(home, "sessions", command, "a").stdout


def test_logs_that_were_last_written_before_the_period_are_not_read_unless_their_date_is_in_doubt(home):
    Written(home, "old").turn().written_at(NOON - 2 * DAY_S)  # its records would count, if they were read
    Written(home, "behind").turn().written_at(NOON - DAY_S)
    Written(home, "undated").turn().written_at(0)
    Written(home, "copied").turn()
    found = usage(home, "--since", "2023-11-15", "--until", "2023-11-15")
    assert [row["session"] for row in found["rows"]] == ["behind", "copied", "undated"]
    assert usage(home, "--since", "0001-01-01")["total"]["requests"] == 4


def test_what_a_child_spent_is_counted_once(home):
    Written(home, "kid", parent=r.Parent("a", "uid-a")).turn()
    parent = Written(home)
    parent.ask()
    parent.call("delegate", spent=Totals(10, 2, 12))
    assert usage(home)["total"]["input_tokens"] == parent.state.usage.input_tokens == 20


def test_a_models_name_stays_text_in_a_spreadsheet(home):
    Written(home).turn(model='=SUM(1,"2")\n@x')
    (row,) = csv.DictReader(read(home, "usage", "--csv").stdout.splitlines())
    assert row["model"] == '\'=SUM(1,"2")\\n@x'


def test_a_session_that_cannot_be_read_is_named_and_the_rest_are_counted(home):
    Written(home).turn()
    write_newer_format(home, "newer")
    result = read(home, "usage", "--json")
    assert json.loads(result.stdout)["total"]["requests"] == 1 and "newer is not counted" in result.stderr
