"""The alert rules, run by Prometheus's own tool over series with a sample for each minute."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.rig import need

pytestmark = pytest.mark.slow

ALERTS = Path(__file__).parents[3] / "deploy" / "alerts.yml"
THREE_DAYS_OLD = "259200+60x200"


def longest_wait(awaits):
    return f'longest_wait_seconds{{awaits="{awaits}"}}'


CASES = {
    "a wait of days": (
        {
            "oldest_open_turn_seconds": THREE_DAYS_OLD,
            "oldest_running_turn_seconds": "0x200",
            longest_wait("time"): THREE_DAYS_OLD,
            longest_wait("child"): THREE_DAYS_OLD,
        },
        {180: None},
    ),
    "an old turn that works between waits": (
        {"oldest_running_turn_seconds": "0x9 0+60x49 0x9 0+60x49"},
        {55: None, 115: None},
    ),
    "a turn that runs on and on": ({"oldest_running_turn_seconds": "0+60x200"}, {55: None, 65: "PerdureTurnStuck"}),
    "an outage with a try in mid-scrape": (
        {longest_wait("model"): "0+60x19 0 1260+60x9 0x30"},
        {14: None, 17: "PerdureModelOutage", 20: "PerdureModelOutage", 45: None},
    ),
    "a missing key": ({longest_wait("key"): "0+60x9 0x9"}, {1: None, 5: "PerdureKeyMissing", 12: None}),
    "a missing login": ({longest_wait("login"): "0+60x9 0x9"}, {1: None, 5: "PerdureLoginMissing", 12: None}),
    "a question for somebody who is watching": (
        {"open_questions": "1x9", "question_expiry_seconds": "600-60x9"},
        {2: None, 4: "PerdurePermissionWaiting"},
    ),
    "the question of a detached turn": (
        {"open_questions": "1x200", "question_expiry_seconds": "12000-60x200", longest_wait("permission"): "0+60x200"},
        {130: None, 150: "PerdurePermissionWaiting"},
    ),
    "a routine that fails, and then pauses itself": (
        {'routine_failures{routine="a"}': "0x9 1x29 5x29", 'routine_stopped{routine="a"}': "0x39 1x29"},
        {15: None, 30: "PerdureRoutineFailing", 50: "PerdureRoutineStopped"},
    ),
    "a channel that fails for a moment, and then for long": (
        {'channel_up{channel="a"}': "1x4 0x4 1x9 0x29"},
        {9: None, 30: None, 40: "PerdureChannelFailing"},
    ),
    "deliveries that come in a burst, and then pile up": (
        {'routine_queued{routine="a"}': "500x9 0x9 500x29"},
        {9: None, 30: None, 40: "PerdureDeliveriesPilingUp"},
    ),
}


def test_prometheus_accepts_the_rules_and_the_metrics(web):
    subprocess.run([need("promtool"), "check", "rules", ALERTS], check=True)
    subprocess.run([need("promtool"), "check", "metrics"], input=web.request("/metrics").body, check=True)


@pytest.mark.parametrize(("series", "firing"), CASES.values(), ids=CASES)
def test_an_alert_fires_for_trouble_and_not_for_a_wait_on_purpose(tmp_path, series, firing):
    checks = [
        {
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": f"{minute}m",
            "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
        }
        for minute, alert in firing.items()
    ]
    inputs = [{"series": f"perdure_{name}", "values": values} for name, values in series.items()]
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": checks}
    (path := tmp_path / "test.yml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": [test]}))
    subprocess.run([need("promtool"), "test", "rules", path], check=True)
