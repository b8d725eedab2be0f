"""The audit is shown a fetch, a download, a denied command and an answer taken back, then with one thing wrong."""

import json

import pytest

from perdure.protocol.session import records as r
from perdure.protocol.store.process_log import Line
from perdure.supervisor.ops.chaos import script
from perdure.supervisor.ops.chaos.audit import audit
from perdure.supervisor.ops.chaos.evidence import Download, Evidence, Forgotten, HostSignal

from .spoiling import DONE, NOTHING, change, is_found, log_of, swap

FETCH, DOWNLOAD, DENIED, REDIRECT = (f"e1x{index}" for index in range(4))
ARGUMENTS = [
    ("fetch", {"url": f"http://site/{FETCH}"}),
    ("run", {"command": script.download(DOWNLOAD, f"http://site/{DOWNLOAD}", as_proxy_request=True)}),
    ("run", {"command": f"{script.command(DENIED, 0)}; touch effects"}),
    ("fetch", {"url": f"http://site/{REDIRECT}?{script.ELSEWHERE}"}),
]
KEPT = {"run sleep *": "allow_always"}
BOTH = KEPT | {"run echo *": "allow_always"}


@pytest.fixture
def evidence():
    turn = {
        2: r.User(content=script.prompt("c1", 1)),
        3: r.Reply(calls=[r.Call("", name, json.dumps(arguments)) for name, arguments in ARGUMENTS]),
        4: r.Dispatch(reply=3, index=0, epoch="proxy"),
        5: r.Result(reply=3, index=0, status="ok", text=script.page(FETCH)),
        6: r.Dispatch(reply=3, index=1, epoch="first", backend="sandbox"),
        7: r.Result(reply=3, index=1, status="ok", text=script.output(DOWNLOAD), facts={"exit_code": 0}),
        8: NOTHING,
        9: r.Result(reply=3, index=2, status="denied", text="", facts={"rule": script.DENY_RULE}),
        10: r.Dispatch(reply=3, index=3, epoch="proxy"),
        11: r.Result(reply=3, index=3, status="error", text="It leads to another, which is not allowed."),
        12: DONE,
        13: r.Change(key="k", standing=KEPT),
        14: NOTHING,
    }
    evidence = Evidence(logs={"s": log_of(turn)}, forgotten=[Forgotten("s", "k", "run echo *", BOTH, KEPT)])
    evidence.downloads = [Download(token) for token in (FETCH, DOWNLOAD, REDIRECT)]
    evidence.effects[DOWNLOAD] = 1
    return evidence


def asking(token, **fields):
    return lambda evidence: evidence.downloads.append(Download(token, **fields))


def lose_fetch(evidence):
    change(evidence, 5, status="unknown")


def cut_download(evidence):
    change(evidence, 7, status="error", facts={"exit_code": 18})


def said(when, text):
    return Line(time=when, worker="vm", pid=1, level="info", text=text)


FLAWS = {
    "a page that was fetched twice": ("P3", "its page 2 times", asking(FETCH)),
    "a page that no call asked for": ("P3", "no log has its call", asking("e9x9")),
    "a fetch with no dispatch": ("P3", "without a dispatch", lambda e: swap(e, 4, NOTHING)),
    "another page": ("P3", "not its own", lambda e: change(e, 5, text=script.page(DOWNLOAD))),
    "half a page": ("P3", "not its own", lambda e: change(e, 5, text=script.page(FETCH)[:-4])),
    "a page that was never asked for": ("P3", "not its own", lambda e: e.downloads.pop(0)),
    "a fetch lost with a proxy that lived": ("P3", "although the proxy survived", lose_fetch),
    "a fetch that failed": ("network", "failed", lambda e: change(e, 5, status="error")),
    "a download cut with a proxy that lived": ("network", "exited with 18", cut_download),
    "a request to the other port": ("network", "not listed", asking(REDIRECT, is_listed=False)),
    "a denied command that ran": ("rules", "against a deny rule", lambda e: e.effects.update([DENIED])),
    "a denied command with a dispatch": ("rules", "deny rule", lambda e: swap(e, 8, r.Dispatch(reply=3, index=2))),
    "a denial of another command": ("rules", "does not name it", lambda e: change(e, 7, facts={"rule": "run"})),
    "a forgetting that is lost": ("rules", "its log has []", lambda e: swap(e, 13, NOTHING)),
    "a forgetting that is doubled": ("rules", "its log has", lambda e: swap(e, 14, e.logs["s"][12])),
    "a forgetting of too much": ("rules", "its log has", lambda e: change(e, 13, standing={})),
    "an answer that came back": (
        "rules",
        "later had",
        lambda e: e.forgotten.append(e.forgotten[0]._replace(after=BOTH)),
    ),
}
HITS = {  # the reply is at 3, and the results at 5 and 7
    "killed meanwhile": (True, {"host_signals": [HostSignal("proxy", 4.5, kills=True)]}),
    "stopped before": (
        True,
        {"host_signals": [HostSignal("proxy", 1.0, kills=False)], "process_log": [said(8.0, "Started the proxy.")]},
    ),
    "taken for frozen": (True, {"process_log": [said(7.5, "The proxy froze and was killed.")]}),
    "killed before": (False, {"host_signals": [HostSignal("proxy", 1.0, kills=True)]}),
    "killed afterwards": (False, {"host_signals": [HostSignal("proxy", 8.0, kills=True)]}),
    "stopped and replaced before": (
        False,
        {"host_signals": [HostSignal("proxy", 1.0, kills=False)], "process_log": [said(2.0, "Started the proxy.")]},
    ),
    "dead by itself": (False, {"process_log": [said(4.5, "The proxy has ended.")]}),
}


def test_pages_and_rules_that_keep_every_promise_pass(evidence):
    assert audit(evidence) == []


@pytest.mark.parametrize("flaw", FLAWS)
def test_each_flaw_is_a_breach_of_its_own_promise(evidence, flaw):
    promise, words, spoil = FLAWS[flaw]
    spoil(evidence)
    assert is_found(evidence, promise, words)


@pytest.mark.parametrize("lose", [lose_fetch, cut_download])
@pytest.mark.parametrize("hit", HITS)
def test_a_page_may_be_lost_only_with_a_proxy_that_was_hit_in_its_time(evidence, hit, lose):
    is_excused, fields = HITS[hit]
    lose(evidence)
    vars(evidence).update(fields)
    assert (audit(evidence) == []) == is_excused


def test_a_download_on_the_host_does_not_depend_on_the_proxy(evidence):
    cut_download(evidence)
    change(evidence, 6, backend="host")
    evidence.host_signals = [HostSignal("proxy", 6.5, kills=True)]
    assert is_found(evidence, "network", "exited with 18")


@pytest.mark.parametrize(("role", "is_excused"), [("mcp", True), ("proxy", False)])
def test_the_call_of_an_mcp_server_may_be_lost_only_with_its_host(evidence, role, is_excused):
    first, *others = evidence.logs["s"][2].calls
    change(evidence, 3, calls=[r.Call("", script.SERVER_TOOL, first.arguments), *others])
    change(evidence, 5, status="unknown")
    evidence.host_signals = [HostSignal(role, 4.5, kills=True)]
    assert is_found(evidence, "P3", "although the MCP host survived") != is_excused
