"""The part of the audit for the proxy and the MCP host: a page is asked for once, and comes whole from its own port."""

import math
import re
from collections import Counter
from collections.abc import Iterator

from ....protocol.session import records as r
from . import script
from .evidence import HOSTS, Evidence
from .logs import LAG_S, LoggedCall, calls_of, link_gave_up, lost_epochs

DYING_S = 0.5  # for which a machine may still hand its connections to a proxy that was killed


def pages_come_once(evidence: Evidence) -> Iterator[str]:
    asked = Counter(download.token for download in evidence.downloads if download.is_listed)
    for download in evidence.downloads:
        if not download.is_listed:
            yield f"network: call {download.token} reached a port that is not listed"
    outages = {role: _outages(evidence, role) for role in HOSTS}
    lost = lost_epochs(evidence)
    for one in calls_of(evidence, "fetch", "run", script.SERVER_TOOL):
        token = script.token_of(one.call.arguments)
        if (times := asked.pop(token, 0)) > bool(one.dispatch):
            yield f"P3: {one.where} asked for its page {times} times, with{'' if one.dispatch else 'out'} a dispatch"
        if (result := one.result) is None or result.status in ("cancelled", "denied"):
            continue
        role = "mcp" if one.call.name == script.SERVER_TOOL else "proxy"
        is_hit = any(since <= result.time and one.made <= until for since, until in outages[role])
        if one.call.name != "run":
            is_excused = is_hit or one.abandoned or link_gave_up(evidence, one)
            yield from _fetched(one, result, times, HOSTS[role], is_excused=is_excused)
        elif script.is_download(one.call) and one.dispatch:
            is_excused = one.dispatch.epoch in lost or (is_hit and one.dispatch.backend != "host")
            if (code := result.facts.get("exit_code")) and not is_excused:
                yield f"network: the download of {one.where} exited with {code} although the proxy survived"
    yield from (f"P3: the page {token} was asked for, and no log has its call" for token in asked)


def _fetched(one: LoggedCall, result: r.Result, times: int, host: str, *, is_excused: bool) -> Iterator[str]:
    if result.status == "ok":
        if not (times and result.text.endswith(script.page(script.token_of(one.call.arguments)))):
            yield f"P3: {one.where} has a result that is not its own: {result.text!r}"
    elif result.status == "error" and one.dispatch and not is_excused:
        if not (one.arguments["url"].endswith(script.ELSEWHERE) and "is not allowed" in result.text):
            yield f"network: {one.where} failed: {result.text!r}"
    elif not is_excused:
        yield f"P3: {one.where} is {result.status} although the {host} survived: {result.text!r}"


def _outages(evidence: Evidence, role: str) -> list[tuple[float, float]]:
    """The times in which a call may have met one that was hit. A stopped one is there until the next starts."""
    lines = [line for line in evidence.process_log if line.worker == "vm"]
    starts = [line.time for line in lines if f"Started the {HOSTS[role]}." in line.text]
    given_up = re.compile(rf"The {HOSTS[role]} (froze|did not answer)")  # under a short `hang_s`, a starved one too
    signals = [one for one in evidence.host_signals if one.role == role]
    stops = [one.time for one in signals if not one.kills]
    return [
        *((one.time, one.time + DYING_S) for one in signals if one.kills),
        *((when, min((one for one in starts if one > when), default=math.inf)) for when in stops),
        *((line.time - LAG_S, line.time) for line in lines if given_up.search(line.text)),
    ]
