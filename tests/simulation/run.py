"""Running one schedule, and listing the schedules of a seed."""

import asyncio
import logging
import traceback
from contextlib import closing
from itertools import count
from random import Random
from unittest.mock import patch

from perdure.workers import open_log

from .audit import audit, unattended
from .audit_channels import backlog
from .clients import Client
from .clock import Process
from .owners import REPORTING_ROUTINES, ROUTINES, Owner
from .people import Operator, Person
from .world import CRASHES, DISK_FAILURES, OUTAGE_S, Schedule, World

PATIENCE_S = 900.0
SEGMENT_BYTES = 1500  # of a routine's or a channel's log, so that it rolls


def run(schedule):
    """Returns the world, whose `breaches` are empty if every promise held."""
    return live(World(schedule), _serve_people)


def live(world, story):
    """Starts the workers, and stops them once `story(world, people)` is over."""
    logging.disable()
    try:
        with closing(world.loop), patch.object(open_log, "SEGMENT_BYTES", SEGMENT_BYTES):
            world.loop.run_until_complete(_live(world, story))
    except Exception as error:
        error.add_note(f"In schedule {world.schedule}")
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
            yield _with_any_fault(random.getrandbits(32), random)


def routine_schedules(first_seed=0):
    """Workloads that have routines, each with one fault at a random point."""
    return (_with_any_fault(seed, Random(seed)) for seed in count(first_seed) if Schedule(seed).has_routines)


def channel_schedules(first_seed=0):
    """Likewise with channels."""
    return (_with_any_fault(seed, Random(seed)) for seed in count(first_seed) if Schedule(seed).has_channels)


def cast(schedule):
    """The names of the sessions that have a client, and of the routines that have an owner."""
    if schedule.has_channels:
        part = Random(f"{schedule.seed} cast").choice(("", "", "", "", "a", "a", "a", *REPORTING_ROUTINES))
        return "a" * (part == "a"), [part] * (part in REPORTING_ROUTINES)
    if not schedule.has_routines:
        return "ab"[: 1 + (schedule.seed % 4 == 3)], []
    random = Random(f"{schedule.seed} cast")
    routines = random.sample(list(ROUTINES), random.choice((0, 1, 1, 1, 1, 2)))
    return "a" * (not routines or "guest" in routines), routines


def report(world):
    replay = f"Replay it with: python -m tests.simulation --replay {world.schedule}"
    return "\n".join([f"Schedule {world.schedule} broke a promise:", *world.breaches[:5], replay])


def _with_any_fault(seed, random):
    points = 500 if Schedule(seed).has_routines or Schedule(seed).has_channels else 200
    return Schedule(seed, random.randrange(1, points), random.choice(CRASHES + DISK_FAILURES))


async def _live(world, story):
    for role in ("loop", "vm", "memory", *["transport"] * world.schedule.has_channels):
        world.start(role)
    people = Process("clients")
    await story(world, people)
    for process in (people, *world.workers.values()):
        process.on_death.clear()
        process.kill()
    await asyncio.sleep(1)


async def _serve_people(world, people):
    sessions, routines = cast(world.schedule)
    clients = [Client(world, people, name) for name in sessions]
    owners = [Owner(world, people, name) for name in routines]
    chatters = _chatters(world, is_alone=not (clients or owners)) if world.transport else []
    try:
        async with asyncio.timeout(PATIENCE_S):
            work = asyncio.gather(*(people.spawn(one.work()) for one in [*clients, *owners, *chatters]))
            if world.transport:
                await _maybe_without_services(world, work)
            await work
            await asyncio.sleep(2 * OUTAGE_S)  # turns whose clients left must end with nobody asking
            world.calm()
            for _ in range(6):  # a turn in an outage may be a minute from its next try, and have others behind it
                await asyncio.sleep(2 * OUTAGE_S)
                if not (left := list(unattended(world))):
                    break
            world.breaches += left
            await asyncio.gather(*(people.spawn(client.replay()) for client in clients))
            if world.transport:  # what people write in answer to the last messages may begin more turns
                await _until_none(world, lambda: [*backlog(world), *unattended(world)])
    except TimeoutError:
        world.breaches.append("P2: a client is still waiting")
    else:
        await asyncio.sleep(1)
        world.medium.lose_power(world.random)  # all that anybody was told must be durable by now
        world.breaches += audit(world, clients, owners, chatters)


def _chatters(world, is_alone):
    """Beside a client or a routine there are fewer, so that a schedule stays short."""
    random = Random(f"{world.schedule.seed} chatters")
    names = ("ada", "bob")[: random.choice((1, 1, 2) if is_alone else (0, 0, 1))]
    return [Operator(world), *(Person(world, name, world.transport.chat_id(random.choice((11, 12)))) for name in names)]


async def _maybe_without_services(world, work):
    """In some worlds the services are down until every turn has ended, so one that waited for them would never end."""
    random = Random(f"{world.schedule.seed} outage")
    if random.random() < 0.15:
        await asyncio.sleep(random.choice((0.0, 0.15, 0.5)))
        for server in world.transport.servers.values():
            server.go_down()
        await work
        await _until_none(world, lambda: [f"{fault}, with the services down" for fault in unattended(world)])
        for server in world.transport.servers.values():
            server.go_down(0)


async def _until_none(world, faults):
    """They must be gone at two looks in a row, since a person takes a while to answer."""
    was_clear = False
    for _ in range(40):
        if not (left := faults()) and was_clear:
            return
        was_clear = not left
        await asyncio.sleep(7)
    world.breaches += left
