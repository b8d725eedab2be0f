"""The bearer token: the configured one, or one that is generated once and kept in the home."""

import secrets
from pathlib import Path

from ....protocol.errors import PerdureError
from ....protocol.paths import Home
from ....protocol.settings import Http
from ....protocol.store.disk import LocalDisk, write_whole
from ....protocol.text import decode_saved

MAX_TOKEN_CHARACTERS = 4096


def find_token(home: Home, settings: Http) -> str:
    path = home.root / "http.token"
    token = settings.token.strip()
    source = "http.token"
    if not token:
        token = _read_or_generate(path)
        source = f"The token in {path}"
    if not (token.isascii() and token.isprintable()) or len(token) > MAX_TOKEN_CHARACTERS:
        hint = f"Use one line of up to {MAX_TOKEN_CHARACTERS} ASCII characters, or leave it empty to have one made."
        raise PerdureError("invalid_settings", f"{source} cannot be sent in an HTTP header.", hint)
    return token


def _read_or_generate(path: Path) -> str:
    try:
        if path.exists() and (token := decode_saved(path.read_bytes()).strip()):
            path.chmod(0o600)
            return token
        token = secrets.token_urlsafe(32)
        write_whole(LocalDisk(), path, f"{token}\n".encode())
    except OSError as error:
        message = f"Could not keep the HTTP token in {path}: {error.strerror}."
        raise PerdureError("storage", message, "Repair that file, or set http.token.") from error
    return token
