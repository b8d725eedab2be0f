"""The programs that agents use, in the sandbox of a real stack. Each works, or its result says why not."""

import base64
import json
import os
import select
import socket
import sys
from contextlib import ExitStack, closing, suppress

import pytest

from tests.rig import need
from tests.rig.acting import act, results_of, script, sh
from tests.vm.machines.harness import equip

from .registries import ASKING_THE_PROXY, SECRET, Certificates, Registry, allow, git

pytestmark = pytest.mark.slow

LARGE_BYTES = 6_000_000  # more than git sends in one piece
COMMIT = "git add . && git -c user.name=Ada -c user.email=ada@example.com commit -qm Second"
PIP = f"PIP_CONFIG_FILE=/dev/null {sys.executable} -m pip install --disable-pip-version-check --target lib"
NPM = "npm install --globalconfig /dev/null --no-audit --no-fund --no-update-notifier --fetch-retries 0"
GETTERS = {  # each prints the page at $URL, for which it offers $TOKEN
    "curl": 'curl -sS -H "Authorization: Bearer $TOKEN" $URL',
    "urllib": f"""{sys.executable} -c '
import os, sys, urllib.request as web
sys.tracebacklimit = 0  # the rig takes a traceback for a crash of the stack
request = web.Request(os.environ["URL"], headers={{"Authorization": "Bearer " + os.environ.get("TOKEN", "")}})
print(web.urlopen(request).read().decode(), end="")'""",
    "node": """node --no-warnings -e '
fetch(process.env.URL, {headers: {Authorization: `Bearer ${process.env.TOKEN}`}})
    .then(response => response.text()).then(text => process.stdout.write(text))'""",
}

both_ways = pytest.mark.parametrize("way", ["env", ASKING_THE_PROXY], ids=["forwarded", "asking"])


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def stack(stack, model):
    """Whatever a test has done, the secret is then nowhere but in its own file."""
    equip("sandbox")
    stack.set(machine_backend="sandbox", machine_read_paths=json.dumps([sys.prefix, sys.base_prefix]))
    yield stack
    assert not leaks(stack, model)
    stack.cli("down")  # which has the workers write what they have kept back
    assert not leaks(stack, model)


@pytest.fixture
def serve(certificates):
    with ExitStack() as cleanup:

        def serve(kind):
            options = {"plain": (), "secure": (certificates,), "guarded": (certificates, SECRET)}[kind]
            registry = cleanup.enter_context(closing(Registry(*options)))
            registry.add_file("/page", b"page-42\n")
            return registry

        yield serve


@pytest.fixture
def guarded(stack, certificates, serve):
    allow(stack, certificates, registry := serve("guarded"))
    return registry


def leaks(stack, model):
    """The files and the model's requests that hold the secret, as it is or as Basic credentials."""
    forms = [SECRET.encode(), *(base64.b64encode(b"." * shift + SECRET.encode())[4:-4] for shift in range(3))]
    places = {f"request {number}": body for number, body in enumerate(model.bodies)}
    for path in stack.root.rglob("*"):
        if path != stack.root / "token":
            with suppress(FileNotFoundError):  # a draft of the running stack's
                places[str(path)] = path.read_bytes() if path.is_file() else b""
    assert any(place.endswith("perdure.jsonl") for place in places)
    return [place for place, content in places.items() if any(form in content for form in forms)]


def run(stack, model, command):
    (result,) = act(stack, model, sh(command))
    return result


def run_through_a_kill(stack, model, command, hold):
    script(model, sh(command))
    child = stack.start("go")
    hold.wait_until_reached()
    stack.kill("vm")
    hold.release()
    stack.result(child)
    (result,) = results_of(model.requests[-1])
    return result


def pip_install(way, registry, password="$TOKEN"):
    index = f"https://ada:{password}@{registry.host}/simple"
    use = f"PYTHONPATH=lib {sys.executable} -c 'import greeting'"
    return f'{way} {PIP} --index-url "{index}" greeting && {use}'


