"""A session's workspace: what it changed there, taking that back, and where it is."""

import os
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct

from .....protocol.errors import PerdureError
from .....protocol.messages.loop import Configure, Describe, SessionInfo
from .....protocol.messages.snapshots import ChangedFile, Changes, DiffSession, UndoReport, UndoTurn
from .....protocol.paths import new_key
from ..bodies import read_label
from ..server import SERVER, derived_key
from .endpoints import Endpoints
from .sessions import KEY, Body, Number

Uncovered = Annotated[list[str], Meta(description="What snapshots leave out, each with the reason.")]

endpoints = Endpoints()


class Scope(Struct):
    turn: Annotated[Number | None, Meta(description="Only this turn, even if it was undone.")] = None


class WorkspaceDiff(Struct):
    patch: Annotated[str, Meta(description="A unified diff.")]
    files: list[ChangedFile]
    uncovered: Uncovered
    notices: Annotated[list[str], Meta(description="Why this is not the whole.")]


class Undoing(Body):
    turn: Annotated[Number | None, Meta(description="By default, the last with changes that still stand.")] = None
    redo: Annotated[bool, Meta(description="Bring back what an undo took away, by default the last.")] = False


class UndoneTurn(Struct):
    turn: int
    restored: list[str]
    removed: list[str]
    kept: Annotated[list[str], Meta(description="The files with changes that stay, each with the reason.")]
    uncovered: Uncovered


class Location(Body):
    workspace: str


@endpoints.on("GET", "/sessions/{session}/diff")
async def read_diff(request: web.Request, session: str, query: Scope) -> WorkspaceDiff:
    """Read what a session changed in its workspace, in all turns that were not undone."""
    changes = await request.app[SERVER].ask(DiffSession(session, query.turn), Changes)
    return WorkspaceDiff(changes.patch, changes.files, changes.uncovered, changes.notices)


@endpoints.on("POST", "/sessions/{session}/undo", header=KEY)
async def undo(request: web.Request, session: str, body: Undoing) -> UndoneTurn:
    """Take back what a turn did to the workspace. The conversation stays, and the model is told.

    A file that has been changed since stays as it is. A repeat with the same key undoes nothing more. The errors are
    `session_busy`, `nothing_to_undo` and `no_snapshot`.
    """
    key = derived_key(read_label(request, KEY) or new_key(), "redo" if body.redo else "undo", str(body.turn))
    undone = (await request.app[SERVER].ask(UndoTurn(session, key, body.turn, body.redo), UndoReport)).undone
    return UndoneTurn(undone.undoes, undone.restored, undone.removed, undone.kept, undone.uncovered)


@endpoints.on("POST", "/sessions/{session}/move", header=KEY)
async def move(request: web.Request, session: str, body: Location) -> Location:
    """Point an idle session at the folder that its workspace has moved to. No file is moved.

    That must be `http.workspace`, or the session's own folder in the home's `workspaces/`. Any other is `forbidden`.
    """
    server = request.app[SERVER]
    allowed = server.workspaces_for(await server.ask(Describe(session), SessionInfo))
    if (folder := os.path.normpath(body.workspace)) not in map(os.path.normpath, allowed):
        message = f"Over HTTP, session {session!r} can be moved to {' or '.join(allowed) or 'no folder'}."
        raise PerdureError("forbidden", message, f"For any other, run `perdure sessions move {session} FOLDER`.")
    key = derived_key(read_label(request, KEY) or new_key(), "move", folder)
    return Location((await server.ask(Configure(session, key, workspace=folder), SessionInfo)).workspace)
