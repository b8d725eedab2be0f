"""`/metrics` and `/healthz`. The supervisor and the loop count, so a restart of this worker resets nothing."""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from math import inf
from typing import get_args

from aiohttp import web
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.exposition import generate_latest
from prometheus_client.utils import floatToGoString

from ....protocol.errors import PerdureError
from ....protocol.messages.channels import ChannelHealth, ChannelSurvey
from ....protocol.messages.loop import Activity, OpenTurn
from ....protocol.messages.routines import Condition, Health, RoutineSurvey
from ....protocol.routines.records import Ending
from ....protocol.session.records import Awaited
from ....protocol.wire.control import Status
from .bodies import json_response
from .server import SERVER, HttpServer

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

Family = type[GaugeMetricFamily | CounterMetricFamily]

routes = web.RouteTableDef()


@routes.get("/healthz")
async def healthz(request: web.Request) -> web.Response:
    """It needs no token, so it tells no more than whether every worker is running."""
    try:
        healthy = all(worker.state == "running" for worker in (await request.app[SERVER].status()).workers)
    except PerdureError:
        healthy = False
    return json_response({"status": "ok" if healthy else "degraded"}, 200 if healthy else 503)


@routes.get("/metrics")
async def metrics(request: web.Request) -> web.Response:
    server = request.app[SERVER]
    figures = await asyncio.gather(server.status(), server.activity(), server.routines(), server.channels())
    scrape = Scrape(server, *figures)
    return web.Response(body=generate_latest(scrape), headers={"Content-Type": CONTENT_TYPE})


class Scrape:
    """A collector of one moment's figures."""

    def __init__(
        self,
        server: HttpServer,
        status: Status,
        activity: Activity | None,
        routines: RoutineSurvey | None,
        channels: ChannelSurvey,
    ) -> None:
        self._server = server
        self._status = status
        self._activity = activity
        self._routines = routines
        self._channels = channels

    def collect(self) -> Iterable[Metric]:
        yield from _of_workers(self._status)
        yield _gauge("loop_answering", "Whether the loop answered this scrape.", self._activity is not None)
        if self._activity:
            yield from _of_turns(self._activity)
            yield from _of_waits(self._activity.turns)
            yield _syncs(self._activity)
        if self._routines:
            yield from _of_routines(self._routines)
        yield from _of_channels(self._channels)
        yield _gauge("http_connections", "Open connections.", self._server.connections)
        yield _gauge("http_connections_limit", "http.max_connections.", self._server.settings.http.max_connections)
        yield _gauge("http_streams", "Open event streams.", self._server.streams)


def _of_workers(status: Status) -> Iterator[Metric]:
    up = {worker.name: float(worker.state == "running") for worker in status.workers}
    restarts = {worker.name: float(worker.restarts) for worker in status.workers}
    recovery = {worker.name: worker.recovery_s for worker in status.workers if worker.recovery_s is not None}
    yield _gauge("start_time_seconds", "When the supervisor started.", status.since)
    yield _by(GaugeMetricFamily, "worker_up", "Whether the worker is running.", "worker", up)
    yield _by(CounterMetricFamily, "worker_restarts", "Restarts under this supervisor.", "worker", restarts)
    yield _by(GaugeMetricFamily, "worker_recovery_seconds", "From its last death to being ready.", "worker", recovery)


def _of_turns(activity: Activity) -> Iterator[Metric]:
    def count(name: str) -> float:
        return activity.counts.get(name, 0)

    ended = {outcome: count(f"turns_{outcome}") for outcome in ("done", "cancelled", "failed")}
    tokens = {kind: count(f"{kind}_tokens") for kind in ("input", "output")}
    yield _by(CounterMetricFamily, "turns", "Turns that ended.", "outcome", ended)
    yield _by(CounterMetricFamily, "tokens", "Tokens that providers reported.", "kind", tokens)
    yield CounterMetricFamily("perdure_cost_usd", "Dollars spent on models whose price is known.", count("cost_usd"))
    yield CounterMetricFamily("perdure_resumes", "Turns taken up again after a restart.", count("resumes"))
    oldest = max((time.time() - turn.since for turn in activity.turns), default=0)
    asking = sum(turn.doing == "permission" for turn in activity.turns)
    yield _gauge("open_turns", "Turns that have begun and not ended.", len(activity.turns))
    yield _gauge("open_questions", "Turns that are waiting for a permission.", asking)
    yield _gauge("oldest_open_turn_seconds", "The age of the oldest open turn.", oldest)


