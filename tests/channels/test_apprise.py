"""Apprise, against a server on loopback that takes its plain JSON."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from perdure.protocol.channels.records import Block
from perdure.protocol.settings import Channel
from perdure.workers.transport.channels.decide.messages import REPEAT
from perdure.workers.transport.channels.interface import Sending, ServiceError
from perdure.workers.transport.channels.services import apprise


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        text = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["message"]
        if not (is_refused := self.server.refuses(text)):
            self.server.texts.append(text)
        self.send_response(400 if is_refused else 200)
        self.end_headers()


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.texts, server.refuses = [], lambda text: False
        server.service = apprise.Apprise(Channel("apprise", f"json://127.0.0.1:{server.server_port}/hook"))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def fault_of(server, *texts):
    """Of one try. None if it arrives."""

    async def send():
        await server.service.connect()
        await server.service.send(Sending("", "key", list(map(Block, texts))))

    try:
        return asyncio.run(send())
    except ServiceError as error:
        return error.fault


def test_a_mention_of_everyone_is_broken_up_unseen(server):
    text = "@everyone @HERE <!channel> <@123> a@example.com"
    assert fault_of(server, text) is None
    assert server.texts[0].replace(apprise.JOINER, "") == text and server.texts[0].count(apprise.JOINER) == 4


def test_only_the_pieces_that_may_have_arrived_are_labelled(server):
    text = "\n\n".join(letter * 30_000 for letter in "abc")
    server.refuses = lambda text: "b" * 99 in text
    assert fault_of(server, text) == "service"
    server.refuses = lambda text: False
    assert fault_of(server, REPEAT, text) is None
    assert fault_of(server, REPEAT, text) is None  # as after a kill, when nothing is known of the last try
    assert [text.startswith(REPEAT) for text in server.texts] == [False, True, False, True, True, True]


def test_a_message_is_at_fault_only_once_another_has_arrived_between_two_of_its_failures(server, monkeypatch):
    monkeypatch.setattr(apprise, "SUSPECT_FAILURES", 2)
    server.refuses = lambda text: True
    assert [fault_of(server, "poison") for _ in range(4)] == ["service"] * 4
    server.refuses = lambda text: "poison" in text
    assert [fault_of(server, "poison") for _ in range(2)] == ["service", "message"]
    assert server.texts == [apprise.REFUSED]
