"""Live output, jobs, diffs, undo and moving, in the session API."""

from contextlib import closing
from pathlib import Path

import jsonschema

from tests.rig import Stack, calls, says, wait_for

from .web import Web, unique


def gate(name):
    return f"until [ -e {name} ]; do sleep 0.02; done"


def begin(web, *answers, path=None, **options):
    """The path and the workspace of a session whose turn gets these answers."""
    path = path or web.session()
    web.model.script(*answers, says("done"))
    web.ok(f"{path}/prompt", {"content": "go", "allow_all": True, **options})
    return path, Path(web.ok(path)["workspace"])


def write(name):
    return calls("write_file", {"path": name, "content": f"{name}\n"})


def described(web, template, path, body=None, **headers):
    """The answer, checked against the OpenAPI description."""
    description = web.ok("/api/openapi.json")
    operation = description["paths"][template]["get" if body is None else "post"]
    schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
    jsonschema.validate(answer := web.ok(path, body, **headers), schema | {"components": description["components"]})
    return answer


def test_output_is_sent_to_those_who_ask_and_resumes_after_a_kill_with_each_line_once(web):
    command = f"echo one; printf tw; {gate('1')}; echo o; echo three; {gate('2')}"
    path, workspace = begin(web, calls("run", {"command": command}))
    with closing(web.stream(f"{path}/events?output=true")) as stream:
        events = stream.until(lambda event: event.data.get("pending") == "tw")
    web.kill("transport", "loop")
    plain = web.stream(f"{path}/events?until=idle")
    with (
        closing(plain),
        closing(web.stream(f"{path}/events?output=true&until=idle", Last_Event_ID=events[-1].id)) as rest,
    ):
        (workspace / "1").touch()
        events += rest.until(lambda event: "three" in event.data.get("text", ""))
        (workspace / "2").touch()
        events += rest
        unasked = list(plain)
    printed = [event.data for event in events if event.name == "output"]
    (result,) = [event.data for event in events if event.data.get("kind") == "result"]
    assert "".join(one["text"] for one in printed) == "one\ntwo\nthree\n"
    assert {(one["reply"], one["index"]) for one in printed} == {(result["reply"], result["index"])}
    assert all(event.id.count(".") == 4 and "topics" not in event.data for event in unasked)


def test_a_job_is_listed_read_and_stopped_which_ends_the_wait_for_it(web):
    command = "echo started; sleep 600"
    path, _ = begin(web, calls("run", {"command": command, "background": True}), calls("wait", {"job": 1}))
    assert web.wait(path, "job")["job"] == 1
    assert [wait["words"] for wait in web.ok("/api/status?turns=5")["waits"]] == ["a job"]
    (job,) = described(web, "/api/jobs", "/api/jobs")["jobs"]
    assert (f"/api/sessions/{job['session']}", job["command"], job["state"]) == (path, command, "running")
    one = "/api/sessions/{session}/jobs/{number}"
    wait_for(lambda: described(web, one, f"{path}/jobs/1")["output"] == "started\n", "its output")
    for _ in range(2):
        assert described(web, f"{one}/stop", f"{path}/jobs/1/stop", {})["state"] == "stopped"
    wait_for(lambda: not web.ok(path)["run"], "the turn's end")
    assert [job["state"] for job in web.ok(f"{path}/jobs")["jobs"]] == ["stopped"] and not web.ok("/api/jobs")["jobs"]
    for number in ("2", "0", "x", "9" * 30):
        assert web.request(f"{path}/jobs/{number}").refusal == (404, "no_such_job")
    assert web.request("/api/sessions/nobody/jobs").refusal == (404, "no_such_session")


def test_changes_are_read_and_undone_once_for_each_key(web):
    path, workspace = begin(web, write("a"), wait=True)
    begin(web, write("b"), write("c"), path=path, wait=True)
    whole = described(web, "/api/sessions/{session}/diff", f"{path}/diff")
    assert [file["path"] for file in whole["files"]] == ["a", "b", "c"] and "\n+b\n" in whole["patch"]
    assert web.ok(f"{path}/diff?turn=1")["files"] == [{"path": "a", "change": "added"}]
    assert web.request(f"{path}/diff?turn=3").refusal == (400, "invalid_request")
    (workspace / "c").write_text("mine")
    key = unique()
    for _ in range(2):
        undone = described(web, "/api/sessions/{session}/undo", f"{path}/undo", {}, Idempotency_Key=key)
        assert (undone["turn"], undone["removed"], len(undone["kept"])) == (2, ["b"], 1)
    assert sorted(file.name for file in workspace.iterdir()) == ["a", "c"]
    assert web.ok(f"{path}/undo", {"turn": 1})["removed"] == ["a"]
    assert web.request(f"{path}/undo", {}).refusal == (409, "nothing_to_undo")
    assert web.request(f"{web.parked()[0]}/undo", {}).refusal == (409, "session_busy")


def test_a_session_is_moved_to_its_own_folder_in_the_home_and_to_no_other(web, tmp_path):
    path = web.session()
    own, other = (Path(web.ok(one)["workspace"]) for one in (path, web.session()))
    for folder in (tmp_path, other, own.parent, own / "..", own / "below", "/", "", "/no/such/folder"):
        assert web.request(f"{path}/move", {"workspace": str(folder)}).refusal == (403, "forbidden")
    (elsewhere := tmp_path / own.name).mkdir()
    web.stack.cli("sessions", "move", path.rpartition("/")[2], elsewhere)
    moved = described(web, "/api/sessions/{session}/move", f"{path}/move", {"workspace": str(own)})
    assert moved["workspace"] == web.ok(path)["workspace"] == str(own)


def test_a_session_is_moved_to_the_configured_workspace(web, tmp_path):
    with closing(Stack(web.model.url)) as stack:
        own = Web(stack, web.model).start(http_workspace=tmp_path)
        stack.run("hi")
        assert own.ok("/api/sessions/a/move", {"workspace": f"{tmp_path}/"}) == {"workspace": str(tmp_path)}
