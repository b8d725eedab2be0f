"""Waiting for an event, but not for ever."""

import asyncio
from contextlib import suppress


async def wait(event: asyncio.Event, timeout_s: float | None) -> bool:
    """Not `wait_for`, which in Python 3.11 swallows a cancellation that comes together with the event."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await event.wait()
    return event.is_set()