def _of_waits(turns: list[OpenTurn]) -> Iterator[Metric]:
    now = time.time()
    parks = [turn.waiting for turn in turns if turn.waiting]
    waited = {awaits: [now - park.since for park in parks if park.awaits == awaits] for awaits in get_args(Awaited)}
    waiting = {awaits: float(len(times)) for awaits, times in waited.items()}
    longest = {awaits: max(times, default=0) for awaits, times in waited.items()}
    running = max((now - turn.running_since for turn in turns if turn.running_since), default=0)
    left = min((park.until - now for park in parks if park.awaits == "permission"), default=inf)
    yield _by(GaugeMetricFamily, "waiting_turns", "Open turns that wait.", "awaits", waiting)
    yield _by(GaugeMetricFamily, "longest_wait_seconds", "How long the longest wait has lasted.", "awaits", longest)
    yield _gauge("oldest_running_turn_seconds", "The longest that a turn has run since it last waited.", running)
    yield _gauge("question_expiry_seconds", "Until the next open question expires; +Inf if there is none.", left)
    yield _gauge("queued_prompts", "Prompts that are queued behind an open turn.", sum(turn.queued for turn in turns))


def _of_routines(survey: RoutineSurvey) -> Iterator[Metric]:
    def each(name: str, about: str, value: Callable[[Health], float]) -> Metric:
        return _by(GaugeMetricFamily, name, about, "routine", {one.name: value(one) for one in survey.routines})

    states = {state: float(sum(one.state == state for one in survey.routines)) for state in get_args(Condition)}
    del states["removed"]
    outcomes = {outcome: float(survey.outcomes.get(outcome, 0)) for outcome in (*get_args(Ending), "missed")}
    yield _by(GaugeMetricFamily, "routines", "Routines in each state.", "state", states)
    yield _by(CounterMetricFamily, "routine_runs", "Runs that ended, and slots that had none.", "outcome", outcomes)
    yield each(
        "routine_stopped", "Whether it is broken, capped, or paused and not by hand.", lambda one: one.needs_attention
    )
    yield each("routine_failures", "Its runs that have failed in a row.", lambda one: one.failures)
    yield each("routine_open_runs", "Its runs that have begun and not ended.", lambda one: one.running)
    yield each("routine_queued", "Its deliveries that wait for a run.", lambda one: one.queued)


def _of_channels(survey: ChannelSurvey) -> Iterator[Metric]:
    def each(kind: Family, name: str, about: str, value: Callable[[ChannelHealth], float]) -> Metric:
        return _by(kind, name, about, "channel", {one.name: value(one) for one in survey.channels})

    def waited(one: ChannelHealth) -> float:
        return max(0, time.time() - one.waiting_since) if one.waiting_since else 0

    yield each(GaugeMetricFamily, "channel_up", "Whether nothing of it is failing.", lambda one: one.state == "up")
    yield each(GaugeMetricFamily, "channel_backlog", "Messages that it has yet to send.", lambda one: one.backlog)
    yield each(GaugeMetricFamily, "channel_backlog_seconds", "How long the oldest of them has waited.", waited)
    yield each(CounterMetricFamily, "channel_sent", "Messages that it has sent.", lambda one: one.sent)
    yield each(CounterMetricFamily, "channel_dropped", "Messages that its service refused.", lambda one: one.dropped)


def _syncs(activity: Activity) -> Metric:
    counts = dict(sorted(({inf: 0} | activity.sync_seconds).items()))
    buckets = list(zip(map(floatToGoString, counts), accumulate(counts.values()), strict=True))
    about = "How long a sync of a session log took."
    return HistogramMetricFamily("perdure_sync_seconds", about, buckets, activity.sync_seconds_sum)


def _gauge(name: str, about: str, value: float) -> Metric:
    return GaugeMetricFamily(f"perdure_{name}", about, float(value))


def _by(kind: Family, name: str, about: str, label: str, values: dict[str, float]) -> Metric:
    family = kind(f"perdure_{name}", about, labels=[label])
    for labelled, value in values.items():
        family.add_metric([labelled], value)
    return family
