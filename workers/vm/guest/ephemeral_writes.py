"""Which of the paths that a call names it has changed, in places that end with the machine."""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from typing import Any

from .calls import Answer

MAX_CALLS = 64

_watched: dict[str, tuple[dict[str, Any], list[object]]] = {}  # by call: the request, and each path's stamp then


def watch(request: dict[str, Any], answer: Answer) -> None:
    _watched.setdefault(request["call"], (request, _stamps(request)))
    for call in list(_watched)[:-MAX_CALLS]:
        _watched.pop(call, None)
    answer(None)


def report(request: dict[str, Any], answer: Answer) -> None:
    watched, before = _watched.get(request["call"], ({"paths": []}, []))
    now = _stamps(watched)
    answer([path for index, path in enumerate(watched["paths"]) if now[index] not in (None, before[index])])


def _stamps(request: dict[str, Any]) -> list[object]:
    return [_stamp(path, request["workspace"], request["kept"]) for path in request["paths"]]


def _stamp(path: str, workspace: str, kept: list[str]) -> object:
    with suppress(OSError, ValueError):
        real = os.path.realpath(os.path.join(workspace, os.path.expanduser(os.path.expandvars(path))))
        if (real + "/").startswith(tuple(folder.rstrip("/") + "/" for folder in (*kept, "/proc", "/sys"))):
            return None
        found = os.stat(real)
        if (stat.S_ISREG(found.st_mode) or stat.S_ISDIR(found.st_mode)) and os.access(real, os.W_OK):
            return found.st_ino, found.st_size, found.st_mtime_ns
    return None
