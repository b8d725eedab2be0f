"""Work in a process of its own, for a library that is too large to keep or too risky to run in the loop worker."""

import asyncio
import sys
from asyncio.subprocess import PIPE
from contextlib import suppress
from pathlib import Path


async def run_script(path: Path, *arguments: object, input: bytes = b"", timeout_s: float) -> bytes:
    """What it printed. Raises OSError, which for the deadline is TimeoutError. Cancelling it kills the script."""
    argv = [sys.executable, "-P", str(path), *map(str, arguments)]
    process = await asyncio.create_subprocess_exec(*argv, stdin=PIPE, stdout=PIPE)
    try:
        printed, _ = await asyncio.wait_for(process.communicate(input), timeout_s)
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()
    if process.returncode:
        raise ChildProcessError(f"{path.name} exited with {process.returncode}")
    return printed
