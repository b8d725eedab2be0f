"""A stand-in for Telegram's Bot API on loopback, since no real one can be installed. It refuses what Telegram would."""

import json
import socket
import threading
import time
from collections import defaultdict, deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

from tests.rig import wait_for

TOKEN = "7001:AAE-made-up-token-4f9c2b7d1e"
BOT = {"id": 7001, "is_bot": True, "first_name": "Agent", "username": "agent_bot"}
ADA = 42
LOST = "the request has its effect, and no answer comes"
ENTITIES = {"bold", "italic", "strikethrough", "code", "pre", "text_link", "blockquote"}


def refusal(status, description, **parameters):
    return status, {"ok": False, "error_code": status, "description": description, "parameters": parameters}


def units(text):
    return len(text.encode("utf-16-le")) // 2


@dataclass
class Sent:
    id: int
    chat: int
    topic: int | None
    text: str
    entities: list
    buttons: dict  # the data of each, by its label
    earlier: list = field(default_factory=list)  # its texts before each edit

    def styled(self, type):
        wide = self.text.encode("utf-16-le")
        spans = [(one["offset"], one["offset"] + one["length"]) for one in self.entities if one["type"] == type]
        return [wide[2 * start : 2 * end].decode("utf-16-le") for start, end in spans]


class Telegram:
    """`faults` has for each method what its next requests get: a refusal, or LOST. `refuse` can judge every one."""

    def __init__(self):
        self.token = TOKEN
        self.updates, self.sent, self.files, self.requests, self.objections = [], [], {}, [], []
        self.faults = defaultdict(deque)
        self.refuse = lambda method, asked: None
        self.responses = {}  # for a method, the Hold at which a request that has had its effect waits
        self.polls_held = 0
        self.next_update = 1000
        self._ids = count(1)
        self._changed = threading.Condition()
        self._closed = False
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.telegram, self._server.daemon_threads = self, True
        self._server.handle_error = lambda *_: None
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._server.shutdown()
        self._server.server_close()

    def table(self, name="phone", **keys):
        """For config.toml. A key that is None is left out."""
        keys = {"kind": "telegram", "url": self.url, "token": TOKEN, "allow": [ADA], "to": ADA, **keys}
        lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items() if value is not None]
        return "\n".join([f"[channels.{name}]", *lines, ""])

    def write(self, text="", *, user=ADA, chat=None, topic=None, reply_to=None, name="Ada", is_bot=False, **more):
        message = {"message_id": next(self._ids), "date": int(time.time()), "chat": {"id": chat or user}, **more}
        message |= {"from": {"id": user, "is_bot": is_bot, "first_name": name}} | ({"text": text} if text else {})
        if topic:
            message |= {"message_thread_id": topic, "is_topic_message": True}
        if reply_to:
            message["reply_to_message"] = {"message_id": reply_to.id, "date": 0, "chat": {"id": reply_to.chat}}
        self.add(message=message)

    def upload(self, data, **more):
        self.files[id := f"file{next(self._ids)}"] = data
        return {"file_id": id, "file_size": len(data), **more}

    def press(self, message, data, user=ADA):
        shown = {"message_id": message.id, "date": 0, "chat": {"id": message.chat}}
        who = {"id": user, "first_name": "Ada"}
        self.add(callback_query={"id": f"press{next(self._ids)}", "from": who, "message": shown, "data": data})

    def react(self, message, emoji):
        about = {"chat": {"id": message.chat}, "message_id": message.id, "user": {"id": ADA, "first_name": "Ada"}}
        self.add(message_reaction={**about, "old_reaction": [], "new_reaction": [{"type": "emoji", "emoji": emoji}]})

    def add(self, **update):
        with self._changed:
            self.updates.append({"update_id": self.next_update, **update})
            self.next_update += 1
            self._changed.notify_all()

    def texts(self, chat=ADA):
        return [one.text for one in self.sent if one.chat == chat]

    def sees(self, words, times=1):
        """The latest message that has the words, once so many do."""

        def found():
            having = [one for one in self.sent if words in one.text]
            return len(having) >= times and having[-1]

        try:
            return wait_for(found, repr(words))
        except AssertionError as error:
            raise AssertionError(f"{error} among {[one.text[:300] for one in self.sent]}") from None

    def asked(self, method):
        return [asked for name, asked in self.requests if name == method]

    def until_read(self):
        wait_for(lambda: not self.updates, "every update to be confirmed")

    def answer(self, path, asked):
        token, _, method = path.removeprefix("/file").removeprefix("/bot").partition("/")
        self.requests.append((method, asked))
        if token != self.token:
            return refusal(401, "Unauthorized")
        fault = self.faults[method].popleft() if self.faults[method] else self.refuse(method, asked)
        if fault and fault != LOST:
            return fault
        if path.startswith("/file"):
            return 200, self.files[method.removeprefix("documents/")]
        result = getattr(self, f"_{method}")(asked)
        if hold := self.responses.get(method):
            hold.block()
        if fault:
            return None
        return result if isinstance(result, tuple) else (200, {"ok": True, "result": result})

    def _getMe(self, asked):
        return BOT

    def _getUpdates(self, asked):
        with self._changed:
            self.updates[:] = [one for one in self.updates if one["update_id"] >= asked.get("offset", 0)]
            self.polls_held += 1
            self._changed.wait_for(lambda: self.updates or self._closed, min(asked["timeout"], 2))
            self.polls_held -= 1
            return self.updates[:100]

    def _sendMessage(self, asked):
        if objection := self._objection(asked):
            return objection
        self.sent.append(Sent(next(self._ids), asked["chat_id"], asked.get("message_thread_id"), *_content(asked)))
        return {"message_id": self.sent[-1].id, "date": int(time.time()), "chat": {"id": asked["chat_id"]}}

    def _editMessageText(self, asked):
        found = next((one for one in self.sent if (one.chat, one.id) == (asked["chat_id"], asked["message_id"])), None)
        if found is None:
            return refusal(400, "Bad Request: message to edit not found")
        if (found.text, found.entities, found.buttons) == _content(asked):
            return refusal(400, "Bad Request: message is not modified")
        if objection := self._objection(asked):
            return objection
        found.earlier.append(found.text)
        found.text, found.entities, found.buttons = _content(asked)
        return {"message_id": found.id, "date": 0, "chat": {"id": found.chat}}

    def _getFile(self, asked):
        return {"file_id": asked["file_id"], "file_path": f"documents/{asked['file_id']}"}

    def _sendChatAction(self, asked):
        return True

    def _answerCallbackQuery(self, asked):
        return True

    def _objection(self, asked):
        text, entities, buttons = _content(asked)
        faults = {
            "message text is empty": not text.strip(),
            "message is too long": units(text) > 4096,
            "can't parse entities": any(
                one["type"] not in ENTITIES or not 0 <= one["offset"] < one["offset"] + one["length"] <= units(text)
                for one in entities
            ),
            "BUTTON_DATA_INVALID": any(len(data.encode()) > 64 for data in buttons.values()),
        }
        self.objections += (found := [why for why, is_so in faults.items() if is_so])
        return refusal(400, f"Bad Request: {found[0]}") if found else None


def _content(asked):
    rows = asked.get("reply_markup", {}).get("inline_keyboard", [])
    return asked["text"], asked.get("entities", []), {one["text"]: one["callback_data"] for row in rows for one in row}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def setup(self):
        super().setup()
        self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def log_message(self, *_):
        pass

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if (answer := self.server.telegram.answer(self.path, json.loads(body or b"{}"))) is None:
            self.close_connection = True
            return
        status, content = answer
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_GET
