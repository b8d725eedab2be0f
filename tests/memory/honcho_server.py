"""A stand-in for Honcho. The SDK's own types check what it is sent and shape what it answers."""

import json
import re
import threading
from collections import defaultdict, deque
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from honcho import api_types as api

ID = re.compile(r"[a-zA-Z0-9_-]{1,512}")


class HonchoServer(ThreadingHTTPServer):
    """`faults` are for the next sends, in order: "refuse" stores nothing, "lose" stores and does not answer.

    `objects` gives the status with which to turn away a message, and so its batch, if there is one.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.down = False
        self.objects = lambda message: None
        self.faults = deque()
        self.requests = 0
        self.sessions = defaultdict(list)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def messages(self):
        return [message for messages in list(self.sessions.values()) for message in messages]

    def texts(self):
        return [message.content for message in self.messages()]

    def answer(self, path, query, body):
        made = {"created_at": datetime.now(UTC)}
        match path:
            case []:
                return api.WorkspaceResponse(id=checked(api.WorkspaceCreateParams(**body).id), **made)
            case [workspace, "peers"]:
                return api.PeerResponse(id=checked(api.PeerCreateParams(**body).id), workspace_id=workspace, **made)
            case [workspace, "sessions"]:
                id = checked(api.SessionCreateParams(**body).id)
                return api.SessionResponse(id=id, is_active=True, workspace_id=workspace, **made)
            case [workspace, "sessions", session, "messages"]:
                batch = api.MessageBatchCreateParams(**body).messages
                stored = [stored_form(message, workspace, session) for message in batch]
                self.sessions[session] += stored
                return stored
            case [_, "sessions", session, "messages", "list"]:
                page, size, messages = int(query["page"][0]), int(query["size"][0]), self.sessions[session]
                items, pages = messages[(page - 1) * size : page * size], -(-len(messages) // size)
                return api.PageResponse(items=items, page=page, size=size, total=len(messages), pages=pages)
        raise ValueError(f"no such route: {path}")


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, url = self.server, urlsplit(self.path)
        server.requests += 1
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])) or "{}")
        fault = server.faults.popleft() if server.faults and url.path.endswith("/messages") else None
        if server.down or fault == "refuse":
            return self.send(503, {"detail": "unavailable"})
        for message in body.get("messages", []):
            if status := server.objects(message):
                return self.send(status, {"detail": [{"msg": "Not this\nAdvice", "input": message["content"]}]})
        try:
            answer = server.answer(url.path.split("/")[3:], parse_qs(url.query), body)
        except ValueError as error:
            return self.send(422, {"detail": str(error)})
        return None if fault == "lose" else self.send(200, answer)

    def send(self, status, value):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(value, default=lambda model: model.model_dump(mode="json")).encode())

    def log_message(self, *arguments):
        pass


def checked(id):
    if not ID.fullmatch(id):
        raise ValueError(f"{id!r} is not a valid id")
    return id


def stored_form(message, workspace, session):
    if len(message.content) > 25_000:
        raise ValueError("the message is too long")
    if re.search(r"<\|endof(text|prompt)\|>|\0", message.content):
        raise ValueError("disallowed special token")
    checked(message.peer_id)
    fields = message.model_dump(exclude={"configuration"})
    return api.MessageResponse(id="m", workspace_id=workspace, session_id=session, token_count=0, **fields)
