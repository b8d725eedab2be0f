"""Which session a request belongs in, worked out from what is on disk.

The model must see the history that the client shows. If the session holds more, it is rewound. If the client has
turns that the session lacks, the chat goes on in a branch: a new session in the same workspace. The sessions of a chat
are ID, ID-2, ID-3 and so on, where ID derives from the chat's own.
"""

import asyncio
import time
from hashlib import sha256

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from .....protocol.errors import PerdureError
from .....protocol.messages.loop import CancelTurn, Configure, Follow, Open, RewindSession, SessionInfo, Turn
from .....protocol.paths import Home, new_key
from .....protocol.store.reader import Log
from .....protocol.wire.frames import Ok
from ..server import HttpServer, derived_id, derived_key
from .chats import UNKEYED, Chats
from .earlier_turns import EarlierTurns
from .history import Agreement, agreement, same_prompt
from .outline import Outline
from .request import Chat
from .wrappers import unwrap

MAX_BRANCHES_READ = 4  # the newest; going back to an older one starts another
RETRY_S = 30.0  # how long after its end a turn can be what a retry without a key is after
MAX_SUBJECT_CHARACTERS = 64 * 1024  # far more than a title takes, so that no secret in it is cut before it is masked


class Branch(Struct):
    """One of a chat's sessions, as it stands to the request."""

    outline: Outline
    agreed: Agreement
    begun: str  # the key of the turn that the request has already started here, if it has


async def place(chats: Chats, chat: Chat, model: str | None) -> Turn:
    """The turn to start or join, once its session is as it should be."""
    server = chats.server
    key = chat.key or UNKEYED + new_key()
    family = _family(chat)
    await chats.settled(chat)
    size, branches = await asyncio.to_thread(_read, chats, family, chat, model)
    for branch in branches:
        if branch.begun:
            return _turn(chat, branch.outline.session, branch.begun)
    if not chat.id:
        info = await _open_alone(server, chat, key, family, size)
        session = info.session
        revision = info.revision
        chosen = info.model
    else:
        if any([await _clear(chats, branch.outline) for branch in branches]):
            size, branches = await asyncio.to_thread(_read, chats, family, chat, model)
        session, revision, chosen = await _align(server, chat, key, _member(family, size + 1), branches)
    if model not in (None, chosen):
        await server.ask(Configure(session, new_key(), model=model), SessionInfo)
    return _turn(chat, session, key, revision)


def _family(chat: Chat) -> str:
    if chat.id or chat.key:
        return derived_id("chat", chat.id) if chat.id else derived_id("key", chat.key)
    # The SDKs retry by themselves and send no key, so the request itself has to find its first attempt.
    asked = chat.model, chat.system, chat.history, chat.prompt, chat.pictures, chat.speaker, chat.schema
    return derived_id("request", sha256(msgspec.msgpack.encode(asked)).hexdigest())


def _member(family: str, number: int) -> str:
    return family if number == 1 else f"{family}-{number}"


def _read(chats: Chats, family: str, chat: Chat, model: str | None) -> tuple[int, list[Branch]]:
    """How many sessions the family has, and those that the request could belong in, newest first."""
    home = chats.server.home
    size = _size(home, family)
    branches = []
    wanted = 1 if chat.key or chat.retry else 0
    if chat.id:
        wanted = MAX_BRANCHES_READ
    for number in range(size, max(size - wanted, 0), -1):
        if home.session(session := _member(family, number)).exists():
            outline = chats.outline(chat, session)
            branches.append(Branch(outline, agreement(chat, outline.turns), _begun(chats, chat, model, outline)))
    return size, branches


def _size(home: Home, family: str) -> int:
    """By doubling and halving, since a script may send the same request a million times."""
    taken = 0
    free = 1
    while home.session(_member(family, free)).exists():
        taken = free
        free = 2 * free
    while free - taken > 1:
        middle = (taken + free) // 2
        taken, free = (middle, free) if home.session(_member(family, middle)).exists() else (taken, middle)
    return taken