def npm_install(stack, way, registry):
    need("npm")
    registry.add_npm_package("greeting", "console.log('hello', 6 * 7)")
    (stack.workspace / "package.json").write_text("{}")
    token = f"//{registry.host}/:_authToken=${{TOKEN}}\n" if registry.password else ""
    (stack.workspace / ".npmrc").write_text(f"registry={registry.url}/\n{token}")
    return f"{way} {NPM} greeting && node -r greeting -e ''"


def credentials(registry):
    return {request.credential for request in registry.requests} - {""}


def test_the_search_for_leaks_finds_the_secret_also_in_basic_credentials(stack, model, guarded):
    run(stack, model, "true")
    (planted := stack.workspace / "planted").write_bytes(b"Basic " + base64.b64encode(f"ada:{SECRET}".encode()))
    assert leaks(stack, model) == [str(planted)]
    planted.unlink()


@both_ways
def test_pip_installs_from_an_index_that_wants_a_secret(stack, model, guarded, way):
    guarded.add_wheel("greeting", "print('hello', 6 * 7)")
    result = run(stack, model, pip_install(way, guarded))
    assert "hello 42" in result and credentials(guarded) == {SECRET}, result


@both_ways
def test_pip_installs_through_a_kill_of_the_worker(stack, model, guarded, way):
    wheel = guarded.add_wheel("greeting", "print('hello', 6 * 7)", ballast := os.urandom(LARGE_BYTES))
    result = run_through_a_kill(stack, model, pip_install(way, guarded), guarded.hold(wheel))
    assert "hello 42" in result and (stack.workspace / "lib/greeting/ballast").read_bytes() == ballast, result
    assert [request.path for request in guarded.requests].count(wheel) == 1


def test_pip_without_the_secret_is_turned_away_and_the_result_names_the_setting(stack, model, guarded):
    guarded.add_wheel("greeting", "")
    result = run(stack, model, pip_install("env", guarded, password="guess"))
    assert credentials(guarded) == {"guess"} and "[secrets.NAME]" in result, result


@both_ways
def test_git_clones_and_pushes_with_a_secret_by_itself(stack, model, guarded, tmp_path, way):
    url = guarded.add_repository(remote := tmp_path / "project.git")
    result = run(stack, model, f"{way} git clone {url} && cd project && echo 42 > answer && {COMMIT} && {way} git push")
    assert "main -> main" in result and git(remote, "show", "main:answer") == "42", result
    assert credentials(guarded) == {SECRET}


@both_ways
def test_a_chunked_git_push_goes_on_through_a_kill_of_the_worker(stack, model, guarded, tmp_path, way):
    url = guarded.add_repository(remote := tmp_path / "project.git")
    git(stack.workspace, "clone", str(remote), ".")
    git(stack.workspace, "remote", "set-url", "origin", url)
    (stack.workspace / "large").write_bytes(os.urandom(LARGE_BYTES))
    result = run_through_a_kill(stack, model, f"{COMMIT} && {way} git push", guarded.hold("/git-receive-pack"))
    assert "main -> main" in result, result
    assert git(remote, "rev-parse", "main:large") == git(stack.workspace, "hash-object", "large")
    assert [request.credential for request in guarded.requests if request.is_chunked] == [SECRET]


def test_git_does_not_give_the_placeholder_to_a_helper_that_stores_it(stack, model, guarded, tmp_path):
    (stack.user_home / ".gitconfig").write_text(f"[credential]\nhelper = store --file {stack.workspace}/stored\n")
    result = run(stack, model, f"git ls-remote {guarded.add_repository(tmp_path / 'project.git')}")
    assert "refs/heads/main" in result and not (stack.workspace / "stored").exists(), result


