"""The client, written once, as coroutines over a `Wire`. `sync` runs the same code over one that blocks."""

import os
import threading
import warnings
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, Self, TypedDict, TypeVar, Unpack

from ..errors import PerdureError, Problem
from ..messages import loop as m
from ..messages.jobs import Job, JobList, ListJobs
from ..messages.memory import Hit, Hits, SearchMemory
from ..messages.remarks import LEVELS, Level
from ..paths import Home, check_name, current_folder, new_key, new_session_id
from ..session import condition
from ..settings.environment import of_terminal
from ..text import well_formed
from ..views import listing
from ..wire.control import Status
from ..wire.frames import Message
from ..wire.link import M, expect
from .arguments import check_types, refuse_unknown
from .session import AsyncSession
from .stack import Confirm, Stack, Terms

if TYPE_CHECKING:
    from ..store.process_log import Line
    from ..views.rules import Explanation
    from ..views.spending import Spending
    from .channels import AsyncChannels
    from .routines import AsyncRoutines
    from .servers import AsyncServers

CLOSED = Problem("closed", "The client was closed while this request was open.", "What it set going goes on.")

T = TypeVar("T")


class Wire(Protocol):
    """How the client waits."""

    def stream(self, worker: str, request: Message) -> AsyncGenerator[Message, None]:
        """Every answer, through any crash of the stack. A Failure is raised."""

    async def run_blocking(self, work: Callable[[], T]) -> T: ...

    def close(self) -> None: ...


class ClientOptions(TypedDict, total=False):
    environ: Mapping[str, str]  # in place of os.environ: for the home, the settings and a stack that it starts
    timeout_s: float | None  # for each request, a whole turn included; by default there is none
    notify: Callable[[str], None]  # told of a setting or workspace that is not the one asked for; else a warning
    stack: Stack  # in place of `home`, `profile` and `environ`


