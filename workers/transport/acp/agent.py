"""ACP's methods. Any of them may be cut off anywhere and asked again, so each effect is made under the relay's key."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Any

from msgspec.structs import replace

from ....protocol.errors import PerdureError, no_such_session
from ....protocol.messages import loop as m
from ....protocol.messages.events import Cursor, Logged
from ....protocol.messages.relay import Ask, Choose, Lines, Located, Place, Prompt, Watch
from ....protocol.session import records as r
from ....protocol.wire import handshake, jsonrpc
from ....protocol.wire.frames import Message, Ok
from ....protocol.wire.link import expect
from ...runtime import Worker
from ...server import Caller, Handlers
from . import commands, options
from . import params as p
from .content import read_prompt
from .listing import list_sessions
from .stream import Backlog, UpdateStream
from .updates import CHOICES, message_id
from .versions import version_of
from .waits import WAKE

STEER = "_goose/unstable/session/steer"

Method = Callable[[Ask, Any, Caller], Awaitable[Lines]]
SessionMethod = Callable[[Ask, Any, UpdateStream], Awaitable[Lines]]


class Agent:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._loop = worker.peer("loop")
        self._peers = {"loop": self._loop, "vm": worker.peer("vm")}
        self._methods: dict[str, tuple[type[p.Params], Method]] = {
            "initialize": (p.Params, self._initialize),
            "authenticate": (p.Authenticate, self._authenticate),
            "auth/login": (p.Authenticate, self._authenticate),
            "auth/logout": (p.Params, self._log_out),
            "session/new": (p.New, self._new),
            "session/list": (p.Listing, self._list),
        }
        self._session_methods: dict[str, tuple[type[p.About | p.Reopen], SessionMethod]] = {
            "session/load": (p.Reopen, self._reopen),
            "session/resume": (p.Reopen, self._reopen),
            "session/prompt": (p.Submit, self._prompt),
            "session/cancel": (p.About, self._cancel),
            "session/close": (p.About, self._close),
            "session/delete": (p.About, self._delete),
            "session/set_config_option": (p.SetOption, self._set_option),
            "session/set_mode": (p.SetMode, self._set_mode),
            STEER: (p.Steer, self._steer),
            WAKE: (p.About, self._wake),
        }

    def handlers(self) -> Handlers:
        return {Ask: self._ask, Watch: self._watch, Choose: self._choose}

    async def _ask(self, ask: Ask, caller: Caller) -> Message:
        if not ask.id and ask.method != "session/cancel":
            return Lines()
        if ask.method in self._methods:
            kind, method = self._methods[ask.method]
            return await method(ask, jsonrpc.read_params(ask.params, kind), caller)
        if ask.method not in self._session_methods or (ask.dialect.v2 and ask.method in _ONLY_V1):
            raise PerdureError("unknown_method", f"There is no method {ask.method[:80]!r}.")
        try:
            return await self._ask_of_session(ask, caller)
        except PerdureError as error:
            if error.problem.type == "no_such_session" and ask.method in ("session/close", "session/delete"):
                return Lines(jsonrpc.result(ask.id, {}), ask.place and replace(ask.place, attached=False))
            if error.problem.type == "no_such_session" and ask.method == STEER:  # it has no live run either
                raise PerdureError.of(replace(error.problem, type="no_such_run")) from error
            raise

    async def _ask_of_session(self, ask: Ask, caller: Caller) -> Message:
        kind, method = self._session_methods[ask.method]
        params: p.About | p.Reopen = jsonrpc.read_params(ask.params, kind)
        if ask.place is None:
            return Located(_place(await self._describe(params.session_id)))
        return await method(ask, params, UpdateStream(self._worker, self._loop, caller, ask.dialect, ask.place))

    async def _watch(self, watch: Watch, caller: Caller) -> Lines:
        if watch.place is None:
            raise p.invalid("A Watch needs a place.")
        stream = UpdateStream(self._worker, self._loop, caller, watch.dialect, watch.place)
        await stream.follow("ever")
        raise no_such_session(stream.place.session)  # nothing else ends such a stream

    async def _choose(self, choose: Choose, caller: Caller) -> Ok:
        """Whatever is not one of the choices that were offered is a denial, though not the user's."""
        session, _, seq = choose.question.rstrip("+").partition(":")
        decide = m.Decide(session, int(seq), "deny", unasked=True)
        with suppress(PerdureError):
            answer = jsonrpc.read_params(choose.result, p.Permission)
            for verdict in CHOICES:
                if (answer.outcome.outcome, answer.outcome.option_id) == ("selected", verdict):
                    decide = m.Decide(session, int(seq), verdict, answer.reason)
        return await self._loop.call(decide, Ok)

    async def _initialize(self, ask: Ask, params: p.Params, caller: Caller) -> Lines:
        return Lines(handshake.answer(ask.id, ask.params, self._worker.home))

    async def _authenticate(self, ask: Ask, params: p.Authenticate, caller: Caller) -> Lines:
        """Some editors ask after the set-up has run. Had it left no model, the relay would have refused them."""
        if params.method_id != handshake.SET_UP:
            raise p.invalid(
                f"There is no way to authenticate called {params.method_id[:80]!r}.", f"Use {handshake.SET_UP!r}."
            )
        return Lines(jsonrpc.result(ask.id, {}))

    async def _log_out(self, ask: Ask, params: p.Params, caller: Caller) -> Lines:
        """Version 2 requires the method. Success would tell the user that the key is gone."""
        hint = f"To take the model's key away, edit {self._worker.home.config}."
        raise p.invalid("Perdure has no login to end: all its clients share one model.", hint)

    async def _new(self, ask: Ask, params: p.New, caller: Caller) -> Lines:
        session = f"ses_{ask.key[:16]}"
        servers = params.servers()
        system, appended = params.system()
        opening = m.Open(session, ask.key, params.workspace(), exclusive=True, system=system, appended=appended)
        info = await self._loop.call(opening, m.SessionInfo)
        if servers:  # the place stays before this, so that the client hears of a server that failed
            await self._loop.call(m.Configure(session, f"{ask.key}.mcp", servers=servers), m.SessionInfo)
        result = {"sessionId": session, **version_of(ask.dialect).opened(info, self._worker.settings)}
        data = jsonrpc.result(ask.id, result) + commands.announce(session, ask.dialect)
        return Lines(data, replace(_place(info), attached=True))

    async def _list(self, ask: Ask, params: p.Listing, caller: Caller) -> Lines:
        return Lines(jsonrpc.result(ask.id, await asyncio.to_thread(list_sessions, self._worker.home, params)))

    async def _reopen(self, ask: Ask, params: p.Reopen, stream: UpdateStream) -> Lines:
        cwd = params.workspace()
        servers = params.servers()
        session = stream.place.session
        info = await self._describe(session)
        if servers or not info.run:  # one who only joins to look must not take the tools from a running turn
            await self._loop.call(m.Configure(session, ask.key, servers=servers), m.SessionInfo)
        moves = not os.path.isdir(info.workspace)
        if moves:
            info = await self._move(info, f"{ask.key}.move", cwd)
        data = b""
        if ask.method == "session/load" or (ask.dialect.v2 and params.replay_from):
            data += await stream.replay(info)
        elif moves:
            await stream.follow("now")  # which tells of the move
        elif stream.place.turn and not stream.place.attached:
            data += await stream.open_calls()
        if os.path.realpath(cwd) != os.path.realpath(info.workspace):
            hint = f"To move it, run `perdure sessions move {session}` there while it is idle."
            data += stream.updates.notice(f"This session works in {info.workspace}, not in {cwd}. {hint}")
        data += commands.announce(session, ask.dialect)
        data += stream.present(info) + jsonrpc.result(
            ask.id, stream.updates.version.opened(info, self._worker.settings)
        )
        return Lines(data, replace(stream.place, attached=True))

    async def _move(self, info: m.SessionInfo, key: str, folder: str) -> m.SessionInfo:
        """A busy session stays where it is. It must still load, so that its turn can be answered or stopped."""
        try:
            return await self._loop.call(m.Configure(info.session, key, workspace=folder), m.SessionInfo)
        except PerdureError as error:
            if error.problem.type != "session_busy":
                raise
            return info

    async def _prompt(self, ask: Ask, params: p.Submit, stream: UpdateStream) -> Lines:
        if ask.dialect.has_commands and (command := commands.find(params.prompt)):
            return await commands.Editor(self._worker, self._peers, ask, params, stream).run(*command)
        place = stream.place
        if place.prompt and place.prompt.id:
            hint = "Wait for it, steer it or cancel it."
            raise PerdureError("session_busy", f"A prompt is already running in session {place.session!r}.", hint)
        async with aclosing(self._loop.backlog(params.turn(ask))) as events:
            first, _ = await anext(events)
            return await self._begin(ask, stream, expect(first, Logged), events)

    async def _begin(self, ask: Ask, stream: UpdateStream, first: Logged, events: Backlog) -> Lines:
        user = first.record
        seen = stream.place.cursor.seq
        if not isinstance(user, r.User):
            message = f"The message with this key is damaged in the log of session {stream.place.session!r}."
            raise PerdureError("storage", message, "Run `perdure sessions verify`.")
        accepted = jsonrpc.result(ask.id, {"messageId": message_id(user)}) if ask.dialect.v2 else b""
        if user.seq <= seen:  # a key that the client has used before
            return Lines(accepted, replace(stream.place, attached=True))
        stream.move(attached=True, prompt=Prompt(user.turn, user.seq, b"" if ask.dialect.v2 else ask.id))
        if user.seq > seen + 1:  # the client has missed something, which a Watch will tell first
            return Lines(accepted, stream.place)
        await stream.send(accepted + await stream.tell(first), served=True)
        return await stream.relay(events)

    async def _cancel(self, ask: Ask, params: p.About, stream: UpdateStream) -> Lines:
        await stream.cancel_turn()
        return Lines(jsonrpc.result(ask.id, {}), stream.place)

    async def _close(self, ask: Ask, params: p.About, stream: UpdateStream) -> Lines:
        if stream.place.attached:
            await stream.finish_turn()
            await self._loop.call(m.Configure(stream.place.session, ask.key, servers={}), m.SessionInfo)
        return Lines(jsonrpc.result(ask.id, {}), replace(stream.place, attached=False))

    async def _delete(self, ask: Ask, params: p.About, stream: UpdateStream) -> Lines:
        if stream.place.prompt:  # another client's turn is not ours to stop, and the loop refuses
            await stream.finish_turn()
        await self._loop.call(m.DeleteSession(stream.place.session, stream.place.uid), Ok)
        return Lines(jsonrpc.result(ask.id, {}), replace(stream.place, attached=False))

    async def _set_option(self, ask: Ask, params: p.SetOption, stream: UpdateStream) -> Lines:
        settings = self._worker.settings
        choice = options.choice(params.session_id, ask.key, params.config_id, params.value, settings)
        info = await self._loop.call(choice, m.SessionInfo)
        return Lines(jsonrpc.result(ask.id, stream.updates.version.config(info, settings)))

    async def _set_mode(self, ask: Ask, params: p.SetMode, stream: UpdateStream) -> Lines:
        choice = options.choice(params.session_id, ask.key, "approval", params.mode_id, self._worker.settings)
        await self._loop.call(choice, m.SessionInfo)
        return Lines(jsonrpc.result(ask.id, {}))

    async def _steer(self, ask: Ask, params: p.Steer, stream: UpdateStream) -> Lines:
        content, pictures = read_prompt(params.prompt)
        run = params.expected_run_id
        if not run:
            raise PerdureError("no_such_run", "expectedRunId is empty.", "Give the turn's activeRunId.")
        await self._loop.call(m.SteerTurn(params.session_id, ask.key, run, content, pictures, params.speaker), Ok)
        id = message_id(r.Steer(content=content, key=ask.key))
        return Lines(jsonrpc.result(ask.id, {"runId": run, "messageId": id}))

    async def _wake(self, ask: Ask, params: p.About, stream: UpdateStream) -> Lines:
        """End the wait that the client knows of, never a later one."""
        park = (await self._describe(params.session_id)).waiting
        if park and park.seq <= stream.place.cursor.seq:
            await self._loop.call(m.WakeTurn(params.session_id, park.seq), Ok)
        return Lines(jsonrpc.result(ask.id, {}))

    async def _describe(self, session: str) -> m.SessionInfo:
        return await self._loop.call(m.Describe(session), m.SessionInfo)


_ONLY_V1 = ("session/load", "session/set_mode")


def _place(info: m.SessionInfo) -> Place:
    turn = info.turns if info.run else 0
    return Place(info.session, info.uid, info.workspace, Cursor(info.seq), turn=turn, message=info.seq)
