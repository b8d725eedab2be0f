"""What every handler is given."""

import asyncio
import tempfile
from pathlib import Path

from aiohttp import web

from ....protocol.errors import PerdureError, storage_error
from ....protocol.frames import Message
from ....protocol.link import M
from ....protocol.settings import Settings
from ...runtime import Worker

ASK_S = 30.0
PROBE_S = 3.0  # for figures, which are wanted most when something is down


class Site:
    def __init__(self, worker: Worker, token: str) -> None:
        self._worker = worker
        self.home, self.token = worker.home, token
        self.loop = worker.peer("loop")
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

    def workspace(self, session: str) -> str:
        """For a session that is about to be made. The suffix keeps it fresh when a deleted one's id is used again."""
        if named := self.settings.http.workspace:
            if not Path(named).is_dir():
                raise PerdureError("invalid_settings", f"http.workspace, {named}, is not a folder.", "Create it.")
            return named
        try:
            (parent := self.home.root / "workspaces").mkdir(mode=0o700, exist_ok=True)
            return tempfile.mkdtemp(prefix=f"{session}.", dir=parent)
        except OSError as error:
            raise storage_error("create a workspace", error) from error


def loop_unavailable(waited_s: float) -> PerdureError:
    hint = "See `perdure status`. Sending the request again with the same key is safe."
    return PerdureError("unavailable", f"The loop worker did not answer within {waited_s:g} s.", hint)


SITE = web.AppKey("site", Site)
