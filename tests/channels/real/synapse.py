"""A real Synapse without federation, and its users. It is installed on first use into the ignored `.tools/` folder."""

import base64
import fcntl
import hmac
import json
import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote, urlencode
from uuid import uuid4

from tests.rig import wait_for

from .program import Program, fetch

VERSION = "1.163.2"
TOOLS = Path(__file__).parents[3] / ".tools"
PASSWORD = "correct horse"
NO_LIMIT = {"per_second": 10_000, "burst_count": 10_000}


def installed():
    """The Python of an environment that has Synapse."""
    prefix = TOOLS / f"matrix-synapse@{VERSION}"
    python = prefix / "bin" / "python"
    done = prefix / ".installed"
    if not done.exists():
        prefix.mkdir(parents=True, exist_ok=True)
        with open(prefix / ".lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # tests run in several processes
            if not done.exists():
                subprocess.run([sys.executable, "-m", "venv", prefix], check=True)
                subprocess.run([python, "-m", "pip", "install", "--quiet", f"matrix-synapse=={VERSION}"], check=True)
                done.touch()
    return python


class Synapse(Program):
    health = "/_matrix/client/versions"

    def __init__(self, folder):
        super().__init__(folder)
        (folder / "homeserver.yaml").write_text(json.dumps(self._settings()))
        self.argv = [installed(), "-m", "synapse.app.homeserver", "--config-path", "homeserver.yaml"]

    def user(self, name):
        """A new one each time."""
        account = {"username": f"{name}-{uuid4().hex[:6]}", "password": PASSWORD, "auth": {"type": "m.login.dummy"}}
        made = User(self.port).call("POST", "register", body=account)
        return User(self.port, made["user_id"], made["access_token"])

    def slow_down(self, user, per_second):
        """As an administrator would."""
        path = "/_synapse/admin/v1/register"
        fields = {"nonce": User(self.port).ask("GET", path)["nonce"], "username": f"admin-{uuid4().hex[:6]}"}
        mac = hmac.new(PASSWORD.encode(), "\0".join([*fields.values(), PASSWORD, "admin"]).encode(), "sha1")
        made = User(self.port).ask("POST", path, fields | {"password": PASSWORD, "admin": True, "mac": mac.hexdigest()})
        limit = {"messages_per_second": per_second, "burst_count": 1}
        admin = User(self.port, made["user_id"], made["access_token"])
        admin.ask("POST", f"/_synapse/admin/v1/users/{user.id}/override_ratelimit", limit)

    def _settings(self):
        listener = {"type": "http", "port": self.port, "bind_addresses": ["127.0.0.1"]}
        return {
            "server_name": "example.com",
            "listeners": [{**listener, "resources": [{"names": ["client"]}]}],
            "database": {"name": "sqlite3", "args": {"database": str(self.folder / "homeserver.db")}},
            "media_store_path": str(self.folder / "media"),
            "signing_key": f"ed25519 a {base64.b64encode(os.urandom(32)).decode().rstrip('=')}",
            "macaroon_secret_key": uuid4().hex,
            "registration_shared_secret": PASSWORD,
            "report_stats": False,
            "trusted_key_servers": [],
            "federation_domain_whitelist": [],
            "send_federation": False,
            "enable_registration": True,
            "enable_registration_without_verification": True,
            "bcrypt_rounds": 4,
            **dict.fromkeys(("rc_message", "rc_registration", "rc_joins_per_room", "rc_room_creation"), NO_LIMIT),
            "rc_login": dict.fromkeys(("address", "account"), NO_LIMIT),
            "rc_joins": {"local": NO_LIMIT},
            "rc_invites": dict.fromkeys(("per_room", "per_user", "per_issuer"), NO_LIMIT),
        }


class User:
    """What a person's client does. Whatever sends an event returns its id."""

    def __init__(self, port, id="", token=""):
        self.id = id
        self.token = token
        self._port = port

    def call(self, method, *parts, body=None, **query):
        path = "/_matrix/client/v3/" + "/".join(quote(part, safe="") for part in parts)
        return self.ask(method, path, None if method == "GET" else body or {}, **query)

    def ask(self, method, path, body=None, **query):
        """`body` is a file's bytes, or JSON."""
        headers = {"Content-Type": "application/octet-stream" if isinstance(body, bytes) else "application/json"}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        data = json.dumps(body) if isinstance(body, dict) else body
        status, answer = fetch(self._port, method, f"{path}?{urlencode(query)}", data, headers)
        assert status == 200, f"{method} {path}: {status} {answer}"
        return json.loads(answer)

    def log_in(self):
        login = {"type": "m.login.password", "identifier": {"type": "m.id.user", "user": self.id}, "password": PASSWORD}
        self.token = self.call("POST", "login", body=login)["access_token"]

    def log_out(self):
        self.call("POST", "logout")
        self.token = ""

    def make_room(self, *invited, **options):
        return self.call("POST", "createRoom", body={"invite": [user.id for user in invited], **options})["room_id"]

    def room_with(self, *others):
        room = self.make_room(*others)
        for other in others:
            other.call("POST", "rooms", room, "join")
        return room

    def invite(self, room, user):
        self.call("POST", "rooms", room, "invite", body={"user_id": user.id})

    def membership(self, room, user):
        return self.call("GET", "rooms", room, "state", "m.room.member", user.id)["membership"]

    def send(self, room, content, type="m.room.message", key=None):
        return self.call("PUT", "rooms", room, "send", type, key or uuid4().hex, body=content)["event_id"]

    def say(self, room, text, *, reply_to=None, thread=None, key=None):
        content = {"msgtype": "m.text", "body": text}
        if thread:
            fallback = {"is_falling_back": True, "m.in_reply_to": {"event_id": thread}}
            content["m.relates_to"] = {"rel_type": "m.thread", "event_id": thread, **fallback}
        elif reply_to:
            content["m.relates_to"] = {"m.in_reply_to": {"event_id": reply_to}}
        return self.send(room, content, key=key)

    def react(self, room, event, sign, key=None):
        relation = {"rel_type": "m.annotation", "event_id": event, "key": sign}
        return self.send(room, {"m.relates_to": relation}, "m.reaction", key)

    def share(self, room, name, data, msgtype="m.file", **more):
        uploaded = self.ask("POST", "/_matrix/media/v3/upload", data, filename=name)
        content = {"msgtype": msgtype, "body": name, "url": uploaded["content_uri"], "info": {"size": len(data)}}
        return self.send(room, content | more)

    def messages(self, room, sender):
        """Oldest first, with edits."""
        wanted = json.dumps({"types": ["m.room.message"], "senders": [sender.id]})
        return self.call("GET", "rooms", room, "messages", dir="f", limit=1000, filter=wanted)["chunk"]

    def wait_for_message(self, room, sender, words):
        def found():
            return next((one for one in self.messages(room, sender) if words in one["content"]["body"]), None)

        return wait_for(found, f"a message with {words!r}")

    def glance(self, room):
        """The room as a newly opened client sees it. Synapse would repeat its answer to the same filter."""
        wanted = {"room": {"rooms": [room], "timeline": {"limit": 1, "not_types": [uuid4().hex]}}}
        return self.call("GET", "sync", filter=json.dumps(wanted))["rooms"]["join"][room]

    def typing(self, room):
        signs = (one for one in self.glance(room)["ephemeral"]["events"] if one["type"] == "m.typing")
        return [user for sign in signs for user in sign["content"]["user_ids"]]
