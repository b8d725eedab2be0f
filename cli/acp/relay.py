"""`perdure acp`. It holds the editor's pipe and so cannot be restarted, which is why it does and loads so little."""

import os
import signal
import sys
import time
from contextlib import suppress

from ...protocol.client.stack import Terms
from ...protocol.errors import PerdureError, Problem
from ...protocol.messages.relay import Dialect
from ...protocol.paths import Home
from ...protocol.settings import Limits, Local
from ...protocol.settings.environment import of_terminal
from ...protocol.text import printable, well_formed
from ...protocol.wire import handshake, jsonrpc
from ...protocol.wire.blocking import Client
from ...supervisor.ops.stack import ManagedStack
from .multiplexer import Multiplexer
from .stdio import Stdio

LAST_WORDS_S = 0.5  # after stdin has closed, for requests that came just before it

_PROMPTS = ("session/prompt", "_goose/unstable/session/steer")


class Connection:
    """The relay's side that faces the stack. Making one starts the stack, or raises the reason why not."""

    def __init__(self, profile: str | None, stdio: Stdio) -> None:
        self._stack = stack = ManagedStack(Home.find(os.environ, profile), os.environ)
        stdio.max_line_bytes = stack.settings.limits.max_line_bytes
        try:
            self._terms = stack.attach(_say, worker="transport")
            self._stopped = False
        except PerdureError as error:
            stack.leave()
            if error.problem.type == "no_local_model" and stack.settings.local == Local():  # so none has been chosen
                raise PerdureError.of(handshake.NOT_SET_UP) from error
            raise
        self.client = Client(stack.home, "transport", stack.tend)
        self.multiplexer = Multiplexer(self.client.link, stdio.write)
        environment = of_terminal(os.environ, stack.settings.machine.env)
        self.multiplexer.environment = {name: well_formed(value) for name, value in environment.items()}

    def terms(self) -> Terms:
        """After a stop, somebody else may have started the stack, with looser settings than this client's."""
        if self._stopped and self._stack.status():
            self._terms = self._stack.attach(_say, worker="transport")
            self._stopped = False
        return self._terms

    def wait(self, timeout_s: float) -> None:
        try:
            self.client.wait(timeout_s)
        except PerdureError as error:
            self._stopped = True
            self.multiplexer.give_up(error.problem)


class Relay:
    def __init__(self, profile: str | None, stdio: Stdio) -> None:
        self._profile = profile
        self._stdio = stdio
        self._connection: Connection | None = None
        self._dialect = Dialect()  # of an `initialize` that came before there was a connection
        self._readable = False

    def run(self) -> bool:
        """Serve until the client leaves, and return whether there ever was a stack to serve it from."""
        try:
            self._connect()
        except PerdureError as error:  # the first request tries again, and has someone to tell
            _say(str(error.problem))
        while not self._stdio.closed:
            if self._connection:
                self._connection.wait(self._timeout_s(self._connection))
            else:
                self._readable = self._stdio.wait()
            if self._readable:
                self._read()
            self._stdio.flush(self._read)
        self._finish()
        return self._connection is not None

    def _connect(self) -> Connection:
        if self._connection is None:
            self._connection = Connection(self._profile, self._stdio)
            self._connection.multiplexer.dialect = self._dialect
            # Only noted, so that what `wait` raises is always about the stack.
            self._connection.client.add_reader(self._stdio.source, self._note_readable)
        return self._connection

    def _timeout_s(self, connection: Connection) -> float:
        timeout_s = connection.multiplexer.tick()
        return 0 if self._stdio.unwritten else timeout_s

    def _note_readable(self) -> None:
        self._readable = True

    def _read(self) -> None:
        self._readable = False
        self._stdio.read(self._handle)

    def _handle(self, line: bytes) -> None:
        if self._stdio.skipped:
            self._refuse_images(line)
            return
        try:
            id, method, body = jsonrpc.parse(line)
        except jsonrpc.BadLine as error:
            self._stdio.write(jsonrpc.error(error.id, error.problem))
            return
        try:
            if method is not None:
                self._ask(id, method, body)
            elif self._connection:
                self._connection.multiplexer.respond(id, body)
        except PerdureError as error:
            self._stdio.write(jsonrpc.error(id, error.problem))

    def _ask(self, id: bytes, method: str, params: bytes) -> None:
        """Without a model there is no stack to answer `initialize`, from which an editor learns how to set one up."""
        try:
            connection = self._connect()
        except PerdureError as error:
            if method != "initialize" or error.problem != handshake.NOT_SET_UP:
                raise
            self._dialect = handshake.negotiate(params)
            self._stdio.write(handshake.answer(id, params, Home.find(os.environ, self._profile)))
        else:
            connection.multiplexer.ask(id, method, params, connection.terms())

    def _refuse_images(self, line: bytes) -> None:
        """`line` was over the limit. Unless it is a prompt, that ends the relay."""
        with suppress(jsonrpc.BadLine):
            id, method, _ = jsonrpc.parse(line)
            if method in _PROMPTS:
                most = self._stdio.max_line_bytes
                message = f"The prompt and its images are over the limit of {most} bytes, as JSON."
                hint = f"Send under {most * 3 // 4 / 2**20:.3g} MiB of images at once, or raise limits.max_line_bytes."
                self._stdio.write(jsonrpc.error(id, Problem("too_large", message, hint)))
                return
        raise self._stdio.line_too_long()

    def _finish(self) -> None:
        """Turns are not waited for: they go on without a client."""
        deadline = time.monotonic() + LAST_WORDS_S
        if connection := self._connection:
            connection.client.remove_reader(self._stdio.source)
            while connection.multiplexer.unanswered and (left_s := deadline - time.monotonic()) > 0:
                connection.wait(left_s)


def main(profile: str | None) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    stdio = Stdio.take(Limits().max_line_bytes)
    try:
        status = 0 if Relay(profile, stdio).run() else 1
    except PerdureError as error:
        _say(str(error.problem))
        stdio.write(jsonrpc.error(jsonrpc.NULL, error.problem))
        status = 1
    with suppress(PerdureError):
        stdio.flush(None, LAST_WORDS_S)
    os._exit(status)  # ZeroMQ's own shutdown may wait, and there is nothing to keep


def _say(text: str) -> None:
    with suppress(OSError):
        print(f"perdure: {printable(text)}", file=sys.stderr, flush=True)
