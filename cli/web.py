"""`perdure web`."""

from urllib.parse import quote

import click

from ..protocol.messages.web import Address, Locate
from ..protocol.paths import Home
from .common import SESSION_ID, client_of, pass_home, say


@click.command()
@click.argument("session", type=SESSION_ID, required=False)
@click.option("--token", "token_only", is_flag=True, help="Print only the token, for an OpenAI client or Prometheus.")
@pass_home
def web(home: Home, session: str | None, token_only: bool) -> None:
    """Print a link that logs in to the console, on SESSION's page if one is given.

    Needs `http.port` to be set, and starts the stack if it is not running.
    """
    address = client_of(home).request(Locate(), Address, "transport")
    if token_only:
        click.echo(address.token)
        return
    # After the `#`, so that the token is in no request line, and so in no proxy's log.
    click.echo(f"{address.url}/#/{f'sessions/{session}' if session else ''}?token={quote(address.token, safe='')}")
    say(f"Whoever has this link can run commands as you. OpenAI clients use {address.url}/v1.", dim=True)
