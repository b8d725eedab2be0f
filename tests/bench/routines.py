"""1,000 routines that are not due against a home with none, and beside them slots and a flood of deliveries."""

import hmac
import json
import os
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from statistics import median

from perdure.protocol.client import Perdure as Client
from perdure.protocol.messages.routines import RoutineSurvey, SurveyRoutines
from perdure.protocol.store.routine_log import logged_names
from tests.transport.http.web import free_port

from .agents import Perdure, prompt
from .figures import judge, judge_all, judge_rate, scaled, show, timed_ms
from .model import PATIENCE_S, PIECE, InstantModel
from .parking import footprint, until, until_none_runs

ROUTINES, IDLE_S, SLOTS, KILLS = scaled(1000), scaled(30, 5), scaled(30, 5), scaled(3)
DELIVERIES = scaled(1000, 20)  # to one webhook, which leaves it within routines.day_runs and the bound of its queue
SENDERS, PAYLOAD_BYTES = (1, 4), 10_000
MOST_IDLE_PERCENT, MOST_LATE_MS, LEAST_DELIVERIES_A_SECOND = 0.5, 100, 200


class Host(Perdure):
    """A stack with a port, as webhooks need, and a client of its routines."""

    def __init__(self, url):
        self.port = free_port()
        super().__init__(url, http_port=self.port, memory_embeddings="off")
        self.client = Client(environ=self.stack.env)
        self.routines = self.client.routines

    def start(self):
        self.stack.cli("up")

    def add(self, name, **options):
        return self.routines.add(name, prompt(0), workspace=self.stack.workspace, **options)

    def survey(self):
        return self.client.request(SurveyRoutines(), RoutineSurvey).routines

    def stop(self):
        self.client.close()
        self.stack.cli("down")

    def close(self):
        self.client.close()
        super().close()


def add_idle_routines(host):
    """A third of each kind. No slot is nearer than 11 hours."""
    hour = (time.gmtime().tm_hour + 12) % 24
    for number in range(ROUTINES):
        kinds = {"cron": f"{number % 60} {hour} * * *", "tz": "UTC"}, {"every": f"{12 + number}h"}, {"webhook": True}
        host.add(f"idle-{number}", **kinds[number % len(kinds)])


def recovery_ms(model, host):
    """From a kill of the loop to the request for a slot that it owed, of the routine that a new loop reads last."""
    model.script()
    loop, name = host.stack.pids()["loop"], logged_names(host.stack.home)[-1]
    host.routines.remove(name)
    slot = host.add(name, at="in 4s").due  # long enough for a loop that is new to count as healthy
    os.kill(loop, signal.SIGSTOP)
    time.sleep(max(0, slot - time.time()))
    assert not model.requests(), "the slot came before the loop was stopped"
    killed = time.monotonic()
    os.kill(loop, signal.SIGKILL)
    asked, _ = model.arrival(1)
    until_none_runs(host.stack)
    return 1000 * (asked - killed)


def at_rest(model, empty, full):
    """One stack is up at a time, since two would share the pages of their libraries."""
    empty.start()
    baseline = footprint(empty, IDLE_S)
    empty.add("only", webhook=True)
    empty_ms = median(recovery_ms(model, empty) for _ in range(KILLS))
    empty.stop()
    full.start()
    show("adding them, one after another", f"{timed_ms(add_idle_routines, full) / 1000:.1f} s")
    full.stop()
    full.start()
    loaded = footprint(full, IDLE_S)
    judge_all("routines that a fresh stack has as active", sum(r.state == "active" for r in full.survey()), ROUTINES)
    what = f"idle for {IDLE_S} s, share of a core ({baseline.idle_percent:.2f}% when empty)"
    judge(what, loaded.idle_percent, MOST_IDLE_PERCENT, "%")
    show(f"the loop's PSS, over {baseline.loop_mb:.1f} MB when empty", f"{loaded.loop_mb - baseline.loop_mb:.1f} MB")
    show(f"the stack's, over {baseline.stack_mb:.1f} MB", f"{loaded.stack_mb - baseline.stack_mb:.1f} MB")
    show("descriptors", loaded.descriptors, f"when empty: {baseline.descriptors}")
    full_ms = median(recovery_ms(model, full) for _ in range(KILLS))
    remark = f"with one routine: {empty_ms:.0f} ms; medians of {KILLS}"
    show("kill of the loop to all loaded and an owed slot's request", f"{full_ms:.0f} ms", remark)