@pytest.mark.parametrize("url", ["git@forge.invalid:project.git", "ssh://git@localhost:{port}/project.git"])
def test_git_over_ssh_fails_and_the_result_says_why(stack, model, guarded, url):
    need("ssh")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = run(stack, model, f"git clone {url.format(port=listener.getsockname()[1])}")
        assert not select.select([listener], [], [], 0)[0]
    assert "SSH cannot leave this machine" in result and "https://" in result, result


@both_ways
@pytest.mark.parametrize("kind", ["plain", "secure", "guarded"])
def test_npm_installs_from_a_registry(stack, model, certificates, serve, kind, way):
    allow(stack, certificates, registry := serve(kind))
    if kind == "secure":  # no secret, and so no file of certificates from the proxy
        stack.env["NODE_EXTRA_CA_CERTS"] = str(certificates.authority)
    result = run(stack, model, npm_install(stack, way, registry))
    assert "hello 42" in result and credentials(registry) == {registry.password} - {""}, result


def test_npm_uses_a_secret_though_the_users_settings_name_their_own_authorities(stack, model, certificates, guarded):
    (stack.user_home / ".npmrc").write_text(f"cafile={certificates.authority}\n")
    result = run(stack, model, npm_install(stack, "env", guarded))
    assert "hello 42" in result, result


@both_ways
@pytest.mark.parametrize("client", GETTERS)
def test_a_client_gets_a_page_of_each_kind_of_host(stack, model, certificates, serve, client, way):
    """A Node that ignores the proxy's variables finds the forwarded port both ways."""
    need(sys.executable if client == "urllib" else client)
    allow(stack, certificates, *(registries := [serve("plain"), serve("secure"), serve("guarded")]))
    results = act(stack, model, *(sh(f"URL={one.url}/page; export URL; {way} {GETTERS[client]}") for one in registries))
    assert results == ["page-42\n"] * 3
    assert [SECRET in credentials(one) for one in registries] == [False, False, True]


@pytest.mark.parametrize("client", ["curl", "urllib"])
@pytest.mark.parametrize("kind", ["plain", "secure"])
def test_a_client_that_asks_for_another_host_is_told_how_to_get_it(stack, model, guarded, serve, client, kind):
    need("curl")
    other = serve(kind)
    result = run(stack, model, f"export URL={other.url}/page; {ASKING_THE_PROXY} {GETTERS[client]}")
    assert f'hosts: ["{other.host}"]' in result and not other.requests, result


def test_nodes_fetch_asks_the_proxy_or_the_result_says_why_not(stack, model, certificates, serve):
    """A host that is listed without a port is not forwarded, so like any remote one it is only behind the proxy."""
    need("node")
    registry = serve("plain")
    stack.configure('[machine]\nallow_hosts = ["localhost"]')
    result = run(stack, model, f"export URL={registry.url}/page; {ASKING_THE_PROXY} {GETTERS['node']}")
    major, minor, _ = map(int, run(stack, model, "node --no-warnings -p process.versions.node").split("."))
    if major >= 24 or (major == 22 and minor >= 21):
        assert result == "page-42\n"
    else:
        assert "Node's fetch does from 22.21" in result and not registry.requests, result


def test_the_agents_own_server_and_one_port_of_the_hosts_are_reached_and_no_other(stack, model, certificates, serve):
    need("curl")
    allow(stack, certificates, allowed := serve("plain"))
    other = serve("plain")
    (stack.workspace / "own").write_text("own-42\n")
    _, *results = act(
        stack,
        model,
        sh(f"{sys.executable} -m http.server --bind 127.0.0.1 8000", background=True),
        sh("until curl -s http://localhost:8000/own; do sleep 0.02; done"),
        sh(f"curl -sS {allowed.url}/page"),
        sh(f"curl -sS {other.url}/page"),
        sh(f"{ASKING_THE_PROXY} curl -sS {other.url}/page"),
    )
    own, reached, unforwarded, refused = results
    assert (own, reached) == ("own-42\n", "page-42\n") and not other.requests
    assert "localhost is its own" in unforwarded and f'hosts: ["{other.host}"]' in refused
