"""The part of the audit for the proxy: a page is asked for once and comes whole, and the other port stays closed."""

import math
import re
from collections import Counter
from collections.abc import Iterator

from ....protocol.session import records as r
from . import script
from .evidence import Evidence
from .logs import LAG_S, LoggedCall, calls_of, link_gave_up, lost_epochs

DYING_S = 0.5  # for which a machine may still hand its connections to a proxy that was killed

_STARTED = "Started the proxy."
_GIVEN_UP = re.compile(r"The proxy (froze|did not answer)")  # under a short `hang_s`, a starved one is killed too


def pages_come_once(evidence: Evidence) -> Iterator[str]:
    asked = Counter(download.token for download in evidence.downloads if download.is_listed)
    for download in evidence.downloads:
        if not download.is_listed:
            yield f"network: call {download.token} reached a port that is not listed"
    outages = _outages(evidence)
    lost = lost_epochs(evidence)
    for one in calls_of(evidence, "fetch", "run"):
        token = script.token_of(one.call.arguments)
        if (times := asked.pop(token, 0)) > bool(one.dispatch):
            yield f"P3: {one.where} asked for its page {times} times, with{'' if one.dispatch else 'out'} a dispatch"
        if (result := one.result) is None or result.status in ("cancelled", "denied"):
            continue
        is_hit = any(since <= result.time and one.made <= until for since, until in outages)
        if one.call.name == "fetch":
            yield from _fetched(one, result, times, is_excused=is_hit or one.abandoned or link_gave_up(evidence, one))
        elif script.is_download(one.call) and one.dispatch:
            is_excused = one.dispatch.epoch in lost or (is_hit and one.dispatch.backend != "host")
            if (code := result.facts.get("exit_code")) and not is_excused:
                yield f"network: the download of {one.where} exited with {code} although the proxy survived"
    yield from (f"P3: the page {token} was asked for, and no log has its call" for token in asked)


def _fetched(one: LoggedCall, result: r.Result, times: int, *, is_excused: bool) -> Iterator[str]:
    if result.status == "ok":
        if not (times and result.text.endswith(script.page(script.token_of(one.call.arguments)))):
            yield f"P3: {one.where} has a result that is not its own: {result.text!r}"
    elif result.status == "error" and one.dispatch and not is_excused:
        if not (one.arguments["url"].endswith(script.ELSEWHERE) and "is not allowed" in result.text):
            yield f"network: {one.where} failed: {result.text!r}"
    elif not is_excused:
        yield f"P3: {one.where} is {result.status} although the proxy survived: {result.text!r}"


def _outages(evidence: Evidence) -> list[tuple[float, float]]:
    """The times in which a call may have met a proxy that was hit. A stopped one is there until the next starts."""
    lines = [line for line in evidence.process_log if line.worker == "vm"]
    starts = [line.time for line in lines if _STARTED in line.text]
    return [
        *((when, when + DYING_S) for when in evidence.proxy_kills),
        *((when, min((one for one in starts if one > when), default=math.inf)) for when in evidence.proxy_stops),
        *((line.time - LAG_S, line.time) for line in lines if _GIVEN_UP.search(line.text)),
    ]
