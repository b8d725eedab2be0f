import signal
from contextlib import closing

from perdure.protocol.settings import config
from perdure.supervisor.ops.doctor import files
from tests.rig import Hold, ScriptedModel, calls, fails, need, says


def examine(stack, *options, code=0):
    """The worst finding of each check."""
    report = stack.json("doctor", *options, code=code)
    assert report["ok"] == (code == 0)
    assert all(finding["remedy"] for finding in report["checks"] if finding["status"] in ("warning", "failed"))
    order = ["ok", "skipped", "warning", "failed"]
    return {it["check"]: it for it in sorted(report["checks"], key=lambda it: order.index(it["status"]))}


def test_a_sound_set_up_passes_and_no_call_session_or_process_is_left(stack, model):
    need("bwrap")
    stack.set(machine_backend="sandbox")
    model.script(says("ready"), calls("run", {"command": f"touch {stack.root}/ran"}), says("denied"))
    found = examine(stack)
    assert {found[check]["status"] for check in found.keys() - {"disk"}} == {"ok"}
    assert set(found) == {"settings", "permissions", "disk", "logs", "stack", "sandbox", "model", "tool calling"}
    assert "bubblewrap" in found["sandbox"]["message"]
    assert len(model.requests) == 3
    assert not (stack.root / "ran").exists()
    assert list(stack.home.root.iterdir()) == stack.processes() == []


def test_each_fault_is_found_beside_the_others(stack, model):
    stack.run("hello")
    log = stack.home.session("a") / "0.jsonl"
    log.write_bytes(log.read_bytes().replace(b"hello", b"jello"))
    stack.set(machine_backend="sandbox")
    stack.env["PATH"] = str(stack.workspace)
    with closing(ScriptedModel()) as spare:
        spare.script(fails(404, "no such model"))
        stack.configure(f'[models.spare]\nbase_url = "{spare.url}"\napi_key = "sk-in-the-file"')
        stack.home.config.chmod(0o644)
        found = examine(stack, code=1)
    failed = {check: it["message"] + it["remedy"] for check, it in found.items() if it["status"] == "failed"}
    assert set(failed) == {"permissions", "logs", "sandbox", "tool calling", "models.spare"}
    assert f"chmod 600 {stack.home.config}" in failed["permissions"]
    assert "perdure sessions verify" in failed["logs"]
    assert "install bubblewrap" in failed["sandbox"]
    assert "only said: 'ok'" in failed["tool calling"]
    assert "no such model" in failed["models.spare"]
    assert "machine.backend" in found["stack"]["message"]


def test_a_server_that_run_can_use_passes_and_a_shutdown_date_is_a_warning(stack, model):
    model.pages["/v1/models"] = {"data": [{"id": "scripted", "shutdown_date": "2999-01-01"}, {"id": "successor"}]}
    quirk = fails(400, "Unrecognized request argument supplied: stream_options")
    model.script(
        fails(503, "Loading model"), quirk, says(""), says("ready"), calls("run", {"command": "true"}), says("no")
    )
    found = examine(stack)
    assert (found["model"]["status"], found["tool calling"]["status"]) == ("warning", "ok")
    assert "2999-01-01" in found["model"]["message"] and "such as successor" in found["model"]["remedy"]


def test_a_wait_that_is_longer_than_the_timeout_is_reported_in_the_servers_words(stack, model):
    model.script(fails(429, "Slow down", {"Retry-After": "3600"}))
    assert "Slow down" in examine(stack, code=1)["model"]["message"]


def test_a_silent_model_is_given_up_on_in_time(stack, model):
    model.script(says(hold := Hold()))
    found = examine(stack, "--timeout", 1, code=1)
    hold.release()
    assert (found["model"]["status"], found["tool calling"]["status"]) == ("failed", "skipped")
    assert "--timeout" in found["model"]["remedy"]
    assert stack.processes() == []


def test_with_no_model_nothing_is_downloaded_and_a_missing_sandbox_is_a_warning(stack):
    stack.set(model_base_url=None, model_api_key=None, machine_backend="auto")
    stack.env["PATH"] = str(stack.workspace)
    found = examine(stack, code=1)
    assert "perdure init" in found["model"]["remedy"]
    assert found["sandbox"]["status"] == "warning"
    assert not (stack.user_home / ".cache").exists()


def test_invalid_settings_fail_with_their_line_and_the_other_checks_go_on(stack):
    stack.configure('[model]\n"\\u001b[2Jnme" = 1')
    lines = stack.cli("doctor", code=1).stdout.splitlines()
    assert lines[0].startswith("failed   settings      model.\\x1b[2Jnme")
    assert "Remedy: Did you mean" in lines[1]
    assert [line.split()[0] for line in lines if " logs " in line or " model " in line] == ["ok", "skipped"]


def test_an_interrupted_doctor_leaves_nothing(stack, model):
    model.script(says(hold := Hold()))
    child = stack.spawn("doctor")
    hold.wait_until_reached()
    child.send_signal(signal.SIGTERM)
    stack.finish(child, 130)
    hold.release()
    assert stack.processes() == []


def test_a_home_that_others_can_read_is_a_warning_and_one_that_they_can_change_a_failure(stack):
    for mode, status in ((0o700, "ok"), (0o755, "warning"), (0o777, "failed")):
        stack.home.root.chmod(mode)
        assert [finding.status for finding in files.permissions(stack.home, config.load(stack.home, {}))] == [status]


def test_a_file_in_place_of_the_home_is_named(stack):
    stack.home.root.rmdir()
    stack.home.root.touch(0o600)
    assert "is not a folder" in files.permissions(stack.home, None)[0].message
    assert files.disk(stack.home).status == "skipped"