class AsyncPerdure:
    """A client of one home's stack. It starts the stack when it first needs it, and again if it crashes."""

    def __init__(
        self, home: str | os.PathLike[str] | None = None, profile: str | None = None, **options: Unpack[ClientOptions]
    ) -> None:
        refuse_unknown(options, ClientOptions)
        environ = options.get("environ", os.environ)
        place = environ if home is None else {"PERDURE_HOME": os.fspath(home)}
        self.stack = options.get("stack") or Stack(Home.find(place, profile), environ)
        self.home = self.stack.home
        self._notify = options.get("notify", warnings.warn)
        self._wire = self._make_wire(options.get("timeout_s"))
        self._joining = threading.Lock()
        self._joined = False
        self._terms = Terms()
        self._terms_for: int | None = None  # the supervisor whose settings they were compared with

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def routines(self) -> "AsyncRoutines":
        """Work that starts itself: add, list, pause and remove routines, and read their runs."""
        from .routines import AsyncRoutines

        return AsyncRoutines(self)

    @property
    def channels(self) -> "AsyncChannels":
        """The ways to reach a person: how each is doing, and a test of one."""
        from .channels import AsyncChannels

        return AsyncChannels(self)

    @property
    def servers(self) -> "AsyncServers":
        """The MCP servers of the settings: how each is doing, and a test of one."""
        from .servers import AsyncServers

        return AsyncServers(self)

    def _environment(self) -> dict[str, str]:
        """What commands get of this client's variables."""
        allowed = of_terminal(self.stack.environ, self.stack.settings.machine.env)
        return {name: well_formed(text) for name, text in allowed.items()}

    async def close(self) -> None:
        """Running turns go on, and a stack that was started on demand stays until it is idle."""
        self._wire.close()
        self.stack.leave()
        self._joined = False
        self._terms_for = None

    async def start(self, confirm: Confirm = lambda question: False) -> Terms:
        """Have a stack with this client's settings, unless one is in use. `session` and every turn do this first."""
        if self._terms_for is None or self._terms_for != self.stack.supervisor():
            await self._wire.run_blocking(lambda: self._attach(confirm))
        return self._terms

    async def session(
        self,
        id: str | None = None,
        *,
        workspace: str | os.PathLike[str] | None = None,
        system: str | None = None,
        title: str = "",
        create: bool = True,
    ) -> AsyncSession:
        """Open a session, or create it. The rest is for a new one, whose workspace is by default the current folder."""
        check_types(str | None, id=id, system=system)
        check_types(str, title=title)
        id = new_session_id() if id is None else check_name(id)
        if create:
            folder = current_folder() if workspace is None else str(Path(workspace).expanduser().resolve())
            await self.start()
            info = await self.request(m.Open(id, new_key(), folder, system=system, title=title), m.SessionInfo)
            if workspace is not None and os.path.realpath(info.workspace) != folder:
                self._notify(f"Session {id!r} exists, and works in {info.workspace}, not in {folder}.")
        else:
            listing.open_log(self.home, id)
        return AsyncSession(self, id)

    async def sessions(self, limit: int = listing.PAGE_SESSIONS, *, state: str = "") -> list[listing.Listed]:
        """The newest sessions, or those in such a `state` as "running,waiting". Like `status`, it starts no stack."""
        states = condition.named(state)
        return await self._wire.run_blocking(lambda: listing.page(self.home, limit=limit, states=states).sessions)

    async def status(self) -> Status | None:
        """The supervisor and its workers, or None if the stack is down."""
        return await self._wire.run_blocking(self.stack.status)

    async def logs(
        self, limit: int = 200, *, session: str = "", routine: str = "", event: str = "", level: Level = "debug"
    ) -> "list[Line]":
        """The last lines of the process log, oldest first. `event` is such as "retry,parked". It starts no stack."""
        from ..store import process_log

        check_types(str, session=session, routine=routine, event=event)
        if level not in LEVELS:
            raise PerdureError("invalid_request", f"{level!r} is not a level.", f"Use {', '.join(LEVELS)}.")
        events = process_log.events_named(event)
        wanted = process_log.Filter(events=events, session=session, routine=routine, level=level)
        return await self._wire.run_blocking(lambda: list(process_log.read(self.home, wanted, limit)))

    async def usage(self, *, since: date | None = None, until: date | None = None) -> "Spending":
        """Tokens and cost by day, session and model. The days are UTC, and both are included. It starts no stack."""
        from ..views.spending import spending

        check_types(date | None, since=since, until=until)
        first, last = (f"{day:%Y-%m-%d}" if day else "" for day in (since, until))
        return await self._wire.run_blocking(lambda: spending(self.home, since=first, until=last))

    async def open_turns(self) -> list[m.OpenTurn]:
        """Every turn that has not ended, with what it is doing or waiting for."""
        return (await self.request(m.Survey(), m.Activity)).turns

    async def running_jobs(self) -> list[Job]:
        """The background jobs of every session that have not ended."""
        return (await self.request(ListJobs(), JobList, "vm")).jobs

    async def search(self, query: str, limit: int = 10) -> list[Hit]:
        """Find messages, commands and changed files of any session, by keywords or by a question."""
        return (await self.request(SearchMemory(well_formed(query), limit), Hits, "memory")).hits

    async def check_rules(self, command: str, *, tool: str = "run", session: str | None = None) -> "Explanation":
        """What the rules would make of a command, or of another tool's path or URL. It starts no stack."""
        from ..views.rules import explain

        check_types(str, command=command, tool=tool)

        def check() -> "Explanation":
            self.stack.reread_settings()
            return explain(self.home, self.stack.settings, tool, command, current_folder(), session)

        return await self._wire.run_blocking(check)

    async def request(self, message: Message, kind: type[M], worker: str = "loop") -> M:
        """Send any message of `perdure.protocol.messages`, and return its final answer."""
        answers = [answer async for answer in self.answers(message, worker)]
        return expect(answers[-1], kind)

    async def answers(self, message: Message, worker: str = "loop") -> AsyncGenerator[Message, None]:
        """Likewise, with every answer as it comes."""
        await self.join(worker)
        async with aclosing(self._wire.stream(worker, message)) as answers:
            async for answer in answers:
                yield answer

    async def join(self, worker: str = "loop") -> None:
        """Have a stack, whatever its settings. Every request does this first."""
        if not self._joined or self.stack.supervisor() is None:
            await self._wire.run_blocking(lambda: self._connect(worker))

    def _make_wire(self, timeout_s: float | None) -> Wire:
        from .asyncio_wire import AsyncioWire

        return AsyncioWire(self.stack, timeout_s)

    def _attach(self, confirm: Confirm) -> None:
        with self._joining:
            if self._terms_for is None or self._terms_for != self.stack.supervisor():
                self.stack.reread_settings()  # config.toml may have been edited since this client last compared them
                self._terms = self.stack.attach(self._notify, confirm)
                self._terms_for = self.stack.supervisor()
                self._joined = True

    def _connect(self, worker: str) -> None:
        with self._joining:
            self.stack.reach(worker)
            self._joined = True
