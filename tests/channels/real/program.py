"""A server on loopback that can be killed, and started again on the same port."""

import http.client
import socket
import subprocess
from contextlib import closing, suppress

from perdure.protocol import system
from tests.rig import PATIENCE_S, wait_for

UNREACHABLE = (OSError, http.client.HTTPException)


def fetch(port, method, path, body=None, headers=None):
    """The status and the body."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)) as connection:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return response.status, response.read()


class Program:
    """A subclass sets `argv`, and `health` to a path that answers once it is ready."""

    def __init__(self, folder):
        self.folder = folder
        # Bound and never listening: the server can share the port, and nothing else is given it while that is down.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self.port = self._reservation.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._process = None

    def start(self):
        """Unless it is running."""
        if self._process:
            return
        with (self.folder / "output").open("ab") as output:
            pipes = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            env = {"HOME": str(self.folder)}
            self._process = subprocess.Popen(
                self.argv, env=env, cwd=self.folder, preexec_fn=system.die_with_parent, **pipes
            )
        wait_for(self._is_ready, "the server to answer", 3 * PATIENCE_S)

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None

    def close(self):
        self.kill()
        self._reservation.close()

    def _is_ready(self):
        assert self._process.poll() is None, (self.folder / "output").read_text(errors="replace")[-2000:]
        with suppress(*UNREACHABLE):
            return fetch(self.port, "GET", self.health)[0] == 200
        return False
