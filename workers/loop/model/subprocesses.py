"""Work in a process of its own, for a library that is too large to keep or too risky to run in the loop worker."""

import asyncio
import logging
import sys
from asyncio.subprocess import PIPE
from contextlib import suppress
from pathlib import Path

log = logging.getLogger(__name__)


async def run_script(path: Path, *arguments: object, input: bytes = b"", timeout_s: float) -> bytes:
    """What it printed. Raises OSError, which for the deadline is TimeoutError. Cancelling it kills the script."""
    argv = [sys.executable, "-P", str(path), *map(str, arguments)]
    # Not the worker's stderr, where a script that lost its pipes to a kill of the worker would look like a crash.
    process = await asyncio.create_subprocess_exec(*argv, stdin=PIPE, stdout=PIPE, stderr=PIPE)
    try:
        printed, complaint = await asyncio.wait_for(process.communicate(input), timeout_s)
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()
    if process.returncode:
        log.error("%s exited with %d\n%s", path.name, process.returncode, complaint.decode(errors="replace").rstrip())
        raise ChildProcessError(f"{path.name} exited with {process.returncode}")
    return printed
