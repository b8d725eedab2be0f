"""The throwaway folder of one trial, the commands that are run in it, and what is read from it afterwards."""

import asyncio
import json
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path

from ....protocol.errors import PerdureError
from ....protocol.paths import Home
from ....protocol.session import records as r
from ....protocol.store import facts, markers, process_log, untold
from ....protocol.store.channel_log import ChannelLog
from ....protocol.store.reader import Log
from ....protocol.store.routine_log import RoutineLog
from ....protocol.store.verify import verify_all
from .evidence import Evidence
from .model import FOR_RUNS, MAX_RETRIES, NAME, RUN_WINDOW, WINDOW
from .script import ASK_RULE, BOT_TOKEN, CHANNEL, CHECKS, DENY_RULE, EFFECTS, GROUP, PAGES, PERSON

_INHERITED = ("PATH", "LANG", "LD_LIBRARY_PATH", "PYTHONPATH")


class TrialFolder:
    """Nothing of the user's reaches it: no setting, key, proxy or home folder. `program` runs `perdure`."""

    def __init__(self, under: Path | None, program: Sequence[str]) -> None:
        try:
            self.root = Path(tempfile.mkdtemp(prefix="perdure-chaos-", dir=under)).resolve()
        except OSError as error:
            message = f"Could not make a folder in {under or 'the temporary folder'}: {error.strerror}."
            raise PerdureError("storage", message, "Name a folder that you can write with --under.") from error
        self.home = Home(self.root / "home")
        self.workspace = self.make_workspace("work")
        user = self.root / "user"
        self.home.create()
        user.mkdir()
        self._program = program
        self._environ = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        self._environ |= {"HOME": str(user), "PERDURE_HOME": str(self.home.root)}

    def make_workspace(self, name: str) -> Path:
        workspace = self.root / name
        workspace.mkdir()
        for page, text in PAGES.items():
            (workspace / page).write_text(text)
        return workspace

    def configure(
        self, model_url: str, chat_url: str, listed_host: str, port: int, *, backend: str, machines: int, hang_s: float
    ) -> None:
        """The chat has a workspace with no facts, since those of a long trial would fill a new session's window."""
        workspace = json.dumps(str(self.make_workspace("work-chat")), ensure_ascii=False)  # as TOML quotes it too
        self.home.config.write_text(
            f'[model]\nbase_url = "{model_url}"\nname = "{NAME}"\ncontext_tokens = {WINDOW}\n'
            f'[models.{FOR_RUNS}]\nbase_url = "{model_url}"\nname = "{NAME}"\ncontext_tokens = {RUN_WINDOW}\n'
            f'[machine]\nbackend = "{backend}"\nmax_running = {machines}\nallow_hosts = ["{listed_host}"]\n'
            f'[tools]\napproval = "allow"\ndeny = ["{DENY_RULE}"]\nask = ["{ASK_RULE}"]\n'
            f"[limits]\nmax_retries = {MAX_RETRIES}\n"
            '[memory]\nembeddings = "off"\nscope = "workspace"\n'
            f"[http]\nport = {port}\n"
            "[routines]\nday_runs = 0\nday_tokens = 0\n"
            f'[channels.{CHANNEL}]\nkind = "telegram"\nurl = "{chat_url}"\ntoken = "{BOT_TOKEN}"\n'
            f'allow = ["{PERSON.id}"]\nto = "{GROUP}"\nworkspace = {workspace}\n'
            f"[supervisor]\nhang_s = {hang_s}\n"
            f'[traces]\nendpoint = "http://{listed_host}"\n'
        )

    def command(self, *arguments: str) -> AbstractAsyncContextManager[asyncio.subprocess.Process]:
        return self._process(*self._program, *arguments)

    def pending_down(self) -> AbstractAsyncContextManager[asyncio.subprocess.Process]:
        """Runs `perdure down` once its stdin closes, as it also does if the trial itself is killed.

        A stack with a port or a routine would otherwise stay for ever.
        """
        return self._process("/bin/sh", "-c", 'read -r line; exec "$@"', "sh", *self._program, "down")

    @asynccontextmanager
    async def _process(self, *command: str) -> AsyncIterator[asyncio.subprocess.Process]:
        """In a session of its own, so that Ctrl-C reaches the trial alone, which then puts everything away."""
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *command,
            env=self._environ,
            cwd=self.workspace,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            start_new_session=True,
        )
        try:
            yield process
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    process.kill()
            await process.wait()

    def has_run(self, token: str) -> bool:
        """Whether a command in the shared workspace has left it."""
        path = self.workspace / EFFECTS
        return path.exists() and f"{token}\n" in path.read_text(errors="replace")

    def put_away(self) -> set[tuple[str, int]]:
        """The parks that have a marker of their own now, by session and `seq`."""
        found = {session: markers.read_parked(self.home, session) for session in markers.marked(self.home).parked}
        return {(session, parked.park.seq) for session, parked in found.items() if parked}

    def read_into(self, evidence: Evidence) -> None:
        for session, faults in verify_all(self.home).items():
            evidence.faults += map(str, faults)
            with suppress(PerdureError):  # it is among the faults
                entries = Log(self.home, session).entries()
                evidence.logs[session] = [entry for entry in entries if not isinstance(entry, r.Damage)]
        for name, owned in evidence.routines.items():
            for segment in reversed(list(RoutineLog(self.home, name).newest_first())):
                damage = [entry for entry in segment.entries if isinstance(entry, r.Damage)]
                evidence.faults += (f"routine {name}, offset {one.offset}: {one.reason}" for one in damage)
                owned.log += (entry for entry in segment.entries if not isinstance(entry, r.Damage))
        self._read_channel(evidence)
        evidence.effects = self._tokens_in(EFFECTS)
        evidence.check_runs = self._tokens_in(CHECKS)
        evidence.facts = facts.read(self.home)
        evidence.process_log = list(process_log.read(self.home))

    def remove(self) -> None:
        shutil.rmtree(self.root, ignore_errors=True)

    def _read_channel(self, evidence: Evidence) -> None:
        home, chat = self.home, evidence.chat
        log = ChannelLog(home, CHANNEL)
        damage = (entry for segment in log.newest_first() for entry in segment.entries if isinstance(entry, r.Damage))
        evidence.faults += (f"channel {CHANNEL}, offset {one.offset}: {one.reason}" for one in damage)
        chat.state = log.state()
        chat.marks = list(map(str, untold.marks(home, CHANNEL)))
        secret = BOT_TOKEN.partition(":")[2].encode()
        paths = (path for top in (home.logs, home.sessions, home.routines, home.channels) for path in top.rglob("*"))
        chat.token_in = [str(path) for path in paths if path.is_file() and secret in path.read_bytes()]

    def _tokens_in(self, name: str) -> Counter[str]:
        paths = self.root.glob(f"work*/{name}")
        return Counter(token for path in paths for token in path.read_text(errors="replace").split())
