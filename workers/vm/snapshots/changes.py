"""What changed between snapshots: file by file, and as a patch."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from ....protocol.errors import PerdureError
from ....protocol.session.records import Span
from ....protocol.store.git import GitFailed
from .store import GIT, KEPT_S, Manifest, Store, folders_of

MAX_ALIKE = 5  # uncovered files of one kind that are each named

_NEW = ", and new"
_ID = re.compile(r"([0-9a-f]{16})/([0-9a-f]{40})")


class Version(NamedTuple):
    mode: int  # as git has it: a file, an executable or a link
    blob: str


class Step(NamedTuple):
    """None where there is no file."""

    old: Version | None
    new: Version | None


class History:
    """Of some spans together. A file has several steps only if something else changed it between two of them."""

    def __init__(self, stores: Path, spans: list[Span]) -> None:
        self.steps: dict[str, list[Step]] = {}
        self.modes: dict[str, int] = {}  # of each file and folder before its first step, where they were unusual
        self.began_ns = spans[0].began_ns if spans else 0
        self.has_lost_some = False  # of what was left out
        self._left_out: dict[str, str] = {}
        self._touched: dict[str, str] = {}  # those of them that are known to have changed
        found = [_ID.fullmatch(id) for span in spans for id in (span.before, span.after)]
        keys = [match[1] for match in found if match]
        self._store = Store(stores / (keys[-1] if keys else "none"))
        # A session whose folder has moved has snapshots in several stores.
        others = (f'"{stores / key / "objects"}"' for key in set(keys))
        self._variables = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": os.pathsep.join(others)}
        try:
            for before, after in zip(found[::2], found[1::2], strict=True):
                if not (before and after):
                    raise GitFailed("that is no snapshot's id")
                self._add(Store(stores / before[1]), before[2], Store(stores / after[1]), after[2])
        except GitFailed as error:
            hint = f"Snapshots are kept for {KEPT_S // 86400} days at most, and backups leave them out."
            raise PerdureError("no_snapshot", f"The snapshots of that turn cannot be read: {error}.", hint) from error
        self.steps = {path: kept for path, steps in sorted(self.steps.items()) if (kept := _effective(steps))}

    @property
    def uncovered(self) -> list[str]:
        """What may have been lost comes first, and each by its name."""
        new = {path: why for path, why in self._touched.items() if why.endswith(_NEW)}
        untouched = {path: why for path, why in self._left_out.items() if path not in self._touched}
        changed = [f"{path} ({why})" for path, why in sorted(self._touched.items()) if path not in new]
        return [*changed, *_by_kind(new), *_by_kind(untouched)]

    @cached_property
    def old_blobs(self) -> set[str]:
        return {step.old.blob for steps in self.steps.values() for step in steps if step.old}

    def content(self, version: Version) -> bytes:
        return self._git("cat-file", "blob", version.blob)

    def patches(self) -> Iterator[bytes]:
        """One with each file's first step, then one with the second of those that have several, and so on."""
        for layer in zip_longest(*self.steps.values()):
            steps = {path: step for path, step in zip(self.steps, layer, strict=True) if step}
            old = self._tree((path, step.old) for path, step in steps.items())
            new = self._tree((path, step.new) for path, step in steps.items())
            yield self._git("diff-tree", "-p", "-M", old, new)

    def _add(self, old_store: Store, old_commit: str, new_store: Store, new_commit: str) -> None:
        before = old_store.manifest(old_commit)
        after = new_store.manifest(new_commit)
        fields = os.fsdecode(self._git("diff-tree", "-r", "-z", "--no-renames", old_commit, new_commit)).split("\0")
        new = [path for about, path in zip(fields[::2], fields[1::2], strict=False) if about.endswith("A")]
        self._compare_left_out(before, after, new)
        self.modes = {path: mode for path, mode in before.modes.items() if path.endswith("/")} | self.modes
        for about, path in zip(fields[::2], fields[1::2], strict=False):
            old_mode, new_mode, old_blob, new_blob, _ = about.removeprefix(":").split()
            step = Step(_version(old_mode, old_blob), _version(new_mode, new_blob))
            if unknown := (step.old is None and before.lacks(path)) or (step.new is None and after.lacks(path)):
                self._touched[path] = f"{unknown.reason} at the time"
                continue
            steps = self.steps.setdefault(path, [])
            if not steps and path in before.modes:
                self.modes[path] = before.modes[path]
            if steps and steps[-1].new == step.old:
                step = Step(steps.pop().old, step.new)
            steps.append(step)

    def _compare_left_out(self, before: Manifest, after: Manifest, new: list[str]) -> None:
        """`new` are the files that only the second snapshot covers."""
        still_there = {*new, *(folder for path in (*new, *after.left_out) for folder in folders_of(path))}
        for path, why in (before.left_out | after.left_out).items():
            if path != GIT:
                self._left_out[path] = why.reason
            if not after.lacks(path) and path not in still_there:
                self._touched[path] = f"{why.reason}, and gone"
                self.has_lost_some = True
            elif path in before.left_out and why.differs_from(before.left_out[path]):
                self._touched[path] = f"{why.reason}, and changed"
            elif not before.lacks(path):
                self._touched.setdefault(path, why.reason + _NEW)

    def _tree(self, files: Iterable[tuple[str, Version | None]]) -> str:
        entries = "".join(f"{version.mode:o} {version.blob}\t{path}\0" for path, version in files if version)
        with tempfile.TemporaryDirectory() as folder:
            index = f"{folder}/index"
            self._git("update-index", "-z", "--index-info", input=os.fsencode(entries), GIT_INDEX_FILE=index)
            return self._git("write-tree", GIT_INDEX_FILE=index).decode().strip()

    def _git(self, *arguments: str, input: bytes = b"", **variables: str) -> bytes:
        return self._store.git(*arguments, input=input, **self._variables, **variables)


def _by_kind(reasons: dict[str, str]) -> Iterator[str]:
    """A build leaves an ignored file beside each source, and their names would bury the few that matter."""
    kinds: dict[tuple[str, str], list[str]] = {}
    for path, why in sorted(reasons.items()):
        kinds.setdefault((Path(path).suffix or Path(path).name, why), []).append(path)
    for (_, why), paths in kinds.items():
        if len(paths) > MAX_ALIKE:
            yield f"{paths[0]} and {len(paths) - 1:,} more like it ({why})"
        else:
            yield from (f"{path} ({why})" for path in paths)


def _version(mode: str, blob: str) -> Version | None:
    return Version(int(mode, 8), blob) if int(mode) else None


def _effective(steps: list[Step]) -> list[Step]:
    return [step for step in steps if step.old != step.new]
