"""`mcp login` and `mcp logout`."""

import os
from contextlib import closing

import click

from ...protocol.errors import PerdureError
from ...protocol.paths import Home
from ...protocol.settings import Server, config
from ...protocol.text import one_line
from ..common import emit_json, json_option, pass_home, say


@click.command()
@click.argument("name")
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@click.option(
    "--timeout",
    "timeout_s",
    type=click.IntRange(1, 1800),
    default=600,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for you.",
)
@json_option
@pass_home
def login(home: Home, name: str, no_browser: bool, timeout_s: int, as_json: bool) -> None:
    """Log in to the server NAME with OAuth, in a browser. The login is then renewed without you.

    NAME can also be the URL of a server that an editor or a program sends. If the browser is on another machine, it
    ends on a page that does not load: paste that page's address here.
    """
    import asyncio

    from .browser import log_in

    server = _server(home, name)
    if not server.takes_login:
        message = "This server is sent an Authorization header from its settings, so a login would not be used."
        raise PerdureError("invalid_request", message, f"Remove that header from {home.config} first.")
    try:
        tokens = asyncio.run(log_in(home, server, open_browser=not no_browser, timeout_s=timeout_s))
    except KeyboardInterrupt:
        say("The login was stopped.")
        raise
    renewable = tokens.refresh_token is not None
    if as_json:
        issuer = tokens.authorization_server.issuer
        emit_json({"server": name, "issuer": issuer, "scopes": tokens.scopes, "renewable": renewable})
    else:
        click.echo(f"Logged in to {one_line(name)}.")
    if not renewable and tokens.expires_at:
        say("The server gave no means to renew this login, so you will have to log in again when it expires.")


@click.command()
@click.argument("name")
@json_option
@pass_home
def logout(home: Home, name: str, as_json: bool) -> None:
    """Forget the login to the server NAME, or to a URL. The server is not told."""
    import asyncio

    from ...protocol.logins import store

    url = _server(home, name).url
    if found := os.path.lexists(store.path_of(home, url)):
        with closing(asyncio.run(store.lock(home, url))):  # or a refresh that is under way would bring it back
            store.remove(home, url)
    if as_json:
        emit_json({"server": name, "removed": found})
    else:
        click.echo(f"Logged out of {one_line(name)}." if found else f"There was no login to {one_line(name)}.")


def _server(home: Home, name: str) -> Server:
    servers = config.load(home, os.environ).mcp
    if name in servers:
        if problem := servers[name].filled.problem:
            raise PerdureError.of(problem)
        if not servers[name].url:
            message = f"The MCP server {name!r} is a program, and only one on HTTP has a login."
            raise PerdureError("invalid_request", message, f"Give it its credentials in the env of [mcp.{name}].")
        return servers[name]
    if name.lower().startswith(("http://", "https://")) and name.isprintable():
        return next((server for server in servers.values() if server.url == name), Server(url=name))
    on_http = ", ".join(known for known, server in servers.items() if server.url)
    hint = f"Give one of {on_http}, or a URL." if on_http else "Give a name under [mcp] in config.toml, or a URL."
    raise PerdureError("no_such_server", f"There is no MCP server {name[:80]!r}.", hint)
