"""Routines in the session API and the metrics."""

from pathlib import Path

from tests.rig import fails, wait_for

from .web import Web, unique


def test_a_routine_is_added_run_paused_and_removed(web):
    name = unique()
    path = f"/api/routines/{name}"
    body = {"name": name, "prompt": "Go.", "cron": "30 2 * * *", "tz": "Europe/Berlin"}
    added = web.ok("/api/routines", body, Idempotency_Key="add")
    assert web.ok("/api/routines", body, Idempotency_Key="add") == added
    assert web.request("/api/routines", body).refusal == (409, "routine_exists")
    assert list((web.stack.home.root / "workspaces").glob(f"{name}.*")) == [Path(added["routine"]["workspace"])]
    assert web.ok(f"{path}/next?count=1&after=2027-10-30T12:00:00Z") == {"slots": ["2027-10-31T02:30:00+02:00"]}
    started = web.ok(f"{path}/run", {}, Idempotency_Key="run")
    assert web.ok(f"{path}/run", {}, Idempotency_Key="run")["session"] == started["session"]
    last = wait_for(lambda: web.ok(path)["last_run"])
    assert (last["outcome"], last["report"]) == ("done", "ok") and web.ok(f"{path}/runs") == {"runs": [last]}
    for since, count in (("2020-01-01T00:00:00Z", 1), (last["ended"] + 1, 0)):
        assert len(web.ok(f"{path}/runs?since={since}")["runs"]) == count
    assert [web.ok(f"{path}/{verb}", {})["state"] for verb in ("pause", "resume")] == ["paused", "active"]
    assert name in [one["name"] for one in web.ok("/api/routines")["routines"]]
    for _ in range(2):
        assert web.ok(path, method="DELETE", Idempotency_Key="remove")["state"] == "removed"
    assert web.request(f"{path}/run", {}).refusal == (404, "no_such_routine") and last in web.ok("/api/runs")["runs"]


def test_a_wrong_routine_is_refused_and_leaves_nothing(web):
    name = unique()
    for more, refusal in [
        ({"cron": "soon"}, (400, "invalid_routine")),
        ({"every": "1h", "secret": "s3cret"}, (400, "invalid_routine")),
        ({"webhook": True, "secret": "two\nlines"}, (400, "invalid_routine")),
        ({"every": "1h", "model": "absent"}, (404, "no_such_model")),
        ({"every": "1h", "workspace": "/etc"}, (403, "forbidden")),
        ({"webhook": True, "secret_file": "/etc/passwd"}, (400, "invalid_request")),
    ]:
        assert web.request("/api/routines", {"name": name, "prompt": "Go.", **more}).refusal == refusal
    assert not list(web.stack.home.root.rglob(f"{name}*"))
    assert web.request("/api/routines/a.b").refusal == (400, "invalid_routine")


def test_a_webhook_takes_a_given_secret_and_failures_reach_the_metrics(web):
    name = unique()
    web.ok("/api/routines", {"name": name, "prompt": "Go.", "webhook": True, "secret": "my-own-secret"})
    assert web.ok(f"/api/routines/{name}/secret") == {"secret": "my-own-secret"}
    web.model.script(fails(400, "No."))
    for _ in range(5):
        web.ok(f"/api/routines/{name}/run", {})
    series = wait_for(lambda: (found := web.scrape())["perdure_routine_stopped", name] and found)
    assert series["perdure_routine_failures", name] == 5
    wait_for(lambda: web.scrape()["perdure_routine_runs_total", "failed"] == 5)
    assert series["perdure_routines", "paused"] == 1
    web.ok(f"/api/routines/{name}", method="DELETE")


def test_a_client_names_a_workspace_only_under_the_roots(stack, model):
    web = Web(stack, model).start(http_workspace_roots=stack.workspace)
    (project := stack.workspace / "shop").mkdir()
    (stack.workspace / "out").symlink_to(stack.user_home)
    routine = {"name": "job", "prompt": "Go.", "every": "1h"}
    for outside in (f"{stack.workspace}/../user", f"{stack.workspace}/out", "shop", f"{project}\0"):
        assert web.request("/api/routines", routine | {"workspace": outside}).refusal == (403, "forbidden")
        assert web.request("/api/sessions", {"workspace": outside}).refusal == (403, "forbidden")
    assert web.ok("/api/routines", routine | {"workspace": str(project)})["routine"]["workspace"] == str(project)
    assert web.ok("/api/sessions", {"workspace": str(project)})["workspace"] == str(project)


def test_a_repeat_of_its_adding_does_not_bring_a_removed_routine_back(web):
    body = {"name": (name := unique()), "prompt": "Go.", "every": "1h"}
    web.ok("/api/routines", body, Idempotency_Key=name)
    web.ok(f"/api/routines/{name}", method="DELETE")
    assert web.request("/api/routines", body, Idempotency_Key=name).refusal == (404, "no_such_routine")
    assert web.ok(f"/api/routines/{name}")["state"] == "removed"
