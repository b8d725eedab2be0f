"""What the loop does about damage that it finds on opening a log, beyond reading past it."""

import logging
import re
from contextlib import suppress

import msgspec

from ...protocol import records as r
from ...protocol.errors import PerdureError
from ...protocol.log import Log
from .world import World

MAX_REPORTED = 10
_WORKSPACE = re.compile(rb'"workspace":("(?:[^"\\\n]|\\.)*")')

logger = logging.getLogger(__name__)


def report_damage(session: str, entries: list[r.Entry]) -> None:
    for damage in [entry for entry in entries if isinstance(entry, r.Damage)][:MAX_REPORTED]:
        logger.warning("damage at offset %d: %s", damage.offset, damage.reason, extra={"session": session})


def new_start(world: World, log: Log) -> r.Start:
    """In place of a damaged `start` record: a fresh baseline, if the workspace can still be made out."""
    with suppress(PerdureError, ValueError, OSError):
        if found := _WORKSPACE.search(world.disk.read(log.path(0)).partition(b"\n")[0]):
            workspace = msgspec.json.decode(found[1], type=str)
            baseline = world.baseline(world.home, world.settings(), workspace, None, "")
            return r.Start(
                format=r.FORMAT, uid=world.token(), workspace=workspace, system=baseline.system, tools=baseline.tools
            )
    message = f"The first record of {log.path(0)} is damaged, and the session's workspace cannot be made out."
    hint = "`perdure sessions export` and `perdure import` carry its messages into a new session."
    raise PerdureError("damaged_start", message, hint)
