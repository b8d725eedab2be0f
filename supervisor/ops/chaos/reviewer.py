"""A client that looks at what each of its turns changed, and undoes most of them.

A snapshot sees every change in a workspace, so this client has a folder of its own. The files in which commands leave
their tokens are ignored there, or an undo would take the evidence back too.
"""

import asyncio
from contextlib import aclosing, closing

from ....protocol.messages import loop as m
from ....protocol.messages.events import Cursor, Logged
from ....protocol.messages.snapshots import Changes, DiffSession, UndoReport, UndoTurn
from ....protocol.paths import new_key
from ....protocol.session import records as r
from ....protocol.store.reader import Log
from ....protocol.wire.peer import Peer
from .clients import STUCK_S, Direct
from .evidence import Evidence, Files, Kind, Review, Trouble
from .folder import TrialFolder
from .script import CHECKS, EFFECTS

UNDONE = 0.8  # the share of turns with changes
EDITED, LEFT = 0.4, 0.4  # the shares of undos that follow an edit by hand, and that the client does not wait for
LOOK_S = 0.1


class Reviewer(Direct):
    def __init__(self, kind: Kind, number: int, folder: TrialFolder, evidence: Evidence, seed: int) -> None:
        super().__init__(kind, number, folder, evidence, seed)
        self.conversation = f"f{number}"
        self._workspace = folder.make_workspace(f"work{number}")
        (self._workspace / ".gitignore").write_text(f"{EFFECTS}\n{CHECKS}\n")

    async def take_turn(self, *, meddle: bool) -> None:
        before = self._files()
        await super().take_turn(meddle=meddle)
        after = self._files()
        async with asyncio.timeout(STUCK_S):
            diff = await self._loop.call(DiffSession(self.session, self.turns), Changes)
        review = Review(self.session, self.turns, before, after, diff)
        self._evidence.reviews.append(review)
        if review.changed and not diff.notices and self._random.random() < UNDONE:
            try:
                async with asyncio.timeout(STUCK_S):
                    await self._undo(review)
            except TimeoutError:
                raise Trouble(f"the undo of turn {review.turn} is stuck") from None

    async def _undo(self, review: Review) -> None:
        if self._random.random() < EDITED:
            path = self._random.choice(review.changed)
            review.edited[path] = f"By hand, after turn {review.turn}.\n"
            (self._workspace / path).parent.mkdir(parents=True, exist_ok=True)
            (self._workspace / path).write_text(review.edited[path])
        request = UndoTurn(self.session, new_key(), self._random.choice((None, review.turn)))
        if self._random.random() < LEFT:
            began = await self._ask_and_leave(request)
            # From the disk, since any request for the session would make a loop attend to it.
            while not await asyncio.to_thread(self._is_undone, began):
                await asyncio.sleep(LOOK_S)
        else:
            review.report = (await self._loop.call(request, UndoReport)).undone
        review.undone = self._files()

    async def _ask_and_leave(self, request: UndoTurn) -> int:
        """On a connection of its own, which is gone once the `undo` record is durable. Returns its `seq`."""
        sender = Peer.at(self._folder.home, "loop")
        with closing(sender.link):
            sender.hint(request)
            async with aclosing(sender.stream(m.Follow(self.session, "ever", cursor=Cursor(self._ended)))) as events:
                async for event in events:
                    if isinstance(event, Logged) and isinstance(event.record, r.Undo):
                        return event.record.seq
        raise Trouble("the session's events ended before its undo began")

    def _is_undone(self, began: int) -> bool:
        _, scans = Log(self._folder.home, self.session).since_checkpoint(began)
        return any(isinstance(entry, r.Undone) and entry.seq > began for scan in scans for entry in scan.entries)

    def _files(self) -> Files:
        paths = (path for path in self._workspace.rglob("*") if path.is_file() and path.name not in (EFFECTS, CHECKS))
        return {str(path.relative_to(self._workspace)): path.read_text() for path in paths}
