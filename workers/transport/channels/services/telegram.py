"""Telegram's Bot API, by long polling. Its sends have no key, so a part whose answer was lost may arrive twice."""

import re
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Raw, Struct, field
from msgspec.structs import replace

from .....protocol.channels.records import RemoteFile, digest
from .....protocol.messages.attached import MAX_FILE_BYTES
from .....protocol.settings import Channel
from ..decide.parts import as_plain, units
from ..interface import Batch, ChatService, Incoming, Sending, ServiceError, Traits
from . import markup
from .server import Server
from .tokens import read_token

HOSTED = "https://api.telegram.org"
MAX_UNITS = 4096  # of a message
UPDATES = ["message", "callback_query", "message_reaction"]
RIVAL = "Stop the other program that uses this token, or remove the bot's webhook."
UNREADABLE = "That was not read: only text, photos and files are."

_ABOUT_THE_CHAT = re.compile(r"(?i)^Bad Request: .*(chat|thread|topic|rights|peer)")
_BUTTON = re.compile(r"(allow|deny):(\w+)")
_ADDRESSED = re.compile(r"\s*(/\w+)@(\w+)")  # a command in a group, with the bot that it is for

T = TypeVar("T")


class _Parameters(Struct):
    retry_after: float = 0.0


class _Envelope(Struct):
    result: Raw = Raw(b"null")
    description: str = ""
    parameters: _Parameters = field(default_factory=_Parameters)


class _User(Struct):
    id: int
    first_name: str = ""
    last_name: str = ""
    username: str = ""


class _Chat(Struct):
    id: int


class _File(Struct):
    file_id: str = ""
    file_name: str = ""
    file_size: int = 0
    file_path: str = ""
    width: int = 0


class _Message(Struct):
    message_id: int
    chat: _Chat
    date: float = 0.0
    sender: _User | None = field(name="from", default=None)
    sender_chat: _Chat | None = None  # then `from` is a user that Telegram has for all who write as a group
    message_thread_id: int = 0
    is_topic_message: bool = False  # without it, a thread is only a chain of replies
    reply_to_message: "_Message | None" = None
    forward_origin: Raw = Raw()
    text: str = ""
    caption: str = ""
    photo: list[_File] = []  # one image in several sizes
    document: _File | None = None
    voice: Raw = Raw()
    audio: Raw = Raw()
    video: Raw = Raw()
    video_note: Raw = Raw()
    sticker: Raw = Raw()
    location: Raw = Raw()
    contact: Raw = Raw()

    @property
    def place(self) -> str:
        return f"{self.chat.id}/{self.message_thread_id}" if self.is_topic_message else str(self.chat.id)


class _Press(Struct):
    id: str
    sender: _User = field(name="from")
    message: _Message | None = None
    data: str = ""


class _Emoji(Struct):
    emoji: str = ""


class _Reaction(Struct):
    chat: _Chat
    message_id: int
    user: _User | None = None
    date: int = 0
    old_reaction: list[_Emoji] = []
    new_reaction: list[_Emoji] = []


class _Numbered(Struct):
    update_id: int


class _Update(_Numbered):
    message: _Message | None = None
    callback_query: _Press | None = None
    message_reaction: _Reaction | None = None


