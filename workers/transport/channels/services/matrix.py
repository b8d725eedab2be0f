"""Matrix's client API, without encryption. A send's key is its transaction id, so a repeat makes no second event."""

import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import msgspec
from msgspec import Raw, Struct, field
from msgspec.structs import replace

from .....protocol.channels.records import RemoteFile
from .....protocol.messages.attached import MAX_FILE_BYTES
from .....protocol.settings import Channel
from ..decide.parts import as_plain
from ..interface import Batch, ChatService, Incoming, Sending, ServiceError, Traits
from . import markup
from .server import Response, Server
from .tokens import read_token

TIMELINE = 20  # events of a room that one sync gives. Any before them are asked for
PAGE = 200
MAX_PAGES = 25  # of one room's gap, newest first, and only what allowed people wrote
JOIN_TRIES = 5  # while the server is up. A room whose own server has gone fails in the same way for ever
TYPING_MS = 10_000
ENCRYPTED = (
    "This room is encrypted, and Perdure cannot read encrypted messages. What it sends here is not encrypted. "
    "Make a room with encryption turned off, and invite it there."
)
UNREADABLE = "That was not read: only text, images and files are."

_MESSAGE, _REACTION, _MEMBER = "m.room.message", "m.reaction", "m.room.member"
_OF_ENCRYPTION = ("m.room.encrypted", "m.room.encryption")
_TYPES = [_MESSAGE, _REACTION, _MEMBER, *_OF_ENCRYPTION]
_NONE: dict[str, Any] = {"not_types": ["*"]}
_ROOM = {"timeline": {"limit": TIMELINE, "types": _TYPES}, "state": _NONE, "ephemeral": _NONE, "account_data": _NONE}
_FILTER = msgspec.json.encode({"presence": _NONE, "account_data": _NONE, "room": _ROOM}).decode()

T = TypeVar("T")


class _Error(Struct):
    errcode: str = ""
    error: str = ""
    retry_after_ms: float = 0.0


class _Ids(Struct):
    user_id: str = ""
    device_id: str = ""
    event_id: str = ""


class _Relation(Struct):
    rel_type: str = ""
    event_id: str = ""
    key: str = ""
    in_reply_to: _Ids | None = field(name="m.in_reply_to", default=None)
    is_falling_back: bool = False


class _Info(Struct):
    size: int | None = None


class _Content(Struct):
    msgtype: str = ""
    body: str = ""
    url: str = ""
    filename: str | None = None
    info: _Info | None = None
    membership: str = ""
    relation: _Relation | None = field(name="m.relates_to", default=None)


class _Unsigned(Struct):
    age: float = float("inf")


class _Event(Struct):
    type: str
    sender: str
    content: _Content
    event_id: str = ""
    state_key: str | None = None
    origin_server_ts: float = 0.0
    unsigned: _Unsigned = field(default_factory=_Unsigned)


class _Events(Struct):
    events: list[Raw] = []
    limited: bool = False


class _Room(Struct):
    timeline: _Events = field(default_factory=_Events)
    invite_state: _Events = field(default_factory=_Events)


class _Rooms(Struct):
    join: dict[str, _Room] = {}
    invite: dict[str, _Room] = {}


class _Sync(Struct):
    next_batch: str
    rooms: _Rooms = field(default_factory=_Rooms)


class _Page(Struct):
    chunk: list[Raw] = []
    end: str | None = None


