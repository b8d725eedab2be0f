"""The format: a gzipped tar of `HEAD`, then the home's files under `home/`, then `TAIL`.

gzip's checksum finds damage. A tar that stops between two members looks whole, so the tail counts them.
"""

from pathlib import PurePosixPath
from typing import Annotated

from msgspec import Meta, Struct

FORMAT = 1
HEAD = "perdure-backup.json"
ROOT = PurePosixPath("home")
TAIL = "perdure-backup-end.json"
WORKSPACES = "workspaces"
PROFILES = "profiles"
MAX_DEPTH, MAX_NAME_BYTES = 100, 3000  # with the home before it, a name still fits the kernel's 4,096


class Head(Struct, frozen=True):
    format: int
    time: Annotated[float, Meta(ge=0, le=1e11)] = 0.0
    # Where it was, since sessions name their workspaces by absolute path.
    home: Annotated[str, Meta(pattern="^[^\0]*$")] = ""


class Tail(Struct, frozen=True):
    members: int
    withdrawn: list[str] = []  # the folders of sessions that were deleted while they were being read


class Summary(Struct):
    sessions: int = 0
    files: int = 0
    warnings: list[str] = []


def within_home(name: PurePosixPath) -> tuple[str, ...]:
    """The parts of a member's name below the home, or the profile, that it belongs to."""
    parts = name.parts[1:]
    while len(parts) >= 2 and parts[0] == PROFILES:
        parts = parts[2:]
    return parts


def is_agents(name: PurePosixPath) -> bool:
    """Whether it lies inside a workspace, where a model may have put anything, links to secrets included."""
    parts = within_home(name)
    return len(parts) > 2 and parts[0] == WORKSPACES