def _begun(chats: Chats, chat: Chat, model: str | None, outline: Outline) -> str:
    """Without a key, the same request again may want the last turn's answer, or a new one."""
    if chat.key:
        return chat.key if chat.key in outline.keys else ""
    if model not in (None, outline.model) or not _repeats_last_turn(chat, outline):
        return ""
    last = outline.turns[-1]
    if chat.retry and (last.end is None or time.time() - last.end.time < RETRY_S):
        return last.key
    if last.end is None:
        is_owed = not outline.is_stopping
    else:
        is_owed = bool(chat.id) and last.key.startswith(UNKEYED) and last.end.outcome == "done"
    return last.key if is_owed and not chats.has_receipt(outline.session, last.key) else ""


def _repeats_last_turn(chat: Chat, outline: Outline) -> bool:
    if not outline.turns:
        return False
    *earlier, last = outline.turns
    return (
        same_prompt(chat.prompt, last)
        and chat.schema == last.schema
        and [sha256(picture.data).hexdigest() for picture in chat.pictures] == last.images
        and agreement(chat, earlier) == Agreement(len(chat.history), len(earlier))
    )


async def _opening(home: Home, chat: Chat, key: str, session: str, origin: Branch | None = None) -> Open:
    def earlier_turns() -> EarlierTurns:
        if origin is None:
            return EarlierTurns(None, set(), chat.history)
        kept = {turn.number for turn in origin.outline.turns[: origin.agreed.turns]}
        return EarlierTurns(Log(home, origin.outline.session), kept, chat.history[origin.agreed.exchanges :])

    past = await asyncio.to_thread(earlier_turns)
    return Open(
        session=session,
        key=derived_key(key, "open"),
        workspace=origin.outline.workspace if origin else "",
        exclusive=True,
        system=chat.system,
        chat=chat.id,
        source=f"fork:{origin.outline.session}" if origin else "",
        past=past.records,
        blobs=past.blobs,
        subject=_subject(chat),
    )


def _subject(chat: Chat) -> str:
    """Only where the first prompt would not make a true title."""
    first = next((exchange.prompt for exchange in chat.history if exchange.prompt), chat.prompt)
    subject = unwrap(first).subject
    return "" if subject == first.strip() else subject[:MAX_SUBJECT_CHARACTERS]


async def _open_alone(server: HttpServer, chat: Chat, key: str, family: str, size: int) -> SessionInfo:
    request = await _opening(server.home, chat, key, family)
    if chat.key:
        return await server.open(request)
    while True:  # each miss is the same request on another connection, and those are bounded
        try:
            return await server.open(replace(request, session=_member(family, size := size + 1)))
        except PerdureError as error:
            if error.problem.type != "session_exists":
                raise


async def _clear(chats: Chats, outline: Outline) -> bool:
    """Wait for a turn that is stopping, and stop one that lost its client, since the chat has now moved on."""
    session = outline.session
    if outline.has_queue:
        hint = f"Wait for them, or see `perdure queue list {session}`."
        raise PerdureError("session_busy", "This chat's session has queued prompts.", hint)
    if (turn := outline.open_turn) is None:
        return False
    if not outline.is_stopping and (chats.is_awaited(session) or not turn.key.startswith(UNKEYED)):
        hint = f"Wait for it, or stop it with `perdure cancel {session}`."
        raise PerdureError("session_busy", "This chat's last turn is still running.", hint)
    await chats.server.ask(CancelTurn(session, turn.turn), Ok)
    await chats.server.ask(Follow(session, until="idle"), Ok)
    return True


async def _align(server: HttpServer, chat: Chat, key: str, unused: str, branches: list[Branch]) -> tuple[str, str, str]:
    """A session whose history is the client's, with its revision and its model."""
    best = max(branches, key=lambda branch: (branch.agreed.exchanges, branch.outline.updated), default=None)
    if best is None or best.agreed.exchanges < len(chat.history):
        info = await server.open(await _opening(server.home, chat, key, unused, best))
        return info.session, info.revision, info.model
    outline = best.outline
    revision = outline.revision
    if (kept := best.agreed.turns) < len(outline.turns):
        to_turn = outline.turns[kept - 1].number if kept else 0
        rewind = RewindSession(outline.session, derived_key(key, revision), to_turn, revision)
        revision = (await server.ask(rewind, SessionInfo)).revision
    return outline.session, revision, outline.model


def _turn(chat: Chat, session: str, key: str, revision: str | None = None) -> Turn:
    return Turn(session, key, chat.prompt, chat.pictures, chat.speaker, revision, schema=chat.schema)
