"""A stack with a port, and a plain client for it."""

import http.client
import json
import os
import socket
from contextlib import closing
from dataclasses import dataclass

from prometheus_client.parser import text_string_to_metric_families

from tests.rig import PATIENCE_S, calls, says, wait_for

DAY_S = 86400
TOKEN = "test-token-7c41d09e"
PNG_URL = (
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def unique():
    return f"t{os.urandom(6).hex()}"


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def refusal(self):
        return self.status, self.json["error"]["type"]


@dataclass
class Event:
    id: str
    name: str
    data: object


class Stream:
    """Server-sent events, read as they come."""

    def __init__(self, connection):
        self.connection, self.response = connection, connection.getresponse()
        assert self.response.status == 200, self.response.read()

    def __iter__(self):
        fields = {}
        while line := self.response.readline():
            name, _, value = line.decode().rstrip("\n").partition(": ")
            fields[name] = value
            if line == b"\n":
                if data := fields.get("data"):
                    yield Event(fields.get("id"), fields.get("event"), data if data == "[DONE]" else json.loads(data))
                fields = {}

    def until(self, wanted):
        events = []
        for event in self:
            events.append(event)
            if wanted(event):
                return events
        raise AssertionError(f"the stream ended after {events}")

    def close(self):
        self.response.close()
        self.connection.close()


class Web:
    def __init__(self, stack, model, port=None, token=TOKEN):
        self.stack, self.model, self.port, self.token = stack, model, port or free_port(), token
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self, **settings):
        self.stack.set(http_port=self.port, http_token=self.token, **settings)
        self.stack.cli("up")
        return self

    def send(self, path, body=None, *, method=None, **headers):
        """A header is named with `_` for `-`, and left out if it is None."""
        headers = {"Authorization": f"Bearer {self.token}"} | headers
        headers = {name.replace("_", "-"): value for name, value in headers.items() if value is not None}
        data = json.dumps(body) if isinstance(body, dict | list) else body
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_S)
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers)
        return connection

    def request(self, *args, **more):
        with closing(self.send(*args, **more)) as connection:
            return self.response(connection)

    def response(self, connection):
        response = connection.getresponse()
        return Response(response.status, response.headers, response.read())

    def ok(self, *args, **more):
        response = self.request(*args, **more)
        assert response.status in (200, 201), response.body
        return response.json

    def stream(self, *args, **more):
        return Stream(self.send(*args, **more))

    def session(self, **fields):
        """The path of a new one."""
        return f"/api/sessions/{self.ok('/api/sessions', fields)['id']}"

    def question(self, path):
        return wait_for(lambda: self.ok(path)["question"], "a question")

    def wait(self, path, awaits):
        """The `park` record of the session's turn, once it waits for that."""

        def found():
            turns = self.ok("/api/status")["turns"] or ()
            parks = (turn["waiting"] for turn in turns if path == f"/api/sessions/{turn['session']}")
            return next((park for park in parks if park and park["awaits"] == awaits), None)

        return wait_for(found, "a wait")

    def parked(self):
        """The path of a new session whose turn waits for three days, and its `park` record."""
        path = self.session()
        self.model.script(calls("wait", {"seconds": 3 * DAY_S}), says("ok"))
        self.ok(f"{path}/prompt", {"content": "go"})
        return path, self.wait(path, "time")

    def stop_all(self):
        """Leave no turn open and no prompt queued."""
        while (status := self.ok("/api/status"))["turns"] != []:
            for turn in status["turns"] or ():
                path = f"/api/sessions/{turn['session']}"
                for prompt in self.ok(path)["queue"]:
                    self.request(f"{path}/withdraw", {"number": prompt["number"]})
                self.ok(f"{path}/cancel", {})

    def scrape(self):
        families = text_string_to_metric_families(self.request("/metrics").body.decode())
        return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def kill(self, *names):
        self.stack.kill(*names)
        self.stack.pids()
