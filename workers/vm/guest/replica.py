"""A VM's copy of the workspace, and what both ends had when they last agreed on each path.

That record is kept here, not in the vm worker, so it survives a kill and is saved with every snapshot.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from .calls import Answer
from .tree import ABSENT, UNSENT, Clash, Piece, Tree, changed

PAGE = 5_000


class Replica:
    def __init__(self) -> None:
        self._tree: Tree
        self._hosts: dict[str, str] = {}
        self._mine: dict[str, str] = {}
        self._outgoing: Iterator[list[Piece]] = iter(())
        # One thread, so that what a dead vm worker asked is done before its successor is answered.
        self._thread = ThreadPoolExecutor(1)
        steps = self.recall, self.take, self.give, self.agree
        self.ops = {step.__name__: partial(self._queue, step) for step in steps}

    def recall(self, request: dict[str, Any]) -> dict[str, str]:
        """A page of the host's stamps. Every vm worker asks this first."""
        self._tree = Tree(request["workspace"], "guest")
        return dict(itertools.islice(self._hosts.items(), request["offset"], request["offset"] + PAGE))

    def take(self, request: dict[str, Any]) -> dict[str, str]:
        """The paths that were not taken, each with the reason. A clash has none: the next `give` settles it."""
        failed = {}
        for piece in request["pieces"]:
            path = piece["path"]
            mine: str | None = self._mine.get(path, ABSENT)
            try:
                if piece["kind"] != "skipped" and path not in failed:
                    mine = self._tree.land(piece, (mine or ABSENT).lstrip(UNSENT), keep_both=False)
            except Clash:
                failed[path] = ""
            except OSError as error:
                failed[path] = error.strerror or str(error)
            if mine is not None and path not in failed:
                self._note(path, piece["stamp"], mine)
        return failed

    def give(self, request: dict[str, Any]) -> list[Piece]:
        """The next batch of what has changed here; an empty one at the end."""
        if request["first"]:
            self._outgoing = self._tree.batches(changed(self._tree.scan(), self._mine))
        return next(self._outgoing, [])

    def agree(self, request: dict[str, Any]) -> None:
        for path, (hosts, mine) in request["stamps"].items():
            self._note(path, hosts, mine)

    def _note(self, path: str, hosts: str, mine: str) -> None:
        for stamps, stamp in (self._hosts, hosts), (self._mine, mine):
            stamps[path] = stamp
            if stamp == ABSENT:
                del stamps[path]

    def _queue(self, step: Callable[[dict[str, Any]], Any], request: dict[str, Any], answer: Answer) -> None:
        def work() -> None:
            try:
                answer(step(request))
            except OSError as error:
                answer(error.strerror or str(error))

        self._thread.submit(work)
