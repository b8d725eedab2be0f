"""`perdure mcp login` and `logout`, as a person uses them."""

import json
import signal
import socket
import stat
import tarfile
from urllib.parse import urlsplit

import pytest
from starlette.responses import JSONResponse

from perdure.protocol.logins import store
from perdure.supervisor.ops.doctor.files import permissions
from tests.rig.waiting import wait_for
from tests.vm.mcp.oauth_server import OAuthServer, browse, log_in, start_login


@pytest.fixture
def server(stack):
    with OAuthServer() as server:
        stack.configure(f'[mcp.tracker]\nurl = "{server.url}"\n[mcp.files]\ncommand = "cat"')
        yield server


def test_a_login_needs_no_stack_is_private_survives_a_backup_and_ends_with_logout(stack, server):
    assert store.stamp(stack.home, server.url) == "" and store.secrets(stack.home, server.url) == []
    printed = json.loads(log_in(stack, "tracker", "--json"))
    assert printed == {"server": "tracker", "issuer": server.origin, "scopes": ["read"], "renewable": True}
    assert stack.status() is None
    assert store.secrets(stack.home, server.url) == [*server.access_tokens, *server.refresh_tokens]
    [file] = stack.home.logins.iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file.parent, file)] == [0o700, 0o600]

    stack.cli("backup", archive := stack.root / "home.tar.gz")
    with tarfile.open(archive) as tar:
        assert tar.getmember(f"home/logins/{file.name}").mode == 0o600

    file.chmod(0o644)
    assert f"chmod 600 {file}" in str(permissions(stack.home, None))

    assert stack.json("mcp", "logout", server.url) == {"server": server.url, "removed": True}
    assert not file.exists()
    assert stack.cli("mcp", "logout", "tracker").stdout == "There was no login to tracker.\n"


def test_a_pasted_address_finishes_a_login_and_a_wrong_state_does_not_end_the_wait(stack, server):
    command = start_login(stack, server.url)
    address = browse(command.link, follow=False).headers["location"]
    page = browse(address.replace("state=", "state=x"))
    assert page.status_code == 400 and "does not answer this login" in page.text
    assert browse(address.partition("?")[0] + "/favicon.ico").status_code == 404
    with socket.create_connection(("127.0.0.1", urlsplit(address).port)) as stray:
        stray.sendall(b"GET /\0 nonsense\r\n\r\n")
        assert b" 400 " in stray.recv(100)
    done = stack.finish(command, input=f"\n{command.link[:40]}\n\xff\n '{address}' \n".encode())
    assert done.stderr.count("does not answer this login") == 3
    assert done.stdout == f"Logged in to {server.url}.\n" and server.requests["token"] == 1


def test_a_browser_is_opened_where_there_is_one(stack, server):
    browser, opened = stack.root / "browser", stack.root / "opened"
    browser.write_text(f'#!/bin/sh\necho noise\necho "$1" >> {opened}\n')
    browser.chmod(0o700)
    stack.env["BROWSER"] = str(browser)
    log_in(stack, "tracker")
    first = store.stamp(stack.home, server.url)
    command = start_login(stack, "tracker", "--json")
    assert wait_for(lambda: opened.exists() and opened.read_text()) == f"{command.link}\n"
    browse(command.link)
    assert json.loads(stack.finish(command).stdout)["server"] == "tracker"
    assert store.stamp(stack.home, server.url) not in ("", first)


def test_a_login_that_is_denied_stopped_or_left_keeps_the_last_one(stack, server):
    log_in(stack, "tracker")
    before = store.load(stack.home, server.url)

    server.denial = "<script>alert(1)</script>\x1b[2J\nError: forged"
    page = browse((command := start_login(stack, "tracker")).link)
    said = "The login was denied. The server said: <script>alert(1)</script>\\x1b[2J\\nError: forged\n"
    assert said in stack.finish(command, code=1).stderr and said in page.text
    assert page.headers["content-type"].startswith("text/plain") and page.headers["x-content-type-options"] == "nosniff"

    (command := start_login(stack, "tracker")).send_signal(signal.SIGINT)
    assert "The login was stopped." in stack.finish(command, code=130).stderr
    assert "Nobody finished the login within 1s" in stack.cli("mcp", "login", "tracker", "--timeout=1", code=1).stderr
    assert store.load(stack.home, server.url) == before


def test_a_client_that_was_registered_by_hand_logs_in_on_its_port(stack):
    with OAuthServer(registration=False) as server, socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "Then set client_id, login_port" in stack.cli("mcp", "login", server.url, code=1).stderr
        server.register("mine", "a-secret-by-hand", f"http://127.0.0.1:{port}/callback")
        keys = f'client_id = "mine"\nclient_secret = "a-secret-by-hand"\nlogin_port = {port}\nscopes = ["write"]'
        stack.configure(f'[mcp.tracker]\nurl = "{server.url}"\n{keys}')
        assert f"Could not listen on port {port}" in stack.cli("mcp", "login", "tracker", code=1).stderr
        taken.close()
        assert json.loads(log_in(stack, server.url, "--json"))["scopes"] == ["write"]
        assert "a-secret-by-hand" not in stack.cli("config", "show").stdout
        assert "a-secret-by-hand" not in store.path_of(stack.home, server.url).read_text()


def test_what_cannot_be_logged_in_to_is_explained(stack):
    with OAuthServer(protected=False) as server:
        keyed = f'[mcp.keyed]\nurl = "{server.url}"\nheaders = {{ authorization = "Bearer 12345678" }}'
        stack.configure(f'[mcp.open]\nurl = "{server.url}"\n[mcp.files]\ncommand = "cat"\n{keyed}')
        for name, said in {
            "open": "did not ask for a login",
            "files": "only one on HTTP has a login",
            "keyed": "a login would not be used",
            f"{server.url}\udcff": "There is no MCP server",
            "opne": "There is no MCP server 'opne'.\nGive one of open, keyed, or a URL.",
        }.items():
            assert said in stack.cli("mcp", "login", name, code=1).stderr


def test_a_link_that_is_not_http_is_neither_shown_nor_opened(stack, server):
    metadata = browse(f"{server.origin}/.well-known/oauth-authorization-server").json()
    server.faults["metadata"] = JSONResponse(metadata | {"authorization_endpoint": f"file://{stack.root}/page"})
    said = stack.cli("mcp", "login", "tracker", code=1).stderr
    assert "Expected an http or https URL" in said and "file:" not in said
