"""Which session a request belongs in, worked out from the logs alone.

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
from .....protocol.session.fold import fold
from .....protocol.session.state import State
from .....protocol.store.reader import Log
from .....protocol.wire.frames import Ok
from ..server import HttpServer, derived_id, derived_key
from .earlier_turns import EarlierTurns
from .history import LoggedTurn, agreement, same_prompt, turns_of
from .request import Chat

MAX_BRANCHES_READ = 4  # the newest; going back to an older one starts another
RETRY_S = 30.0  # how long after its end a turn can be what a retry without a key is after
UNKEYED = "unkeyed:"  # begins the key of a turn whose client gave none


class Branch(Struct):
    log: Log
    state: State
    turns: list[LoggedTurn]
    agreed: int

    @property
    def session(self) -> str:
        return self.log.session


async def place(server: HttpServer, chat: Chat, model: str | None) -> Turn:
    """The turn to start or join, once its session is as it should be."""
    key = chat.key or UNKEYED + new_key()
    family = _family(chat)
    size, branches = await asyncio.to_thread(_read, server.home, family, chat)
    for branch in branches:
        if known := _known_key(chat, model, branch):
            return _turn(chat, branch.session, known)
    if not chat.id:
        info = await _open_alone(server, chat, key, family, size)
        session = info.session
        revision = info.revision
        chosen = info.model
    else:
        if any([await _clear(server, branch) for branch in branches]):
            size, branches = await asyncio.to_thread(_read, server.home, family, chat)
        session, revision, chosen = await _align(server, chat, key, _member(family, size + 1), branches)
    if model not in (None, chosen):
        await server.ask(Configure(session, new_key(), model=model), SessionInfo)
    return _turn(chat, session, key, revision)


def _family(chat: Chat) -> str:
    if chat.id or chat.key:
        return derived_id("chat", chat.id) if chat.id else derived_id("key", chat.key)
    # The SDKs retry by themselves and send no key, so the request itself has to find its first attempt.
    asked = chat.model, chat.system, chat.history, chat.prompt, chat.pictures, chat.speaker
    return derived_id("request", sha256(msgspec.msgpack.encode(asked)).hexdigest())


def _member(family: str, number: int) -> str:
    return family if number == 1 else f"{family}-{number}"


def _read(home: Home, family: str, chat: Chat) -> tuple[int, list[Branch]]:
    """How many sessions the family has, and those that the request could belong in, newest first."""
    size = _size(home, family)
    branches = []
    wanted = 1 if chat.key or chat.retry else 0
    if chat.id:
        wanted = MAX_BRANCHES_READ
    for number in range(size, max(size - wanted, 0), -1):
        if home.session(session := _member(family, number)).exists():
            entries = list((log := Log(home, session)).entries())
            turns = turns_of(entries)
            branches.append(Branch(log, fold(entries), turns, agreement(chat.history, turns)))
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


def _known_key(chat: Chat, model: str | None, branch: Branch) -> str:
    """The key of the turn that this request has already started here, if it has."""
    if chat.key:
        return chat.key if chat.key in branch.state.keys else ""
    if model not in (None, branch.state.model) or not len(branch.turns) - 1 == branch.agreed == len(chat.history):
        return ""
    last = branch.turns[-1]
    images = [sha256(picture.data).hexdigest() for picture in chat.pictures]
    same = same_prompt(chat.prompt, last.user.content) and images == [image.blob for image in last.user.images]
    wanted = last.end is None or (chat.retry and time.time() - last.end.time < RETRY_S)
    return last.user.key if same and wanted else ""


async def _opening(chat: Chat, key: str, session: str, origin: Branch | None = None) -> Open:
    kept = origin.turns[: origin.agreed] if origin else []
    past = await asyncio.to_thread(EarlierTurns, origin.log if origin else None, kept, chat.history[len(kept) :])
    return Open(
        session=session,
        key=derived_key(key, "open"),
        workspace=origin.state.start.workspace if origin and origin.state.start else "",
        exclusive=True,
        system=chat.system,
        chat=chat.id,
        source=f"fork:{origin.session}" if origin else "",
        past=past.records,
        blobs=past.blobs,
    )


async def _open_alone(server: HttpServer, chat: Chat, key: str, family: str, size: int) -> SessionInfo:
    request = await _opening(chat, key, family)
    if chat.key:
        return await server.open(request)
    while True:  # each miss is the same request on another connection, and those are bounded
        try:
            return await server.open(replace(request, session=_member(family, size := size + 1)))
        except PerdureError as error:
            if error.problem.type != "session_exists":
                raise


async def _clear(server: HttpServer, branch: Branch) -> bool:
    """Cancel a turn that its client left and has now moved on from. A client's Stop button only disconnects."""
    if branch.state.inbox:
        hint = f"Wait for them, or see `perdure queue list {branch.session}`."
        raise PerdureError("session_busy", "This chat's session has queued prompts.", hint)
    if (turn := branch.state.open_turn) is None:
        return False
    if server.waiting[branch.session] or not turn.user.key.startswith(UNKEYED):
        hint = f"Wait for it, or stop it with `perdure cancel {branch.session}`."
        raise PerdureError("session_busy", "This chat's last turn is still running.", hint)
    await server.ask(CancelTurn(branch.session, turn.user.turn), Ok)
    await server.ask(Follow(branch.session, until="idle"), Ok)
    return True


async def _align(server: HttpServer, chat: Chat, key: str, unused: str, branches: list[Branch]) -> tuple[str, str, str]:
    """A session whose history is the client's, with its revision and its model."""
    best = max(branches, key=lambda branch: (branch.agreed, branch.state.updated), default=None)
    if best is None or best.agreed < len(chat.history):
        info = await server.open(await _opening(chat, key, unused, best))
        return info.session, info.revision, info.model
    revision = best.state.revision(best.session)
    if best.agreed < len(best.turns):
        to_turn = best.turns[best.agreed - 1].user.turn if best.agreed else 0
        rewind = RewindSession(best.session, derived_key(key, revision), to_turn, revision)
        revision = (await server.ask(rewind, SessionInfo)).revision
    return best.session, revision, best.state.model


def _turn(chat: Chat, session: str, key: str, revision: str | None = None) -> Turn:
    return Turn(session, key, chat.prompt, chat.pictures, chat.speaker, revision)
