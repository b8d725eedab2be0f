"""When the loop collects its garbage: seldom while it is busy, and thoroughly once it has come to rest."""

import asyncio
import gc
import time

from ...protocol import system

YOUNG_OBJECTS = 20_000  # with Python's 700, collections took a third of the time in which a thousand turns resumed
LOOK_S = 2.0
QUIET_CPU_S = 0.02  # between two looks
WORTHWHILE_CPU_S = 1.0  # of work since the last time


async def keep_small() -> None:
    gc.set_threshold(YOUNG_OBJECTS)
    tidied_s = looked_s = time.process_time()
    while True:
        await asyncio.sleep(LOOK_S)
        used_s = time.process_time()
        if used_s - looked_s < QUIET_CPU_S and used_s - tidied_s > WORTHWHILE_CPU_S:
            gc.collect()
            system.tighten_heap()
            tidied_s = used_s
        looked_s = used_s
