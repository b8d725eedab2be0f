"""`session/list`, read from the files."""

import os
from datetime import UTC, datetime

from ....protocol.paths import Home
from ....protocol.views import listing
from ....protocol.wire.jsonrpc import Json
from .params import Listing, absolute


def list_sessions(home: Home, params: Listing) -> Json:
    """Without delegated sessions, which belong to their parents, and those too damaged to name a workspace."""
    workspace = None if params.cwd is None else os.path.normpath(absolute(params.cwd))
    page = listing.page(home, cursor=params.cursor, workspace=workspace, children=False)
    following = {"nextCursor": page.cursor} if page.cursor else {}
    return {"sessions": [_entry(listed) for listed in page.sessions if listed.workspace], **following}


def _entry(listed: listing.Listed) -> Json:
    updated = datetime.fromtimestamp(listed.updated, UTC).isoformat(timespec="milliseconds")
    title = {"title": listed.title} if listed.title else {}
    return {"sessionId": listed.id, "cwd": listed.workspace, **title, "updatedAt": updated}
