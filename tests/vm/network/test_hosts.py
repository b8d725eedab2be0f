"""Which hosts a sandbox reaches, and what is left on record."""

import json
import signal
import sys

import pytest

from tests.rig import Hold, wait_for
from tests.rig.acting import act, results_of, script, sh

from .sites import CURL, held, proxies

pytestmark = pytest.mark.usefixtures("sandboxed")


def allow(stack, *hosts):
    stack.configure(f"[machine]\nallow_hosts = {json.dumps(hosts)}")


def ask_and_answer(stack, verdict):
    stack.cli("run", "--detach", "--yes", "-s", "a", "go")
    question = wait_for(lambda: stack.state().parked and stack.state().open_turn.open_question)
    stack.cli("answer", "a", verdict)
    wait_for(lambda: not stack.state().open_turn)
    return question


def test_the_proxy_starts_at_the_first_connection_and_each_host_is_on_record(stack, model, site):
    listed, other, gone = site(), site(), site()
    gone.close()
    allow(stack, listed.host, gone.host)
    act(stack, model, sh("true"))
    assert not proxies(stack)
    results = act(stack, model, *(sh(f"{CURL} {one.url}") for one in (listed, other, gone)))
    assert results[0] == "page" and f'hosts: ["{other.host}"]' in results[1] and not other.requests
    assert f"[{gone.host} could not be reached: Connection refused.]" in results[2] and len(proxies(stack)) == 1
    expected = {"reached": [listed.host], "refused": [other.host], "failed": [gone.host]}
    assert stack.json("sessions", "report", "a")["hosts"] == expected
    assert f"Hosts it was refused: {other.host}." in stack.cli("sessions", "report", "a").stdout
    stack.cli("down")
    (activity,) = (stack.home.machines / "activity").iterdir()
    recorded = [line["network"] for line in map(json.loads, activity.read_text().splitlines()) if "network" in line]
    assert recorded == [*({kind: hosts} for kind, hosts in expected.items()), expected] and not stack.processes()


@pytest.mark.parametrize(("verdict", "visits"), [("allow", 2), ("always", 3), ("deny", 0)])
def test_a_host_that_is_asked_for_needs_a_person_and_holds_for_the_call_or_the_session(
    stack, model, site, verdict, visits
):
    asked = site()
    script(model, sh(f"{CURL} {asked.url}; curl -s {asked.url}", hosts=[asked.url]), sh(f"{CURL} {asked.url}"))
    question = ask_and_answer(stack, verdict)
    assert (question.hosts, question.rules, len(asked.requests)) == ([asked.host], [f"host {asked.host}"], visits)
    stack.cli("rules", "forget", "a", "--all")
    assert "closed to" in act(stack, model, sh(f"{CURL} {asked.url}"))[0]


def test_neither_the_mode_nor_yes_grants_a_host(stack, model, site):
    script(model, sh(f"{CURL} {(asked := site()).url}", hosts=[asked.host]))
    assert "--detach" in stack.cli("run", "--yes", "go").stderr
    assert "nobody was there to ask" in model.last_text() and not asked.requests


def test_a_job_keeps_its_host_through_every_death_and_until_it_ends(stack, model, site):
    asked = site()
    job = f"until [ -e go ]; do sleep 0.02; done; {CURL} {asked.url}; {CURL} http://localhost:1"
    script(model, sh(job, hosts=[asked.host], background=True), sh(f"{CURL} {asked.url}/first"))
    ask_and_answer(stack, "allow")
    proxies(stack)[0].kill()
    stack.kill("vm", "loop")
    (stack.workspace / "go").touch()
    wait_for(lambda: stack.json("job", "list", "a")[0]["state"] == "ended")
    assert stack.json("sessions", "report", "a")["hosts"]["refused"] == ["localhost:1"]
    looked, later = act(stack, model, ("job", {"number": 1}), sh(f"{CURL} {asked.url}"))
    assert "page" in looked and 'hosts: ["localhost:1"]' in looked and "closed to" in later


def test_a_host_that_leaves_the_list_is_closed_at_once_and_the_machine_stays(stack, model, site):
    listed = site()
    allow(stack, listed.host, "example.com")
    assert act(stack, model, sh(f"touch /tmp/same; {CURL} {listed.url}"))[0].startswith("page")
    allow(stack, "example.com")
    wait_for(lambda: stack.json("config", "show")["stack"] == {"differs": []})
    (result,) = act(stack, model, sh(f"ls /tmp/same; {CURL} {listed.url}"))
    assert result.startswith("/tmp/same") and "closed to" in result


