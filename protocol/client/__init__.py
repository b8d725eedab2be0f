"""The Python client. docs/python.md shows how it is used.

Each name is imported when it is first asked for, since `perdure acp` needs only `stack` and must start fast.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..errors import PerdureError
    from ..messages.events import Cursor
    from ..session.records import Question, Rules
    from ..settings import Server
    from ..views.routines import RoutineInfo
    from ..views.runs import Run
    from ..wire.blocking import Client
    from .api import AsyncPerdure
    from .events import Event, Submitted, TurnFailed, TurnResult
    from .session import AsyncSession
    from .sync import Perdure, Session

__all__ = [
    "AsyncPerdure",
    "AsyncSession",
    "Client",
    "Cursor",
    "Event",
    "Perdure",
    "PerdureError",
    "Question",
    "RoutineInfo",
    "Rules",
    "Run",
    "Server",
    "Session",
    "Submitted",
    "TurnFailed",
    "TurnResult",
]

_MODULES = {
    "..errors": ["PerdureError"],
    "..messages.events": ["Cursor"],
    "..session.records": ["Question", "Rules"],
    "..settings": ["Server"],
    "..views.routines": ["RoutineInfo"],
    "..views.runs": ["Run"],
    "..wire.blocking": ["Client", "TEND_S"],
    ".api": ["AsyncPerdure"],
    ".events": ["Event", "Submitted", "TurnFailed", "TurnResult"],
    ".session": ["AsyncSession"],
    ".sync": ["Perdure", "Session"],
}

if not TYPE_CHECKING:  # which would take any name for a valid one

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(module, __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
