"""The loop worker, put together from the real disk, clock, models and peers."""

import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ...protocol import system
from ...protocol.logins import store as logins
from ...protocol.paths import new_key
from ...protocol.settings import config
from ...protocol.settings.redact import worth_masking
from ...protocol.store.disk import LocalDisk
from ...protocol.store.routine_file import host_zone
from ..runtime import Worker
from ..server import Handlers
from . import heap
from .handlers import LoopHandlers
from .marks import Marks
from .model import answers, images
from .model.daily_spending import DailySpending
from .model.providers import Providers
from .outbox import Outbox
from .scheduler import Scheduler
from .sessions import baseline, surroundings
from .world import World


def start(world: World) -> tuple[Scheduler, Handlers]:
    """Every start is a recovery."""
    scheduler = Scheduler(world)
    scheduler.recover()
    outbox = Outbox(world, scheduler.sessions, scheduler.routines)
    return scheduler, {**LoopHandlers(world, scheduler).table(), **scheduler.routines.table(), **outbox.table()}


@asynccontextmanager
async def serve(worker: Worker) -> AsyncIterator[Handlers]:
    disk = LocalDisk()
    world = World(
        home=worker.home,
        disk=disk,
        models=Providers(),
        vm=worker.peer("vm"),
        memory=worker.peer("memory"),
        settings=lambda: worker.settings,
        now=time.time,
        token=new_key,
        baseline=baseline.make,
        spawn=worker.spawn,
        day=DailySpending(worker.home, disk, time.time),
        marks=Marks(worker.home, disk),
        fit_image=images.fit,
        answer_faults=answers.faults,
        boot=system.boot_id(),
        file_limit=system.file_limit,
        surroundings=surroundings.look,
        environ=os.environ,
        check_workspace=baseline.check_workspace,
        zone=host_zone,
        read_tokens=lambda: logins.all_secrets(worker.home),
    )

    def learn_secrets() -> None:
        world.secrets.update(worth_masking(config.secrets(worker.settings, worker.home)))

    learn_secrets()
    worker.on_settings.append(learn_secrets)
    worker.spawn(heap.keep_small())
    scheduler, handlers = start(world)
    worker.on_settings.append(scheduler.settings_changed)
    yield handlers
    await scheduler.pause(worker.drain_s)
