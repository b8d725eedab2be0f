"""Running one schedule, and listing the schedules of a seed."""

import asyncio
import logging
import traceback
from contextlib import closing
from itertools import count
from random import Random

from .audit import audit, unattended
from .clients import Client
from .clock import Process
from .world import CRASHES, DISK_FAILURES, OUTAGE_S, Schedule, World

PATIENCE_S = 900.0


def run(schedule):
    """Returns the world, whose `breaches` are empty if every promise held."""
    world = World(schedule)
    logging.disable()
    try:
        with closing(world.loop):
            world.loop.run_until_complete(_live(world))
    except Exception as error:
        error.add_note(f"In schedule {schedule}")
        raise
    finally:
        logging.disable(logging.NOTSET)
    world.breaches += [f"a worker crashed:\n{''.join(traceback.format_exception(e))}" for e in world.loop.errors]
    return world


def schedules(seed):
    """A crash at each point of the seed's workload, of each kind in turn, and a failure at each write and sync."""
    yield Schedule(seed)
    for point, kind in enumerate(run(Schedule(seed)).points, 1):
        yield Schedule(seed, point, CRASHES[(seed + point) % len(CRASHES)])
        if kind != "send":
            yield Schedule(seed, point, DISK_FAILURES[(seed + point) % len(DISK_FAILURES)])


def all_schedules(first_seed=0, step=1):
    """Each seed's sweep, mixed with as many other workloads that get one fault at a random point."""
    for seed in count(first_seed, step):
        random = Random(seed)
        for schedule in schedules(seed):
            yield schedule
            yield Schedule(random.getrandbits(32), random.randrange(1, 200), random.choice(CRASHES + DISK_FAILURES))


def report(world):
    replay = f"Replay it with: python -m tests.simulation --replay {world.schedule}"
    return "\n".join([f"Schedule {world.schedule} broke a promise:", *world.breaches[:5], replay])


async def _live(world):
    for role in ("loop", "vm", "memory"):
        world.start(role)
    people = Process("clients")
    clients = [Client(world, people, name) for name in "ab"[: 1 + (world.schedule.seed % 4 == 3)]]
    try:
        async with asyncio.timeout(PATIENCE_S):
            await asyncio.gather(*(people.spawn(client.work()) for client in clients))
            await asyncio.sleep(2 * OUTAGE_S)  # turns whose clients left must end with nobody asking
            world.calm()
            for _ in range(6):  # a turn in an outage may be a minute from its next try, and have others behind it
                await asyncio.sleep(2 * OUTAGE_S)
                if not (left := list(unattended(world))):
                    break
            world.breaches += left
            await asyncio.gather(*(people.spawn(client.replay()) for client in clients))
    except TimeoutError:
        world.breaches.append("P2: a client is still waiting")
    else:
        await asyncio.sleep(1)
        world.medium.lose_power(world.random)  # all that anybody was told must be durable by now
        world.breaches += audit(world, clients)
    for process in (people, *world.workers.values()):
        process.on_death.clear()
        process.kill()
    await asyncio.sleep(1)
