import importlib
import os
import pkgutil
import platform
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path
from statistics import median

import psutil

from .figures import SCALE_VARIABLE, scale, timed_ms

FIRST = ["turns", "recovery", "load", "parking", "routines", "channels", "endurance"]


def benchmarks():
    """The modules here that have a `main`, found without importing them, so that a broken one stops no other."""
    folder = Path(__file__).parent
    names = [module.name for module in pkgutil.iter_modules([str(folder)]) if module.name != "__main__"]
    found = [name for name in names if "\ndef main(" in (folder / f"{name}.py").read_text()]
    return [name for name in FIRST if name in found] + [name for name in found if name not in FIRST]


def processor():
    lines = path.read_text().splitlines() if (path := Path("/proc/cpuinfo")).exists() else []
    return next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())


def sync_ms():
    """What an append and a sync cost where the benchmarks keep their files. It is next to nothing on a tmpfs."""
    with tempfile.TemporaryFile(buffering=0) as file:

        def append():
            file.write(b"x" * 500)
            os.fsync(file.fileno())

        return median(timed_ms(append) for _ in range(50))


def describe_machine():
    print(f"{processor()}, {os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB")
    print(f"{platform.system()} {platform.release()}, Python {platform.python_version()}")
    print(f"An append and a sync in {tempfile.gettempdir()} take {sync_ms():.2f} ms. Load: {os.getloadavg()[0]:.1f}")
    if scale() < 1:
        print(f"SCALED DOWN: with {SCALE_VARIABLE}={scale():g}, {', '.join(FIRST)} run below their targets' sizes.")


def ran(name):
    print(f"\n== {name}", flush=True)
    began = time.monotonic()
    try:
        importlib.import_module(f"{__package__}.{name}").main()
    except Exception:
        traceback.print_exc()
        return False
    print(f"({time.monotonic() - began:.0f} s)", flush=True)
    return True


known = benchmarks()
if unknown := [name for name in sys.argv[1:] if name not in known]:
    sys.exit(f"There is no benchmark {unknown[0]!r}. There are: {', '.join(known)}.")
signal.signal(signal.SIGTERM, signal.default_int_handler)  # like Ctrl-C, so that no stack is left running
describe_machine()
if failed := [name for name in sys.argv[1:] or known if not ran(name)]:
    sys.exit(f"\nDid not run to the end: {', '.join(failed)}.")
