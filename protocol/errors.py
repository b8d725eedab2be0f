"""The one error that crosses a process boundary or reaches a user."""

import copyreg
from typing import Any

from msgspec import Struct


class Problem(Struct, frozen=True):
    """`type` is for programs; `message` says what happened to what; `hint` says what to do next."""

    type: str
    message: str
    hint: str = ""

    def __str__(self) -> str:
        return f"{self.message}\n{self.hint}" if self.hint else self.message


class PerdureError(Exception):
    """An operating error: expected, reported and survived. Any other exception is a bug and ends its worker."""

    def __init__(self, type: str, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.problem = Problem(type, message, hint)

    def __reduce__(self) -> tuple[Any, ...]:
        """For a pool of processes. The default would call `__init__` with the message alone."""
        return copyreg.__newobj__, (type(self), *self.args), vars(self)  # type: ignore[attr-defined]

    @classmethod
    def of(cls, problem: Problem) -> "PerdureError":
        return cls(problem.type, problem.message, problem.hint)


def storage_error(what: str, error: OSError) -> PerdureError:
    return PerdureError(
        "storage",
        f"Could not {what}: {error.strerror or error}.",
        "Free some space or repair the disk, then send the next message. Nothing acknowledged is lost.",
    )


def unwritable_home(path: object, error: OSError) -> PerdureError:
    message = f"Could not create {path}: {error.strerror or error}."
    return PerdureError("storage", message, "Set PERDURE_HOME to a folder that you can write.")


def no_such_session(session: str) -> PerdureError:
    return PerdureError("no_such_session", f"There is no session {session!r}.", "See `perdure sessions list`.")
