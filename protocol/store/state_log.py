"""Reading the log of a routine or a channel. It is like a session's, but every segment opens with a checkpoint."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import msgspec

from ..errors import PerdureError
from ..session.records import Checkpoint, Damage, Record
from .codec import Scan, read_head, scan_with
from .disk import Disk
from .reader import Segments


class Numbered(Protocol):
    seq: int  # of the last record that it has taken in


S = TypeVar("S", bound=Numbered)
R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class Kind(Generic[S, R]):
    format: int  # of its records
    version: int  # of its state
    state: type[S]
    decode: Callable[[bytes], R]
    apply: Callable[[S, R], None]

    def fold(self, entries: Iterable[R | Damage], state: S) -> S:
        """Numbers that damaged lines may have used are not used again."""
        for entry in entries:
            if isinstance(entry, Damage):
                state.seq += entry.lines
            else:
                self.apply(state, entry)
        return state

    def checkpoint_of(self, state: S) -> Checkpoint:
        return Checkpoint(format=self.format, state=msgspec.to_builtins(state, str_keys=True), version=self.version)

    def stored_in(self, segment: Scan[R]) -> S | None:
        first = segment.entries[0] if segment.entries else None
        if not isinstance(first, Checkpoint) or first.version != self.version:
            return None
        try:
            return msgspec.convert(first.state, self.state, str_keys=True)
        except msgspec.ValidationError:
            return None


class StateLog(Segments, Generic[S, R]):
    """One that has no segment yet reads as empty. `owner` names it in an error, as in "routine 'nightly'"."""

    def __init__(self, kind: Kind[S, R], owner: str, folder: Path, disk: Disk | None = None) -> None:
        super().__init__(folder, disk)
        self.kind = kind
        self.owner = owner

    def scan(self, segment: int) -> Scan[R]:
        try:
            data = self.disk.read(self.path(segment))
        except FileNotFoundError:
            data = b""  # it has just been pruned
        except OSError as error:
            raise PerdureError("storage", f"Could not read {self.path(segment)}: {error.strerror}.") from error
        if (format := read_head(data.partition(b"\n")[0]).format) > self.kind.format:
            message = f"The log of {self.owner} is in format {format}; this Perdure knows up to {self.kind.format}."
            raise PerdureError("newer_format", message, "Upgrade Perdure. The log was not changed.")
        return scan_with(self.kind.decode, data)

    def newest_first(self) -> Iterator[Scan[R]]:
        return map(self.scan, reversed(self.segments))

    def read(self) -> tuple[S, list[Scan[R]]]:
        """The state, and the segments from the newest usable checkpoint on."""
        scans: list[Scan[R]] = []
        state = None
        for found in self.newest_first():
            scans.insert(0, found)
            if state := self.kind.stored_in(found):
                break
        return self.kind.fold((entry for found in scans for entry in found.entries), state or self.kind.state()), scans
