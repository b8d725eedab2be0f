"""Deleting a session, with its children and its machine."""

import asyncio
from contextlib import suppress

from ...protocol.errors import PerdureError
from ...protocol.messages.memory import SessionUpdated
from ...protocol.messages.vm import Retire
from .sessions.cache import SessionCache
from .sessions.session import Session, refuse_if_busy
from .tools.delegation import children_of
from .world import World


async def delete(world: World, sessions: SessionCache, id: str, uid: str) -> None:
    """If it still has this `uid`. One that is too damaged to open has none."""
    try:
        async with sessions.use(id) as session:
            if session.start.uid == uid:
                await _delete_children(world, sessions, session)
                await sessions.delete(session, lambda: world.day.keep(session.state))
                if session.start.parent is None:
                    world.vm.hint(Retire(session.owner))
    except PerdureError as error:
        if error.problem.type == "damaged_start" and not uid:
            await sessions.delete_unopened(id)
        elif error.problem.type != "no_such_session":
            raise
    world.memory.hint(SessionUpdated(id, 0))


async def _delete_children(world: World, sessions: SessionCache, parent: Session) -> None:
    """Before their parent, whose log is all that leads to them."""
    refuse_if_busy(parent)
    await parent.synced()
    for id in await asyncio.to_thread(children_of, parent, parent.log.entries()):
        uid = ""
        with suppress(PerdureError):  # it is gone, or too damaged to open
            async with sessions.use(id) as child:
                uid = child.start.uid
        await delete(world, sessions, id, uid)
