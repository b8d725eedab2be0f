"""The `delegate` tool. The child session's id and key derive from the call, so a resumed parent finds its child.

The parent is parked while its child works. It is woken when the child asks, is answered or ends.
"""

from hashlib import blake2b
from typing import Protocol

from ....protocol.errors import PerdureError
from ....protocol.messages.loop import check_prompt
from ....protocol.session import records as r
from ....protocol.session.state import OpenCall, Turn
from ....protocol.session.tools import Delegate, arguments_of
from ....protocol.settings import Settings
from ..decide import budget, calls, children, models, permissions
from ..sessions.cache import SessionCache
from ..sessions.session import Session
from ..world import World

BRIEF = "\n\nAnother agent has delegated one task to you. Do it, then report what you did and found."


class Turns(Protocol):
    """The scheduler: a child's turn is a turn like any other."""

    def begin(self, session: Session, prompt: r.User) -> None: ...
    def cancel(self, session: Session) -> None: ...
    def attend(self, session: Session) -> None: ...


class Delegation:
    def __init__(self, world: World, sessions: SessionCache, turns: Turns) -> None:
        self._world = world
        self._sessions = sessions
        self._turns = turns

    async def follow(self, parent: Session, turn: Turn, call: OpenCall, settings: Settings) -> None:
        """Begin the child unless it has begun, and take one step on what its log now says."""
        task = arguments_of(call.call)["task"]
        check_prompt(task, [])
        key = parent.call_id(call.reply, call.index)
        await self._sessions.create(_child_id(key), lambda: (self._first_records(parent, key, settings), []))
        async with self._sessions.use(_child_id(key)) as child:
            if not child.state.turns:
                self._turns.begin(child, _prompt(parent, turn, key, task, settings))
            await child.settled()
            step = children.follow(parent.state, call, child.id, child.state, self._world.now())
            if isinstance(step, children.Tell):
                child.extend(step.records)
                self._turns.attend(child)
            else:
                parent.extend(step)

    async def wake_on_news(self, parent: Session) -> None:
        park = parent.state.parked
        if park is None or not park.child:
            return
        try:
            async with self._sessions.use(park.child) as child:
                has_news = children.has_news(parent.state, child.state)
        except PerdureError as error:
            if error.problem.type == "storage":
                raise
            has_news = True  # `follow` meets the same, and tells the model
        if has_news and parent.state.parked is park:
            parent.append(r.Wake())

    async def stop(self, parent: Session, call: OpenCall) -> r.Result:
        try:
            async with self._sessions.use(_child_id(parent.call_id(call.reply, call.index))) as child:
                self._turns.cancel(child)
                await child.until(lambda: not child.state.open_turn)
                await child.synced()
                return children.result(call, child.id, child.state)
        except PerdureError as error:
            if error.problem.type != "no_such_session":
                raise
            return calls.result_of(call, "cancelled", calls.NOT_RUN)

    def _first_records(self, parent: Session, key: str, settings: Settings) -> list[r.AnyRecord]:
        start = r.Start(
            format=r.FORMAT,
            uid=self._world.token(),
            workspace=parent.start.workspace,
            system=parent.start.system + BRIEF,
            tools=[tool for tool in parent.state.tools if tool.name != Delegate.tool_name],
            key=key,
            chat=parent.start.chat,
            parent=r.Parent(parent.id, parent.start.uid),
        )
        model = models.of_turn(parent.state, settings)[0].table
        return [start, r.Change(model=model, approval=parent.state.approval)]


def _child_id(key: str) -> str:
    return f"ses_{blake2b(key.encode(), digest_size=8).hexdigest()}"


def _prompt(parent: Session, turn: Turn, key: str, task: str, settings: Settings) -> r.User:
    """The child works on its parent's terms, with what is left of its parent's budget."""
    return r.User(
        content=task,
        key=key,
        approval=permissions.approval_of(parent.state, turn, settings),
        backend=permissions.backend_of(turn, settings),
        allowance=budget.remainder(parent.state, settings.limits),
        models=turn.user.models,
        unattended=turn.user.unattended,
        allow_all=turn.user.allow_all,
    )
