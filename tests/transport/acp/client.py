"""A small ACP client on a real `perdure acp`, for tests and benchmarks. Standard library only.

    with Client([program, "acp"], env, cwd) as acp:
        session = acp.new()
        assert acp.prompt(session, "hello")["result"]["stopReason"] == "end_turn"
        assert acp.text() == "..."

It has no thread: frames are read only while it waits, so a test can also be a client that does not read.
"""

import json
import os
import select
import subprocess
from collections import deque
from contextlib import suppress
from itertools import count

V1 = {"protocolVersion": 1, "clientCapabilities": {}}
V2 = {"protocolVersion": 2, "info": {"name": "tests", "version": "0"}}
BUZZ = {"protocolVersion": 2, "clientCapabilities": {}}
PERMISSION = "session/request_permission"
GOOSE_UPDATE = "_goose/unstable/session/update"
STEER = "_goose/unstable/session/steer"
WAKE = "_perdure/session/wake"
PATIENCE_S = 60


def words(text):
    return [{"type": "text", "text": text}]


def update_of(frame):
    return frame.get("params", {}).get("update", {})


class Client:
    """`seen` has every frame in order. `choice` answers permission requests; None leaves them open.

    `check(frame, method)` is called for each frame, with the method of the request that a response answers.
    """

    def __init__(self, command, env, cwd, hello=V1, *, choice="allow", check=None, stderr=None):
        self.cwd, self.choice, self.check = str(cwd), choice, check
        self.seen, self.replies, self._methods = [], {}, {}
        self._ids, self._lines, self._rest = count(1), deque(), b""
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, env=env, cwd=cwd, stdin=pipe, stdout=pipe, stderr=stderr)
        self._poll = select.poll()
        self._poll.register(self.process.stdout, select.POLLIN)
        self.hello = self.call("initialize", hello) if hello else None

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()

    def close(self):
        """Close stdin, as an editor does, and return the exit status."""
        with suppress(BrokenPipeError):
            self.process.stdin.close()
        try:
            return self.process.wait(PATIENCE_S)
        finally:
            self.process.kill()
            self.process.stdout.close()

    def write(self, line):
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def notify(self, method, params):
        self.write(json.dumps({"jsonrpc": "2.0", "method": method, "params": params}).encode())

    def send(self, method, params):
        self._methods[id := next(self._ids)] = method
        self.write(json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).encode())
        return id

    def choose(self, request, option):
        outcome = {"outcome": "selected", "optionId": option} if option else {"outcome": "cancelled"}
        self.write(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": {"outcome": outcome}}).encode())

    def next(self):
        while not self._lines:
            assert self._poll.poll(PATIENCE_S * 1000), f"the agent fell silent after {self.seen[-3:]}"
            data = os.read(self.process.stdout.fileno(), 1 << 20)
            assert data, "the agent closed the connection"
            *lines, self._rest = (self._rest + data).split(b"\n")
            self._lines.extend(lines)
        self.seen.append(frame := json.loads(self._lines.popleft()))
        if self.check:
            self.check(frame, frame.get("method") or self._methods.get(frame["id"]))
        if "method" not in frame:
            self.replies[frame["id"]] = frame
        elif frame["method"] == PERMISSION and self.choice:
            self.choose(frame, self.choice)
        return frame

    def wait(self, matches):
        """The next frame that matches."""
        while not matches(frame := self.next()):
            pass
        return frame

    def until(self, condition):
        while not (value := condition()):
            self.next()
        return value

    def reply(self, id):
        return self.until(lambda: self.replies.get(id))

    def ask(self, method, params):
        return self.reply(self.send(method, params))

    def call(self, method, params):
        reply = self.ask(method, params)
        assert "result" in reply, reply
        return reply["result"]

    def new(self, **params):
        return self.call("session/new", {"cwd": self.cwd, "mcpServers": [], **params})["sessionId"]

    def load(self, session, method="session/load", **params):
        return self.call(method, {"sessionId": session, "cwd": self.cwd, "mcpServers": [], **params})

    def start(self, session, prompt="go", **params):
        blocks = words(prompt) if isinstance(prompt, str) else prompt
        return self.send("session/prompt", {"sessionId": session, "prompt": blocks, **params})

    def prompt(self, session, prompt="go", **params):
        """The response, which in version 2 comes as the turn begins: see `idle`."""
        return self.reply(self.start(session, prompt, **params))

    def idle(self):
        return update_of(self.wait(lambda frame: update_of(frame).get("state") == "idle"))

    def question(self):
        return self.wait(lambda frame: frame.get("method") == PERMISSION)

    def frames(self, method):
        return [frame for frame in self.seen if frame.get("method") == method]

    def updates(self, kind=None, session=None, method="session/update"):
        found = [update_of(frame) for frame in self.frames(method) if session in (None, frame["params"]["sessionId"])]
        return [update for update in found if kind in (None, update["sessionUpdate"])]

    def text(self, session=None, kind="agent_message_chunk"):
        return "".join(update["content"].get("text", "") for update in self.updates(kind, session))

    def usage(self, session=None):
        """(input, output, total or None) of each of goose's usage reports."""
        reports = self.updates("usage_update", session, GOOSE_UPDATE)
        return [tuple(one.get(f"accumulated{part}Tokens") for part in ("Input", "Output", "Total")) for one in reports]

    def run_id(self, session=None):
        """Of the latest turn, waiting for the first."""

        def runs():
            metas = [update.get("_meta") for update in self.updates("session_info_update", session)]
            return [run for meta in metas if meta and (run := meta.get("goose", {}).get("activeRunId"))]

        return self.until(runs)[-1]
