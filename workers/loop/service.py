"""The loop worker, put together from the real disk, clock, models and peers."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ...protocol.paths import new_key
from ...protocol.settings import config
from ...protocol.settings.redact import worth_masking
from ...protocol.store.disk import LocalDisk
from ..runtime import Worker
from ..server import Handlers
from .decide.budget import Day
from .handlers import Conversing, Managing
from .model import images
from .model.providers import Providers
from .scheduler import Turns
from .sessions import baseline
from .world import World


def start(world: World) -> tuple[Turns, Handlers]:
    """Every start is a recovery."""
    turns = Turns(world)
    turns.recover()
    return turns, {**Conversing(world, turns).handlers(), **Managing(world, turns).handlers()}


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
        day=Day(worker.home, disk, time.time),
        fit_image=images.fit,
    )

    def learn_secrets() -> None:
        world.secrets.update(worth_masking(config.secrets(worker.settings, worker.home)))

    learn_secrets()
    worker.on_settings.append(learn_secrets)
    turns, handlers = start(world)
    yield handlers
    await turns.pause(worker.drain_s)
