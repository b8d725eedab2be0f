"""What a login and a refresh both give the `mcp` package's steps, and what they make of the results.

Each step bounds its own exchanges, to 30 s and 256 KiB. It follows no redirect to another origin, and refuses an
address that is neither HTTPS nor loopback.
"""

import httpx2
import msgspec
from mcp.client.oauth import OAuthError, OAuthUnavailableError, RegisteredClient, Tokens

from ..settings import Server
from ..text import one_line
from .store import Login

MAX_SECRETS = 8
MAX_REASON = 300

# A proxy has a loopback of its own.
_DIRECT = dict.fromkeys(("all://localhost", "all://127.0.0.1", "all://[::1]"))


def http_client() -> httpx2.AsyncClient:
    try:
        return httpx2.AsyncClient(mounts=_DIRECT)
    except (OSError, ValueError, ImportError, httpx2.InvalidURL) as error:
        message = f"The proxy or the certificates that the environment names cannot be used ({type(error).__name__})"
        raise OAuthUnavailableError(message) from error


def configured_client(server: Server, issuer: str) -> RegisteredClient | None:
    if not server.client_id:
        return None
    return RegisteredClient(issuer=issuer, client_id=server.client_id, client_secret=server.client_secret or None)


def tokens_of(login: Login | None) -> Tokens | None:
    try:
        return Tokens.model_validate_json(msgspec.json.encode(login.tokens)) if login else None
    except ValueError:
        return None


def with_tokens(login: Login, tokens: Tokens) -> Login:
    tokens = tokens.model_copy(update={"extra": {}})  # such as an ID token, for which there is no use here
    secrets = (tokens.access_token, tokens.refresh_token, tokens.client and tokens.client.client_secret, *login.secrets)
    return msgspec.structs.replace(
        login,
        tokens=tokens.model_dump(mode="json"),
        secrets=tuple(dict.fromkeys(filter(None, secrets)))[:MAX_SECRETS],
    )


def reason_of(error: OAuthError) -> str:
    """One line with no full stop, and without the package's advice to programmers.

    The server's `error_description` is not in it: some quote the token that they were sent.
    """
    sentences = [sentence for sentence in str(error).split(". ") if "ServerSettings" not in sentence]
    cause = f": {error.__cause__}" if isinstance(error.__cause__, httpx2.ConnectError) else ""
    return one_line(". ".join(sentences) + cause)[:MAX_REASON]
