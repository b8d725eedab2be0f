"""A command can use a secret and cannot read it."""

import base64

import pytest

from tests.rig.acting import act, sh

from .sites import CURL, self_signed

SECRET = "made-up-secret-4711"
SEND = f'{CURL} -H "Authorization: Bearer $TOKEN"'

pytestmark = pytest.mark.usefixtures("sandboxed")


def configure(stack, own, *others, source=f'value = "{SECRET}"', more=""):
    hosts = ", ".join(f'"{one.host}"' for one in (own, *others))
    stack.configure(f'[machine]\nallow_hosts = [{hosts}]\n{more}\n[secrets.TOKEN]\n{source}\nhosts = ["{own.host}"]')


def authorizations(site):
    return [request.headers["Authorization"] for request in site.requests]


def echo(request):
    """In two pieces, so that the secret lies across them."""
    said = request.headers["Authorization"].encode()
    return (
        200,
        {"X-Seen": said.decode()},
        iter([said[:15], said[15:], b" ", request.headers["Accept-Encoding"].encode()]),
    )


@pytest.mark.parametrize(
    ("backend", "more"), [("sandbox", ""), ("sandbox", "network = true"), ("host", "")], ids=["closed", "open", "host"]
)
def test_only_its_own_host_gets_it_and_cannot_show_it(stack, model, site, trusted, backend, more):
    own, other = site(echo, trusted), site(certificate=trusted)
    stack.set(machine_backend=backend)
    configure(stack, own, other, source=f"command = \"echo {SECRET[:4]}''{SECRET[4:]}\"", more=more)
    basic = f'curl -sSi -u "ada:$TOKEN" {own.url}'
    results = act(stack, model, sh(f"{SEND} -i --compressed {own.url}"), sh(basic), sh(f"{SEND} {other.url}; env"))
    encoded = base64.b64encode(f"ada:{SECRET}".encode()).decode()
    assert authorizations(own) == [f"Bearer {SECRET}", f"Basic {encoded}"]
    assert authorizations(other)[0].startswith("Bearer perdure_placeholder_")
    assert results[0].endswith(f"Bearer {'*' * len(SECRET)} identity") and "$TOKEN for" in str(model.requests[0])
    everything = str(model.requests) + str(stack.records()) + stack.process_log()
    assert SECRET not in everything and encoded not in everything


def test_it_is_never_sent_in_the_clear_in_a_url_or_in_a_body(stack, model, site, trusted):
    plain, secure = site(), site(certificate=trusted)
    configure(stack, plain)
    act(stack, model, sh(f"{SEND} {plain.url}; {SEND} --proxytunnel {plain.url}"))
    configure(stack, secure)
    act(stack, model, sh(f"{CURL} -d $TOKEN {secure.url}/$TOKEN"))
    sent = [*authorizations(plain), secure.requests[0].path, secure.requests[0].body.decode()]
    assert len(sent) == 4 and all("perdure_placeholder_" in one for one in sent)


def test_it_is_not_sent_under_another_host_header_or_to_a_host_that_cannot_prove_its_name(stack, model, site, trusted):
    own, impostor = site(certificate=trusted), site(certificate=self_signed(stack.root / "impostor.pem"))
    configure(stack, own)
    (fronted,) = act(stack, model, sh(f"{SEND} -H 'Host: example.com' {own.url}"))
    configure(stack, impostor)
    (untrusted,) = act(stack, model, sh(f"{SEND} -k {impostor.url}"))
    assert "names another host" in fronted and "is not trusted" in untrusted
    assert not own.requests and not impostor.requests


def test_a_missing_file_is_named_and_a_file_is_read_as_it_was_saved_at_each_use(stack, model, site, trusted):
    own = site(certificate=trusted)
    configure(stack, own, source=f'file = "{(path := stack.root / "token")}"')
    (missing,) = act(stack, model, sh(f"{SEND} -f {own.url}"))
    assert f"the secret TOKEN could not be read ({path}: No such file" in missing and not own.requests
    assert "The secret TOKEN cannot be read" in stack.cli("doctor", code=1).stdout
    for value, encoding in (SECRET, "utf-16"), (f"{SECRET}-new", "utf-8-sig"):
        path.write_bytes(f"{value}\r\n".encode(encoding))
        (stack.workspace / "copy").write_text(value)
        assert act(stack, model, sh(f"{SEND} {own.url}; cat copy")) == ["page[secret masked by Perdure]"]
    assert authorizations(own) == [f"Bearer {SECRET}", f"Bearer {SECRET}-new"]


def test_a_command_is_run_again_only_once_its_secret_is_refused(stack, model, site, trusted):
    own = site(lambda request: (int(request.path[1:]), {}, b""), trusted)
    configure(stack, own, source=f'command = "echo >> {stack.root}/runs; wc -l < {stack.root}/runs"')
    act(stack, model, sh(f"{SEND} {own.url}/200 {own.url}/401 {own.url}/200"))
    assert authorizations(own) == ["Bearer 1", "Bearer 1", "Bearer 2"]


@pytest.mark.parametrize(("name", "value"), [("FORGE_TOKEN", SECRET), ("FORGE", "ghp_" + "a1B2" * 9)])
def test_a_credential_in_machine_env_reaches_commands_and_is_masked(stack, model, name, value):
    stack.env[name] = value
    stack.set(machine_env=name)
    assert act(stack, model, sh(f"echo ${name} | tee copy")) == ["[secret masked by Perdure]\n"]
    assert (stack.workspace / "copy").read_text() == f"{value}\n" and value not in str(stack.records())
