"""One look at a stack, for `status` and `top`. It starts nothing, and waits only briefly for any worker."""

import time
from collections.abc import Sequence
from contextlib import closing, suppress
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from ...protocol.errors import PerdureError
from ...protocol.paths import Home
from ...protocol.store import markers
from ...protocol.wire import control

if TYPE_CHECKING:
    from ...protocol.messages.channels import ChannelHealth
    from ...protocol.messages.loop import OpenTurn
    from ...protocol.messages.machines import MachineInfo
    from ...protocol.messages.memory import MirrorHealth
    from ...protocol.messages.routines import Health
    from ...protocol.views.listing import Listed
    from ...protocol.wire.frames import Message

ANSWER_S = 0.5
ANSWER_TURNS = 10_000  # the loop gets as long again for each so many
MAX_FAILURES = 50


class Load(NamedTuple):
    cpu_s: float
    memory_bytes: int  # proportional where the system tells: the workers share most of their pages
    frozen: bool  # by a signal or a debugger


class Overview(NamedTuple):
    at: float
    status: control.Status | None
    loads: dict[int, Load]  # by pid
    open_turns: list[str]  # their sessions, known from the disk whatever runs
    turns: "list[OpenTurn] | None"  # None if the loop did not say
    machines: "list[MachineInfo] | None"  # None if the vm worker did not say
    routines: "list[Health] | None" = None  # None if the loop did not say
    channels: "list[ChannelHealth] | None" = None  # None if the transport worker did not say
    failed: "Sequence[Listed]" = ()  # lately, newest first
    honcho: "MirrorHealth | None" = None  # None if the memory worker did not say

    def state_of(self, worker: control.WorkerStatus) -> str:
        load = self.loads.get(worker.pid or 0)
        if load and load.frozen:
            return "frozen"
        return "silent" if worker.is_silent else worker.state


def look(home: Home) -> Overview:
    status = control.ask(home, control.Inspect())
    open_turns = markers.sessions(home)
    if status is None:
        return Overview(time.time(), None, {}, open_turns, None, None, failed=_failed(home))
    pids = [status.pid, status.zygote, *(worker.pid for worker in status.workers)]
    loads = {pid: load for pid in pids if pid and (load := _load(pid))}
    found = Overview(time.time(), status, loads, open_turns, None, None)
    able = {worker.name for worker in status.workers if found.state_of(worker) == "running"}
    turns = _turns(home, len(open_turns)) if open_turns and "loop" in able else None
    return found._replace(
        turns=turns if open_turns else [],
        machines=_machines(home) if "vm" in able else None,
        routines=_routines(home) if "loop" in able else None,
        channels=_channels(home, status) if "transport" in able else None,
        failed=_failed(home),
        honcho=_honcho(home) if "memory" in able else None,
    )


def parked_turns(home: Home) -> "list[OpenTurn]":
    """What the markers say, for when the loop does not."""
    return [parked.as_open_turn(id) for id in markers.marked(home).parked if (parked := markers.read_parked(home, id))]


def _failed(home: Home) -> "list[Listed]":
    if not home.failures.exists():
        return []
    from ...protocol.views.listing import recent_failures

    return list(islice(recent_failures(home, time.time()), MAX_FAILURES))


def _load(pid: int) -> Load | None:
    import psutil

    with suppress(psutil.Error), (process := psutil.Process(pid)).oneshot():
        times, memory_bytes = process.cpu_times(), process.memory_info().rss
        with suppress(psutil.AccessDenied, AttributeError):
            memory_bytes = process.memory_full_info().pss
        frozen = process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
        return Load(times.user + times.system, memory_bytes, frozen)
    return None


def _turns(home: Home, count: int) -> "list[OpenTurn] | None":
    from ...protocol.messages.loop import Activity, Survey

    answer = _ask(home, "loop", Survey(), ANSWER_S * (1 + count / ANSWER_TURNS))
    return sorted(answer.turns, key=lambda turn: turn.since) if isinstance(answer, Activity) else None


def _routines(home: Home) -> "list[Health] | None":
    if not home.routines.exists():
        return []
    from ...protocol.messages.routines import RoutineSurvey, SurveyRoutines

    answer = _ask(home, "loop", SurveyRoutines())
    return answer.routines if isinstance(answer, RoutineSurvey) else None


def _channels(home: Home, status: control.Status) -> "list[ChannelHealth] | None":
    if not (status.has_channels or home.untold.exists() or home.channel_logs.exists()):
        return []
    from ...protocol.messages.channels import ChannelSurvey, SurveyChannels

    answer = _ask(home, "transport", SurveyChannels())
    return answer.channels if isinstance(answer, ChannelSurvey) else None


def _machines(home: Home) -> "list[MachineInfo] | None":
    from ...protocol.messages.machines import ListMachines, MachineList

    answer = _ask(home, "vm", ListMachines())
    return answer.machines if isinstance(answer, MachineList) else None


def _honcho(home: Home) -> "MirrorHealth | None":
    from ...protocol.messages.memory import MirrorHealth, SurveyMirror

    answer = _ask(home, "memory", SurveyMirror())
    return answer if isinstance(answer, MirrorHealth) else None


def _ask(home: Home, worker: str, request: "Message", timeout_s: float = ANSWER_S) -> "Message | None":
    """Not through the client, which would start the stack and keep it from idling."""
    from ...protocol.wire.blocking import Client
    from ...protocol.wire.frames import Message

    client = Client(home, worker)
    with closing(client.link), suppress(PerdureError):
        return client.call(request, Message, timeout_s)
    return None