def slots(model, host):
    print(f"\nBeside them, {SLOTS} slots of a routine that runs every second, each in a new session.")
    model.script()
    offset_s = time.time() - time.monotonic()
    host.add("often", every="1s")
    asked = [model.arrival(number)[0] + offset_s for number in range(1, SLOTS + 1)]
    host.routines.remove("often")
    until_none_runs(host.stack)
    runs = host.routines.runs("often")
    judge_all("slots that had a run", sum(bool(run.session) for run in runs[:SLOTS]), SLOTS)
    prompts = [host.stack.records(run.session, "user")[0] for run in runs if run.session][:SLOTS]
    for what, times in (("its `user` record", [user["time"] for user in prompts]), ("the model's request", asked)):
        late_ms = [1000 * (at - user["origin"]["slot"]) for at, user in zip(times, prompts, strict=True)]
        show(f"a slot to {what}, median", f"{median(late_ms):.0f} ms")
        judge(f"the worst of {SLOTS}", max(late_ms), MOST_LATE_MS, " ms", 0)


def delivery(secret, number):
    """A body and its headers, as GitHub would send them."""
    user = {"login": "octocat", "id": 1, "url": "https://example.com/users/octocat", "site_admin": False}
    comment = {"user": user, "created_at": "2027-01-02T03:04:05Z", "body": PIECE}
    issue = {"number": number, "comments": [comment] * (PAYLOAD_BYTES // len(json.dumps(comment)))}
    body = json.dumps({"action": "opened", "issue": issue}).encode()
    return body, {
        "Content-Type": "application/json",
        "X-GitHub-Event": "issues",
        "X-GitHub-Delivery": str(number),
        "X-Hub-Signature-256": f"sha256={hmac.digest(secret.encode(), body, 'sha256').hex()}",
    }


def send(port, name, deliveries):
    """Over one connection, each once the last is acknowledged. Returns how long each took."""

    def post(body, headers):
        connection.request("POST", f"/hooks/{name}", body, headers)
        response = connection.getresponse()
        answer = json.load(response)
        assert (response.status, answer.get("status")) == (202, "accepted"), answer

    with closing(HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)) as connection:
        return [timed_ms(post, *one) for one in deliveries]


def count_run_once(host, name):
    """The deliveries with one run, which is done, and whose session has one prompt, with their own payload."""

    def has_its_payload(run):
        payloads = [json.loads(user["files"][0]["text"]) for user in host.stack.records(run.session, "user")]
        return [payload["issue"]["number"] for payload in payloads] == [int(run.delivery)]

    runs = host.routines.runs(name)
    counts = Counter(run.delivery for run in runs)
    return sum(counts[run.delivery] == 1 and run.outcome == "done" and has_its_payload(run) for run in runs)


def flood(model, host, senders):
    print(f"\n{DELIVERIES:,} signed deliveries of {PAYLOAD_BYTES / 1000:g} kB to one webhook. Connections: {senders}.")
    model.script()
    host.add(name := f"hook-{senders}", webhook=True)
    secret = host.routines.secret(name)
    deliveries = [delivery(secret, number) for number in range(DELIVERIES)]
    began = time.monotonic()
    with ThreadPoolExecutor(senders) as threads:
        shares = threads.map(lambda first: send(host.port, name, deliveries[first::senders]), range(senders))
        times_ms = [ms for share in shares for ms in share]
    judge_rate("acknowledged with 202", DELIVERIES / (time.monotonic() - began), LEAST_DELIVERIES_A_SECOND)
    show("runs that had reached the model by then", f"{model.requests():,}")
    show("one acknowledgement, median", f"{median(times_ms):.1f} ms", f"worst: {max(times_ms):.0f} ms")
    show("first delivery to the last run's request", f"{model.arrival(DELIVERIES)[0] - began:.1f} s")
    until(lambda: not host.routines.show(name).running, "the last runs to be recorded")
    judge_all("deliveries that became exactly one run", count_run_once(host, name), DELIVERIES)
    assert model.requests() == DELIVERIES, "some run asked the model twice"


def main() -> None:
    print(f"{ROUTINES:,} routines that are not due, on cron, intervals and webhooks, against a home with none.")
    with closing(InstantModel()) as model, closing(Host(model.url)) as empty, closing(Host(model.url)) as full:
        at_rest(model, empty, full)
        slots(model, full)
        for senders in SENDERS:
            flood(model, full, senders)