class Matrix(ChatService):
    # An event may have 65,536 bytes, and holds its text twice. Synapse keeps a transaction's id for a day.
    traits = Traits(part_units=8000, keeps_keys_s=23 * 3600, sign="!", quick_answer="React with 👍 or 👎")

    def __init__(self, config: Channel, began: float) -> None:
        self._config = config
        self._began = began
        self._server = Server(config.url)
        self._has_seen_invitations = False
        self._failed_joins: Counter[str] = Counter()

    async def connect(self) -> None:
        """A sync tells of an invitation once, so those from before somebody was allowed are looked up."""
        if not self._server.is_known_good:
            self._server.token = await read_token(self._config)
            me = await self._call("GET", _path("account", "whoami"), None, _Ids)
            self.account = me.user_id
            self.login = me.device_id
            if not self._has_seen_invitations:
                for room, invited in (await self._sync("", 0)).rooms.invite.items():
                    await self._accept(room, invited)
            self._server.is_known_good = self._has_seen_invitations = True

    async def close(self) -> None:
        await self._server.close()

    async def receive(self, cursor: str, wait_s: float) -> Batch:
        """A cursor names its account, since it means nothing to another."""
        account, _, since = cursor.partition(" ")
        since = since if account == self.account else ""
        sync = await self._sync(since, wait_s)
        horizon_ms = self._horizon_ms
        incoming = []
        for room, invited in sync.rooms.invite.items():
            if inviter := await self._accept(room, invited):
                incoming.append(self._invitation(room, inviter, invited, sync.next_batch))
                if since and inviter in self._config.allow:
                    incoming += self._incoming(room, await self._between(room, since, sync.next_batch))
        for room, joined in sync.rooms.join.items():
            if since:
                events = await self._new_events(room, joined.timeline, since, sync.next_batch)
            else:
                events = await self._first_events(room, joined.timeline, horizon_ms, sync.next_batch)
            incoming += self._incoming(room, events)
        return Batch(incoming, f"{self.account} {sync.next_batch}", is_first=not since)

    async def send(self, sending: Sending) -> str:
        room, _, thread = sending.chat.partition("/")
        # With `m.mentions`, nothing in the text notifies anybody, not even "@room".
        content: dict[str, Any] = {"msgtype": "m.text", "body": as_plain(sending.blocks), "m.mentions": {}}
        if not sending.is_plain:
            content |= {"format": "org.matrix.custom.html", "formatted_body": markup.html(sending.blocks)}
        if sending.replaces:
            relation = {"rel_type": "m.replace", "event_id": sending.replaces}
            fallback = {"msgtype": "m.text", "body": f"* {sending.blocks[-1].text}", "m.mentions": {}}
            content = {**fallback, "m.new_content": content, "m.relates_to": relation}
        elif thread:
            in_thread = {"rel_type": "m.thread", "event_id": thread, "is_falling_back": True}
            content["m.relates_to"] = {**in_thread, "m.in_reply_to": {"event_id": thread}}
        return (await self._call("PUT", _path("rooms", room, "send", _MESSAGE, sending.key), content, _Ids)).event_id

    async def download(self, file: RemoteFile) -> bytes:
        host, _, media = file.id.removeprefix("mxc://").partition("/")
        path = _path("media", "download", host, media, version="v1")
        response = await self._server.ask("GET", path, headers=self._headers, file_bytes=MAX_FILE_BYTES)
        if response.status != 200:
            raise self._error(response, path)
        return response.body

    async def show_typing(self, chat: str, is_typing: bool) -> None:
        path = _path("rooms", chat.partition("/")[0], "typing", self.account)
        await self._call("PUT", path, {"typing": is_typing, "timeout": TYPING_MS}, _Ids)

    @property
    def _headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._server.token}"}

    @property
    def _horizon_ms(self) -> float:
        """An event that the server has just given with this age or more is from before the channel began."""
        return 1000 * (time.monotonic() - self._began)

    async def _call(self, method: str, path: str, body: object, kind: type[T], wait_s: float = 0.0) -> T:
        response = await self._server.ask(method, path, body, headers=self._headers, wait_s=wait_s)
        if response.status != 200:
            raise self._error(response, path)
        return self._server.decode(response.body, kind)

    def _error(self, response: Response, path: str) -> ServiceError:
        error = _Error()
        with suppress(ValueError, RecursionError):  # a proxy's page says nothing
            error = msgspec.json.decode(response.body, type=_Error)
        reason = self._server.quoted(error.error or error.errcode)
        if "/rooms/" in path and error.errcode in ("M_FORBIDDEN", "M_NOT_FOUND"):
            hint = f"Somebody in `allow` must invite {self.account} to it."
            return ServiceError("chat", f"A room takes no messages: {reason}.", hint)
        if response.status == 413 or (response.status == 400 and reason) or error.errcode == "M_NOT_FOUND":
            return ServiceError("message", f"{self._server} refused it: {reason or 'it is too large'}.")
        return self._server.refusal(response, reason, error.retry_after_ms / 1000)

    async def _sync(self, since: str, wait_s: float) -> _Sync:
        """A first sync never waits. Its timeout is random because Synapse would repeat its answer for two minutes."""
        query = {"since": since, "timeout": int(wait_s * 1000)} if since else {"timeout": int.from_bytes(os.urandom(2))}
        path = f"{_path('sync')}?{urlencode({**query, 'filter': _FILTER})}"
        return await self._call("GET", path, None, _Sync, wait_s)

    async def _accept(self, room: str, invited: _Room) -> str:
        """Join if whoever invites is allowed, and return who that is."""
        inviter = next((one.sender for one in _events(invited.invite_state.events) if self._invites_me(one)), "")
        if inviter in self._config.allow:
            try:
                await self._call("POST", _path("rooms", room, "join"), {}, _Ids)
                del self._failed_joins[room]
            except ServiceError as error:
                await self._call("GET", _path("account", "whoami"), None, _Ids)  # or it is the room that has gone
                self._failed_joins[room] += 1
                if error.wait_s or (error.fault == "service" and self._failed_joins[room] < JOIN_TRIES):
                    raise
        return inviter

    def _invites_me(self, event: _Event) -> bool:
        return (event.type, event.state_key, event.content.membership) == (_MEMBER, self.account, "invite")

    def _invitation(self, room: str, inviter: str, invited: _Room, batch: str) -> Incoming:
        is_encrypted = any(one.type in _OF_ENCRYPTION for one in _events(invited.invite_state.events))
        key = f"invitation:{room}:{batch}"
        return Incoming(
            key=key, sender=inviter, chat=room, is_invitation=True, unreadable=ENCRYPTED if is_encrypted else ""
        )

    async def _first_events(self, room: str, timeline: _Events, horizon_ms: float, until: str) -> list[_Event]:
        """The first sync brings a room's history. If it comes late, more may have been written since than it brings."""
        events = list(_events(timeline.events))
        recent = [event for event in events if event.unsigned.age < horizon_ms]
        return await self._between(room, "", until) if timeline.limited and len(recent) == len(events) else recent

    async def _new_events(self, room: str, timeline: _Events, since: str, until: str) -> list[_Event]:
        """The sync in which a room is new brings its history too."""
        events = list(_events(timeline.events))
        is_new = any(event.type == _MEMBER and event.state_key == self.account for event in events)
        return await self._between(room, since, until) if timeline.limited or is_new else events

    async def _between(self, room: str, since: str, until: str) -> list[_Event]:
        """Oldest first. Without `since`, from when the channel began."""
        wanted = msgspec.json.encode({"types": _TYPES, "senders": self._config.allow}).decode()
        end = {"to": since} if since else {}
        events: list[_Event] = []
        for _ in range(MAX_PAGES):
            query = urlencode({"dir": "b", "from": until, "limit": PAGE, "filter": wanted, **end})
            try:
                page = await self._call("GET", f"{_path('rooms', room, 'messages')}?{query}", None, _Page)
            except ServiceError as error:
                if error.fault == "service":
                    raise
                break  # it is not in that room, or no longer
            given = list(_events(page.chunk))
            new = [event for event in given if since or event.unsigned.age < self._horizon_ms]
            events += new
            if not page.end or page.end == until or len(new) < len(given):
                break
            until = page.end
        return events[::-1]

    def _incoming(self, room: str, events: list[_Event]) -> Iterator[Incoming]:
        """What was written before its invitation was not meant for it."""
        first = max((place + 1 for place, event in enumerate(events) if self._invites_me(event)), default=0)
        for event in events[first:]:
            if event.sender != self.account and (incoming := _incoming(room, event)):
                yield incoming


