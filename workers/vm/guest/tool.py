"""What a tool is given, and what it gives back."""

from __future__ import annotations

import base64
import os
import sys
from collections.abc import Callable
from typing import Any

from .output import Output

Result = dict[str, Any]  # status and text; perhaps facts, diff, picture, overflow and stamps

RUNNERS: dict[str, Callable[..., Result]] = {}  # by the name of their tool


class Refusal(Exception):
    """The call cannot be done, for a reason that the model can act on."""


class Flag:
    """An event that `poll` can wait for, beside a pipe."""

    def __init__(self) -> None:
        self.is_set = False
        self._fds: tuple[int, ...] = ()  # for __del__, should there be no descriptor left
        self._fds = os.pipe()

    def set(self) -> None:
        if not self.is_set:
            self.is_set = True
            os.write(self._fds[1], b"!")

    def fileno(self) -> int:
        return self._fds[0]

    def __del__(self) -> None:
        for fd in self._fds:
            os.close(fd)


class Context:
    """What a call in progress has besides its arguments."""

    def __init__(self, request: dict[str, Any]) -> None:
        self.id: str = request["call"]
        self.workspace: str = request["workspace"]
        self.limit_s: float = request["limit_s"]
        self.room: int = request.get("room") or sys.maxsize  # characters, for its result
        self.stamps: dict[str, str] = request.get("stamps", {})  # of the files that the model has seen, by real path
        self.secret_marks: list[list[int]] = request.get("secret_marks", [])
        self.shown_digest: str = request.get("digest", "")  # of its file, when a person was shown the change
        self.found_digest = ""  # likewise, once the call has looked
        self.hosts: list[str] = request.get("hosts", [])  # that a person has allowed it
        self.interrupted = Flag()
        self.output = Output()

    def check_workspace(self) -> None:
        if not os.path.isdir(self.workspace) or os.stat(self.workspace).st_nlink == 0:  # a mount outlives its folder
            raise Refusal(f"The workspace {self.workspace} no longer exists. Ask the user where it is.")


def tool(function: Callable[..., Result]) -> Callable[..., Result]:
    """Marks the runner of the tool of the same name. It is called with a Context and the call's arguments."""
    RUNNERS[function.__name__] = function
    return function


def ok(text: str, **more: Any) -> Result:
    return {"status": "ok", "text": text, **more}


def failed(text: str) -> Result:
    return {"status": "error", "text": text}


def packed(data: bytes) -> str:
    return base64.b64encode(data).decode()
