"""Whether the server has loaded its model. Until then it refuses connections, or answers everything with 503."""

import socket
from contextlib import suppress
from pathlib import Path

from ....protocol.paths import socket_address

ANSWER_S = 0.2


def is_loaded(path: Path) -> bool:
    with suppress(OSError), socket.socket(socket.AF_UNIX) as server:
        server.settimeout(ANSWER_S)
        server.connect(socket_address(path))
        server.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
        return server.recv(4096).startswith(b"HTTP/1.1 200")
    return False
