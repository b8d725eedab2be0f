import argparse
import os
import sys
import time
from collections import Counter
from itertools import islice
from multiprocessing import Pool

from perdure.protocol.store.channel_log import ChannelLog, logged_channels
from perdure.protocol.store.reader import Log, session_ids
from perdure.protocol.store.routine_log import RoutineLog, logged_names

from .disk import Disk
from .run import all_schedules, channel_schedules, report, routine_schedules, run
from .world import Schedule


def outcome(schedule):
    world = run(schedule)
    return schedule, world.breaches and report(world)


def replay(name):
    seed, point, fault = name.split(":")
    world = run(Schedule(int(seed), int(point), fault))
    disk = Disk(world.medium)
    for id in session_ids(world.home, disk):
        print(f"-- {id}", *(repr(entry)[:200] for entry in Log(world.home, id, disk).entries()), sep="\n")
    for name in logged_names(world.home, disk):
        segments = reversed(list(RoutineLog(world.home, name, disk).newest_first()))
        print(f"-- routine {name}", *(repr(entry)[:200] for found in segments for entry in found.entries), sep="\n")
    for name in logged_channels(world.home, disk):
        segments = reversed(list(ChannelLog(world.home, name, disk).newest_first()))
        print(f"-- channel {name}", *(repr(entry)[:300] for found in segments for entry in found.entries), sep="\n")
        server = world.transport.servers[name]
        print("-- written to it", *(f"{time:.3f} {incoming}" for incoming, time in server.written), sep="\n")
        print("-- its service was given", *(f"{one.id} {one.sending}"[:300] for one in server.arrivals), sep="\n")
    sys.exit(report(world) if world.breaches else 0)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation")
    parser.add_argument("--schedules", type=int, default=2000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--routines", action="store_true", help="only workloads that have routines")
    parser.add_argument("--channels", action="store_true", help="only workloads that have channels")
    parser.add_argument("--replay", metavar="SEED:POINT:FAULT", help="run one schedule and print its logs")
    options = parser.parse_args()
    if options.replay:
        replay(options.replay)
    faults, seeds, began = Counter(), set(), time.monotonic()
    with Pool(options.jobs) as pool:
        schedules = routine_schedules if options.routines else channel_schedules if options.channels else all_schedules
        wanted = islice(schedules(options.first_seed), options.schedules)
        for done, (schedule, failure) in enumerate(pool.imap(outcome, wanted, 50), 1):
            if failure:
                sys.exit(failure)
            faults[schedule.fault] += 1
            seeds.add(schedule.seed)
            if done % 5000 == 0:
                print(f"{done} schedules", file=sys.stderr)
    print(f"{faults.total()} schedules of {len(seeds)} seeds in {time.monotonic() - began:.0f} s, and no breach.")
    print(", ".join(f"{fault} {count}" for fault, count in faults.most_common()))


if __name__ == "__main__":
    main()