def _incoming(room: str, event: _Event) -> Incoming | None:
    """None for an edit, and for a notice, which is how other bots speak."""
    content = event.content
    relation = content.relation or _Relation()
    thread = relation.event_id if relation.rel_type == "m.thread" else ""
    chat = f"{room}/{thread}" if thread else room
    found = Incoming(key=event.event_id, sender=event.sender, chat=chat, time=event.origin_server_ts / 1000)
    if event.type in _OF_ENCRYPTION:
        return replace(found, unreadable=ENCRYPTED)
    if event.type == _REACTION and relation.key:
        return replace(found, about=[relation.event_id], reaction=relation.key)
    if event.type != _MESSAGE or relation.rel_type == "m.replace" or content.msgtype in ("", "m.notice"):
        return None
    replied = relation.in_reply_to.event_id if relation.in_reply_to and not relation.is_falling_back else ""
    found = replace(found, about=list(filter(None, (replied, thread))))
    if content.msgtype in ("m.image", "m.file") and content.url:
        name = content.filename or content.body or "file"
        file = RemoteFile(content.url, name, (content.info and content.info.size) or 0)
        return replace(found, files=[file], text="" if content.body == name else content.body)
    if content.msgtype in ("m.text", "m.emote"):
        # Older clients begin a reply with a quotation of the message that it answers.
        has_quotation = replied and content.body.startswith(("> <@", "> * <@"))
        return replace(found, text=content.body.partition("\n\n")[2] if has_quotation else content.body)
    return replace(found, unreadable=UNREADABLE)


def _events(raw: list[Raw]) -> Iterator[_Event]:
    """Anybody in a room can send any JSON, so one that cannot be made out is passed over."""
    for one in raw:
        with suppress(ValueError, RecursionError):
            yield msgspec.json.decode(one, type=_Event)


def _path(*parts: str, version: str = "v3") -> str:
    return f"/_matrix/client/{version}/" + "/".join(quote(part, safe="") for part in parts)
