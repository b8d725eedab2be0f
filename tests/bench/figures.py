"""What the benchmarks share: their scale, the measures of a set of processes, and the line that judges a figure."""

import math
import os
import sys
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

SCALE_VARIABLE = "BENCH_SCALE"


def scale():
    text = os.environ.get(SCALE_VARIABLE) or "1"
    with suppress(ValueError):
        if 0 < float(text) <= 1:
            return float(text)
    sys.exit(f"{SCALE_VARIABLE} is {text!r}. Set it to a share of the full size, such as 0.1, or unset it.")


def scaled(size, least=1):
    return max(least, math.ceil(size * scale()))


def timed_ms(action, *arguments):
    began = time.perf_counter()
    action(*arguments)
    return 1000 * (time.perf_counter() - began)


def show(what, figure, remark=""):
    print(f"{what:<58}{figure:>12}   {remark}".rstrip(), flush=True)


def judge(what, figure, most, unit="", digits=2):
    """Print a figure beside the most that it may be."""
    verdict = "met" if figure <= most else "MISSED"
    show(what, f"{figure:,.{digits}f}{unit}", f"target: at most {most:.3g}{unit}: {verdict}")


def judge_rate(what, per_s, least):
    show(what, f"{per_s:,.0f}/s", f"target: at least {least:,}/s: {'met' if per_s >= least else 'MISSED'}")


def judge_all(what, count, wanted):
    show(what, f"{count:,}", f"target: all {wanted:,}: {'met' if count == wanted else 'MISSED'}")


class Memory(NamedTuple):
    """In MB. PSS splits a shared page among its users; RSS counts it in each, so its sum overstates a forked family."""

    pss: float
    rss: float


def memory(processes):
    sizes = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            sizes.append(process.memory_full_info())
    pss = sum(size.pss if psutil.LINUX else size.rss for size in sizes)  # only Linux reports it
    return Memory(pss / 1e6, sum(size.rss for size in sizes) / 1e6)


def cpu_s(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)