class Telegram(ChatService):
    traits = Traits(part_units=3500, sign="/", quick_answer="Press a button")

    def __init__(self, config: Channel) -> None:
        self._config = config
        self._server = Server(config.url or HOSTED)
        self._me = _User(0)
        self._offered = ""  # the cursor of the last batch, until it has been used

    async def connect(self) -> None:
        if not self._server.is_known_good:
            self._server.token = await read_token(self._config)
            self._me = await self._call("getMe", {}, _User)
            self.account = f"@{self._me.username}"
            self._server.is_known_good = True

    async def close(self) -> None:
        await self._server.close()

    async def receive(self, cursor: str, wait_s: float) -> Batch:
        """An offset confirms all below it, and after a quiet week Telegram numbers its updates afresh.

        So each is used once, right after its batch. Without one, Telegram gives whatever has not been confirmed, which
        can be that batch again. A cursor therefore has the offset, and a digest by which to know the update before it.
        """
        number, _, last = cursor.partition(" ")
        offset = {"offset": int(number)} if cursor and cursor == self._offered else {}
        self._offered = ""
        asked = {**offset, "timeout": int(wait_s), "allowed_updates": UPDATES}
        if not (updates := await self._call("getUpdates", asked, list[Raw], wait_s)):
            return Batch([], cursor)
        digests = [digest(bytes(update)) for update in updates]
        new = updates[digests.index(last) + 1 :] if last in digests else updates
        self._offered = f"{self._server.decode(bytes(updates[-1]), _Numbered).update_id + 1} {digests[-1]}"
        return Batch(list(filter(None, map(self._incoming, new))), self._offered)

    async def send(self, sending: Sending) -> str:
        text, entities = markup.entities(sending.blocks)
        if sending.is_plain or not text.strip() or units(text) > MAX_UNITS:
            text, entities = as_plain(sending.blocks), []
        # A preview would have Telegram fetch any address that the model wrote, with whatever it put in there.
        body: dict[str, Any] = {**_place(sending.chat), "text": text, "link_preview_options": {"is_disabled": True}}
        if entities:
            body["entities"] = [{key: value for key, value in one._asdict().items() if value != ""} for one in entities]
        if sending.replaces:  # which also takes its buttons away
            if not sending.replaces.startswith(f"{self._me.id}:"):
                raise ServiceError("message", "Another bot sent that message.")
            body.pop("message_thread_id", None)
            await self._call("editMessageText", {**body, "message_id": int(sending.replaces.rpartition(":")[2])}, Raw)
            return sending.replaces
        if sending.question:
            verdicts = ["allow", "deny"] if sending.may_allow else ["deny"]
            buttons = [{"text": one.title(), "callback_data": f"{one}:{sending.question}"} for one in verdicts]
            body["reply_markup"] = {"inline_keyboard": [buttons]}
        sent = await self._call("sendMessage", body, _Message)
        return self._id(sent.chat, sent.message_id)

    async def download(self, file: RemoteFile) -> bytes:
        path = quote((await self._call("getFile", {"file_id": file.id}, _File)).file_path)
        response = await self._server.ask("GET", f"/file/{self._bot}/{path}", file_bytes=MAX_FILE_BYTES)
        if response.status != 200:
            raise self._server.refusal(response, f"{file.name} could not be fetched")
        return response.body

    async def show_typing(self, chat: str, is_typing: bool) -> None:
        if is_typing:  # it ends by itself
            await self._call("sendChatAction", {**_place(chat), "action": "typing"}, Raw)

    async def acknowledge(self, press: str, words: str) -> None:
        await self._call("answerCallbackQuery", {"callback_query_id": press, "text": words}, Raw)

    @property
    def _bot(self) -> str:
        return f"bot{quote(self._server.token, safe=':')}"

    def _id(self, chat: _Chat, message: int) -> str:
        """Messages are numbered in each chat, and for each bot."""
        return f"{self._me.id}:{chat.id}:{message}"

    async def _call(self, method: str, body: dict[str, Any], kind: type[T], wait_s: float = 0.0) -> T:
        server = self._server
        response = await server.ask("POST", f"/{self._bot}/{method}", body, wait_s=wait_s)
        if response.status == 200:
            return server.decode(bytes(server.decode(response.body, _Envelope).result), kind)
        answer = _Envelope()
        with suppress(ValueError, RecursionError):  # a proxy's page says nothing
            answer = msgspec.json.decode(response.body, type=_Envelope)
        reason = server.quoted(answer.description)
        if "message is not modified" in reason:  # an earlier try made that edit
            return server.decode(b"true", kind)
        if response.status == 409:
            raise server.failure(f"{server} gives the bot's messages to another (409): {reason}.", RIVAL)
        # A refusal of markup can quote any link, so with markup only the plain text's fate tells.
        is_of_chat = response.status == 403 or ("entities" not in body and _ABOUT_THE_CHAT.search(reason))
        if reason and method == "sendMessage" and is_of_chat:
            hint = "The person must have written to the bot, or the bot must be in the group."
            raise ServiceError("chat", f"Chat {body['chat_id']} takes no messages: {reason}.", hint)
        if reason and response.status in (400, 403, 413):
            raise ServiceError("message", f"{server} refused it: {reason}.")
        raise server.refusal(response, answer.description, answer.parameters.retry_after)

    def _incoming(self, raw: Raw) -> Incoming | None:
        """None for what is nobody's message, and for what cannot be made out."""
        try:
            update = msgspec.json.decode(raw, type=_Update)
        except (ValueError, RecursionError):
            return None
        if (message := update.message) and message.sender:
            sender = _User(message.sender_chat.id, "An anonymous sender") if message.sender_chat else message.sender
            return self._of_message(message, _from(sender, self._id(message.chat, message.message_id)))
        if (press := update.callback_query) and (found := _BUTTON.fullmatch(press.data)):
            chat = press.message.place if press.message else str(press.sender.id)
            button = found[2], "allow" if found[1] == "allow" else "deny"
            return replace(_from(press.sender, f"press:{press.id}"), chat=chat, button=button, press=press.id)
        if (reaction := update.message_reaction) and reaction.user:
            added = [one.emoji for one in reaction.new_reaction if one.emoji and one not in reaction.old_reaction]
            about = self._id(reaction.chat, reaction.message_id)
            who = _from(reaction.user, f"reaction:{about}:{update.update_id}")
            return replace(who, chat=str(reaction.chat.id), about=[about], reaction=added[0]) if added else None
        return None

    def _of_message(self, message: _Message, who: Incoming) -> Incoming | None:
        text = message.text or message.caption
        if addressed := _ADDRESSED.match(text):
            if addressed[2].lower() != self._me.username.lower():
                return None
            text = addressed[1] + text[addressed.end() :]
        if text and message.forward_origin:  # somebody else's words, and so never a command
            text = f"[Forwarded]\n{text}"
        attached = message.document or max(message.photo, key=lambda size: size.width, default=None)
        name = "file" if message.document else "photo"
        files = [RemoteFile(attached.file_id, attached.file_name or name, attached.file_size)] if attached else []
        others = message.voice, message.audio, message.video, message.video_note, message.sticker, message.location
        if not (text or files or any(others) or message.contact):
            return None  # somebody has joined, or the like
        replied = message.reply_to_message
        if replied and message.is_topic_message and replied.message_id == message.message_thread_id:
            replied = None  # as every message of a topic is
        return replace(
            who,
            chat=message.place,
            time=message.date,
            text=text,
            files=files,
            about=[self._id(replied.chat, replied.message_id)] if replied else [],
            unreadable=UNREADABLE if any(others) or message.contact else "",
        )


def _from(user: _User, key: str) -> Incoming:
    return Incoming(key=key, sender=str(user.id), name=f"{user.first_name} {user.last_name}".strip(), chat="")


def _place(chat: str) -> dict[str, int]:
    id, _, topic = chat.partition("/")
    try:
        return {"chat_id": int(id), **({"message_thread_id": int(topic)} if topic else {})}
    except ValueError:
        raise ServiceError("chat", f"{chat[:80]!r} is not the id of a Telegram chat.") from None