def test_a_name_with_a_private_address_is_refused_under_a_wildcard(stack, model, site):
    allow(stack, "*")
    (result,) = act(stack, model, sh(f"{CURL} {(private := site()).url}"))
    assert "has the private address" in result and not private.requests


def test_a_download_outlives_every_worker(stack, model, site):
    hold = Hold()
    listed = site(lambda request: held(hold))
    allow(stack, listed.host)
    script(model, sh(f"{CURL} {listed.url}"))
    child = stack.start("go")
    hold.wait_until_reached()
    stack.kill("all")
    hold.release()
    stack.finish(child)
    assert results_of(model.requests[-1]) == ["first last"] and len(listed.requests) == 1


@pytest.mark.parametrize("sign", [signal.SIGKILL, signal.SIGSTOP])
def test_a_proxy_that_is_lost_fails_its_download_and_is_replaced(stack, model, site, sign):
    stack.set(supervisor_hang_s=3)
    hold = Hold()
    listed = site(lambda request: held(hold) if request.path == "/long" else b"page")
    allow(stack, listed.host)
    script(model, sh(f"{CURL} {listed.url}/long"), sh(f"{CURL} {listed.url}"))
    child = stack.start("go")
    hold.wait_until_reached()
    proxies(stack)[0].send_signal(sign)
    stack.finish(child)
    hold.release()
    cut, after = results_of(model.requests[-1])
    assert "[exit code 56]" in cut and after == "page" and len(proxies(stack)) == 1


def test_bodies_pass_whole_in_both_directions_on_many_connections_and_on_one(stack, model, site):
    listed = site(lambda request: request.body)
    allow(stack, listed.host)
    echo = f"--data-binary @sent {listed.url}"
    many = f"for n in $(seq 12); do ({CURL} {echo} | cmp - sent; curl -s {echo} | cmp - sent) & done; wait"
    one = f"{CURL} -w '%{{num_connects}}' -d '' {listed.url} {listed.url}"
    assert act(stack, model, sh(f"head -c 3000000 /dev/urandom > sent; {many}; {one}")) == ["10"]


def test_a_client_that_leaves_ends_an_endless_download(stack, model, site):
    ended = []

    def endless():
        try:
            while True:
                yield bytes(65536)
        finally:
            ended.append(True)

    listed = site(lambda request: endless())
    allow(stack, listed.host)
    act(stack, model, sh(f"{CURL} {listed.url} | head -c 1; curl -s {listed.url} | head -c 1"))
    wait_for(lambda: len(ended) == 2)


def test_a_request_that_names_another_host_or_is_no_http_is_refused(stack, model, site):
    allow(stack, (listed := site()).host)
    send = "import socket; s = socket.create_connection(('127.0.0.1', 15128)); s.send(b'\\1 \\n\\n'); print(s.recv(12))"
    fronted, nonsense = act(
        stack, model, sh(f"{CURL} -H 'Host: example.com' {listed.url}"), sh(f'{sys._base_executable} -c "{send}"')
    )
    assert "names another host" in fronted and "HTTP/1.1 400" in nonsense and not listed.requests


def test_a_job_does_not_keep_a_standing_host_open_once_that_is_taken_back(stack, model, site):
    asked = site()
    script(model, sh("sleep 600", hosts=[asked.host], background=True), sh(f"{CURL} {asked.url}"))
    ask_and_answer(stack, "always")
    stack.cli("rules", "forget", "a", "--all")
    assert "closed to" in act(stack, model, sh(f"{CURL} {asked.url}"))[0] and len(asked.requests) == 1


def test_requests_that_were_given_up_do_not_keep_their_places(stack, model, site):
    hold = Hold()
    silent = site(lambda request: hold.block() if request.path == "/silent" else b"page")
    allow(stack, silent.host)
    act(stack, model, sh(f"{CURL} {silent.url}"))
    threads = (proxy := proxies(stack)[0]).num_threads()
    act(stack, model, sh(f"{CURL} -m 1 {silent.url}/silent; curl -m 1 {silent.url}/silent"))
    wait_for(lambda: proxy.num_threads() <= threads)
    hold.release()
