"""`[secrets]`: their placeholders, their values on the way out, and their removal from what comes back."""

import base64
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from ....protocol.paths import Home
from ....protocol.rules.hosts import Access, Host
from ....protocol.settings import Secret
from ....protocol.settings.config import MAX_KEY_BYTES, checked_key, key_in, key_in_file
from ....protocol.text import decode_saved
from .gate import Stopped
from .http import Headers

if TYPE_CHECKING:
    from .authority import Authority

COMMAND_S = 30.0
FRESH_S = 300.0  # for which a command's output is used again, unless its host refuses it
MIN_HIDDEN_BYTES = 8  # a shorter value would be found all over a download


class Secrets:
    def __init__(self, home: Home, configured: Callable[[], dict[str, Secret]]) -> None:
        self._home = home
        self._configured = configured
        self._authority: Authority | None = None
        self._printed: dict[str, tuple[float, str]] = {}  # by command: when it was run, and its value
        self._making = threading.Lock()
        self._running = threading.Lock()

    @property
    def authority(self) -> "Authority":
        from .authority import Authority

        with self._making:
            self._authority = self._authority or Authority(self._home.machines / "proxy")
        return self._authority

    def placeholders(self) -> dict[str, str]:
        return {name: self.authority.placeholder(name) for name in self._configured()}

    def are_for(self, host: Host) -> dict[str, Secret]:
        return {name: secret for name, secret in self._configured().items() if Access.of(secret.hosts).allows(host)}

    def fill_in(self, host: Host, headers: Headers) -> tuple[Headers, list[bytes]]:
        """The headers with this host's secrets, and what its response must not show. Raises Stopped."""
        filled = headers
        hidden = []
        for name, secret in self.are_for(host).items():
            placeholder = self.authority.placeholder(name).encode()
            if any(placeholder in value or placeholder in _basic(value) for _, value in headers):
                value = self._value(name, secret).encode()
                filled = [(header, _replaced(text, placeholder, value)) for header, text in filled]
                hidden.append(value)
            else:  # the host may have kept it from an earlier request
                hidden.append(self._known_value(secret).encode())
        if filled != headers:
            hidden += [new.split()[-1] for (_, old), (_, new) in zip(headers, filled, strict=True) if _basic(old)]
            filled = [one for one in filled if one[0].lower() != b"accept-encoding"] + [
                (b"Accept-Encoding", b"identity")
            ]
        return filled, [one for one in hidden if len(one) >= MIN_HIDDEN_BYTES]

    def doubt(self, host: Host) -> None:
        """The host has refused a request, so a token may have expired."""
        for secret in self.are_for(host).values():
            if secret.command in self._printed:
                self._printed[secret.command] = -FRESH_S, self._printed[secret.command][1]

    def _value(self, name: str, secret: Secret) -> str:
        try:
            return self._from_command(secret.command) if secret.command else _written(secret)
        except OSError as error:
            why = f"{secret.file or error.filename}: {error.strerror}"
        except ValueError as error:
            why = str(error)
        raise Stopped("failed", f"The request was not sent, since the secret {name} could not be read ({why}).")

    def _known_value(self, secret: Secret) -> str:
        with suppress(OSError, ValueError):
            return self._printed.get(secret.command, (0, ""))[1] if secret.command else _written(secret)
        return ""

    def _from_command(self, command: str) -> str:
        with self._running:
            if command not in self._printed or time.monotonic() > self._printed[command][0] + FRESH_S:
                self._printed[command] = time.monotonic(), key_in(_output_of(command))
            return self._printed[command][1]


def scrub(data: bytes, hidden: list[bytes]) -> bytes:
    """It keeps its length, which a header may have announced."""
    for value in hidden:
        data = data.replace(value, b"*" * len(value))
    return data


def scrubbed(pieces: Iterable[bytes], hidden: list[bytes]) -> Iterator[bytes]:
    """Only an end that may be the start of a secret is held back, so a stream of events is not delayed."""
    held = b""
    for piece in pieces:
        data = scrub(held + piece, hidden) if hidden else piece
        end = min((_begun_at(data, value) for value in hidden), default=len(data))
        held = bytes(data[end:])
        yield data[:end] if held else data
    yield held


def _begun_at(data: bytes, value: bytes) -> int:
    start = data.find(value[:1], max(0, len(data) - len(value) + 1))
    while start >= 0 and not value.startswith(data[start:]):
        start = data.find(value[:1], start + 1)
    return len(data) if start < 0 else start


def _replaced(header: bytes, placeholder: bytes, value: bytes) -> bytes:
    if placeholder in (credentials := _basic(header)):
        return b"Basic " + base64.b64encode(credentials.replace(placeholder, value))
    return header.replace(placeholder, value)


def _basic(header: bytes) -> bytes:
    """The user and password of a header in that scheme, or nothing."""
    with suppress(ValueError):
        if header[:6].lower() == b"basic ":
            return base64.b64decode(header[6:])
    return b""


def _written(secret: Secret) -> str:
    return key_in_file(secret.file) if secret.file else checked_key(secret.value)


def _output_of(command: str) -> str:
    """Not through a pipe, which an agent that the command leaves running would hold open."""
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            command, shell=True, stdout=output, stderr=subprocess.DEVNULL, start_new_session=True
        )
        try:
            if status := process.wait(COMMAND_S):
                raise ValueError(f"its command exited with status {status}")
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            raise ValueError(f"its command took over {COMMAND_S:g} s") from None
        output.seek(0)
        return decode_saved(output.read(MAX_KEY_BYTES + 1))
