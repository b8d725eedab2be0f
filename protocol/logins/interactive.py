"""A new login: find where to log in, send a person there, and store the tokens that their answer buys.

Nothing is written before the tokens are in hand, so a login that fails leaves the last one as it was.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from mcp.client.oauth import (
    OAuthError,
    OAuthSteps,
    PendingAuthorization,
    PreRegistrationRequiredError,
    ServerSettings,
    StepContext,
    Tokens,
)

from ..errors import PerdureError
from ..paths import Home, new_key
from ..settings import Server
from ..text import one_line
from . import store
from .steps import MAX_REASON, configured_client, http_client, reason_of, tokens_of, with_tokens


async def begin(home: Home, server: Server, port: int) -> PendingAuthorization:
    """Its `url` is for the person, whose browser then comes back to `port`. The package lets it be only http(s)."""
    steps = OAuthSteps()
    last = store.load(home, server.url)
    with _explained():
        context = replace(
            _context(server, port),
            tokens=tokens_of(last),
            additional_scopes=last.wanted_scopes if last else (),
        )
        discovery = await steps.discover(context)
        context = _with_client(context, server, discovery.authorization_server.issuer)
        scopes = await steps.select_scopes(context, discovery)
        client = await steps.get_client(context, discovery, scopes)
        return await steps.start_authorization(context, discovery, client, scopes)


async def finish(home: Home, server: Server, pending: PendingAuthorization, redirected_url: str) -> Tokens:
    context = StepContext(server_url=server.url, http_client_factory=http_client)
    with _explained():
        context = _with_client(context, server, pending.discovery.authorization_server.issuer)
        tokens = await OAuthSteps().finish_authorization(context, pending, redirected_url)
    with closing(await store.lock(home, server.url)):
        store.save(home, server.url, with_tokens(store.Login(stamp=new_key(), tokens={}), tokens))
    return tokens


def _context(server: Server, port: int) -> StepContext:
    # A path for each issuer keeps one from passing its answer off as another's. One that is registered by hand has to
    # be known beforehand.
    path = "callback" if server.client_id else "{issuer_hash}/callback"
    settings = ServerSettings(
        scopes=server.scopes or None,
        redirect_uri=f"http://127.0.0.1:{port}/{path}",
        allow_fixed_redirect_uri=bool(server.client_id),
    )
    return StepContext(server_url=server.url, client_name="Perdure", settings=settings, http_client_factory=http_client)


def _with_client(context: StepContext, server: Server, issuer: str) -> StepContext:
    return replace(context, settings=replace(context.settings, client=configured_client(server, issuer)))


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except PreRegistrationRequiredError as error:
        raise PerdureError(
            "login_failed",
            f"{one_line(error.issuer)[:MAX_REASON]} does not let a client register itself.",
            "Register one there that redirects to http://127.0.0.1:PORT/callback. Then set client_id, login_port and "
            "any client_secret in the server's [mcp.NAME] table.",
        ) from None
    except OAuthError as error:
        raise _problem(error) from None


def _problem(error: OAuthError) -> PerdureError:
    if error.reason == "metadata_not_found" and "did not ask" in str(error):  # the reason alone has three meanings
        message = "The server did not ask for a login, and offers none."
        return PerdureError("no_login_needed", message, "Use it as it is. If it should have asked, check its URL.")
    if error.reason == "insecure_server_url":
        message = "The server is on plain HTTP, where anyone on the way could read its tokens."
        return PerdureError("login_failed", message, "Give its https:// address.")
    said = f" The server said: {one_line(error.description)[:MAX_REASON]}" if error.description else ""
    if error.reason == "access_denied":
        return PerdureError("login_denied", f"The login was denied.{said}", "Nothing has changed.")
    return PerdureError("login_failed", f"The login failed. {reason_of(error)}.{said}", "Nothing has changed.")
