"""What every handler is given."""

import asyncio
import os
import tempfile
from hashlib import blake2b
from pathlib import Path

import msgspec
from aiohttp import web
from msgspec.structs import replace

from ....protocol.errors import PerdureError, storage_error
from ....protocol.messages.channels import ChannelSurvey, SurveyChannels
from ....protocol.messages.loop import Activity, Open, SessionInfo, Survey
from ....protocol.messages.routines import RoutineSurvey, SurveyRoutines
from ....protocol.paths import check_name
from ....protocol.settings import Settings
from ....protocol.wire import control
from ....protocol.wire.frames import Message
from ....protocol.wire.link import M
from ....protocol.wire.peer import Peer
from ...runtime import Worker

ASK_S = 30.0
PROBE_S = 3.0  # for figures, which are wanted most when something is down


class HttpServer:
    def __init__(self, worker: Worker, token: str) -> None:
        self._worker = worker
        self.home = worker.home
        self.token = token
        self.loop = worker.peer("loop")
        self.vm = worker.peer("vm")
        self.memory = worker.peer("memory")
        self.transport = worker.peer("transport")  # this very worker, whose channels answer like any other's
        self.connections = self.streams = 0

    @property
    def settings(self) -> Settings:
        return self._worker.settings

    async def ask(self, message: Message, kind: type[M], timeout_s: float = ASK_S) -> M:
        """Ask the loop, through any restart of it that takes less than `timeout_s`."""
        try:
            async with asyncio.timeout(timeout_s):
                return await self.loop.call(message, kind)
        except TimeoutError:
            raise loop_unavailable(timeout_s) from None

    async def ask_vm(self, message: Message, kind: type[M]) -> M:
        return await _ask(self.vm, "vm", message, kind)

    async def ask_memory(self, message: Message, kind: type[M]) -> M:
        return await _ask(self.memory, "memory", message, kind)

    async def status(self) -> control.Status:
        if (status := await asyncio.to_thread(control.ask, self.home, control.Inspect())) is None:
            raise PerdureError("unavailable", "The supervisor does not answer.", "See `perdure status`.")
        return status

    async def activity(self) -> Activity | None:
        return await self._probe(Survey(), Activity)

    async def routines(self) -> RoutineSurvey | None:
        return await self._probe(SurveyRoutines(), RoutineSurvey)

    async def channels(self) -> ChannelSurvey:
        return await self.transport.call(SurveyChannels(), ChannelSurvey)

    async def _probe(self, message: Message, kind: type[M]) -> M | None:
        """None while the loop does not answer."""
        try:
            return await self.ask(message, kind, PROBE_S)
        except PerdureError:
            return None

    async def open(self, request: Open) -> SessionInfo:
        """A request that names no workspace gets the configured one, or else a fresh one."""
        if workspace := request.workspace or self.workspace():
            return await self.ask(replace(request, workspace=workspace), SessionInfo)
        workspace = self.fresh_workspace(check_name(request.session))
        try:
            info = await self.ask(replace(request, workspace=workspace), SessionInfo)
        except PerdureError as error:
            if error.problem.type in ("session_exists", "too_large", "invalid_request"):  # so nothing was made
                os.rmdir(workspace)
            raise
        if not info.workspace.endswith(Path(workspace).name):
            os.rmdir(workspace)
        return info

    def workspaces_for(self, info: SessionInfo) -> list[str]:
        """Where a client may move a session. These are those that `open` gives by itself.

        The second is the session's own fresh one, for when the home has moved.
        """
        name = os.path.basename(info.workspace)
        own = str(self.home.root / "workspaces" / name) if name.startswith(f"{info.session}.") else ""
        return [folder for folder in (self.settings.http.workspace, own) if folder]

    def workspace(self, asked: str = "") -> str:
        """The one that a client asks for, if it may; or else the configured one, if there is one."""
        if asked:
            real = Path(os.path.realpath(asked.replace("\0", "")))
            roots = map(os.path.realpath, self.settings.http.workspace_roots)
            if "\0" in asked or not (os.path.isabs(asked) and any(map(real.is_relative_to, roots))):
                message = f"The workspace {asked[:200]!r} is not an absolute path under http.workspace_roots."
                raise PerdureError("forbidden", message, "Add its folder there, or name no workspace.")
            return str(real)
        if (named := self.settings.http.workspace) and not os.path.isdir(named):
            raise PerdureError("invalid_settings", f"http.workspace, {named}, is not a folder.", "Create it.")
        return named

    def fresh_workspace(self, session: str) -> str:
        """The suffix keeps it fresh when the id of a deleted session is used again."""
        try:
            (parent := self.home.root / "workspaces").mkdir(mode=0o700, exist_ok=True)
            return tempfile.mkdtemp(prefix=f"{session}.", dir=parent)
        except OSError as error:
            raise storage_error("create a workspace", error) from error


async def _ask(peer: Peer, worker: str, message: Message, kind: type[M]) -> M:
    try:
        async with asyncio.timeout(ASK_S):
            return await peer.call(message, kind)
    except TimeoutError:
        words = f"The {worker} worker did not answer within {ASK_S:g} s."
        raise PerdureError("unavailable", words, "See `perdure status`.") from None


def derived_id(*parts: str) -> str:
    """The same parts always name the same session, so no table of them has to be kept."""
    return f"ses_{derived_key(*parts)[:16]}"


def derived_key(*parts: str) -> str:
    """A session's keys share one namespace, and a client's own belongs to its turn: any other step derives one."""
    return blake2b(msgspec.json.encode(parts), digest_size=12).hexdigest()


def loop_unavailable(waited_s: float) -> PerdureError:
    hint = "See `perdure status`. Sending the request again with the same key is safe."
    return PerdureError("unavailable", f"The loop worker did not answer within {waited_s:g} s.", hint)


SERVER = web.AppKey("server", HttpServer)
