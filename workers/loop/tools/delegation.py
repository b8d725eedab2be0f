"""The `delegate` tool. The child session's id and key derive from the call, so a resumed parent finds its child.

The parent is parked while its children work. It is woken when one asks, is answered or ends.
"""

from collections.abc import Iterable
from contextlib import AsyncExitStack, suppress
from hashlib import blake2b
from typing import Protocol

from ....protocol.errors import PerdureError
from ....protocol.messages.loop import check_prompt
from ....protocol.session import records as r
from ....protocol.session.state import OpenCall, State, Turn
from ....protocol.session.tools import AskForRoutine, Delegate, arguments_of, uses
from ....protocol.session.usage import Totals
from ....protocol.settings import Settings
from ....protocol.views.calls import CallPairing
from ..decide import budget, calls, children, models, permissions
from ..model.context import as_it_was
from ..sessions.cache import SessionCache
from ..sessions.session import Session
from ..world import World
from . import results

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

    async def begin(self, parent: Session, turn: Turn, call: OpenCall, settings: Settings) -> None:
        """Unless the child has begun."""
        task = as_it_was(arguments_of(call.call)["task"], parent.state)
        check_prompt(task, [])
        key = parent.call_id(call.reply, call.index)
        id = _child_id(parent, call.reply, call.index)
        await self._sessions.create(id, lambda: (self._first_records(parent, key, settings), []))
        async with self._sessions.use(id) as child:
            if not child.state.turns:
                self._turns.begin(child, _prompt(parent, turn, key, task, settings))
                await child.synced()  # a parent may park only on what cannot be lost

    async def follow(self, parent: Session, turn: Turn, delegated: list[OpenCall]) -> None:
        """Take one step on what the children's logs now say."""
        async with AsyncExitStack() as stack:
            sessions, found = await self._open(parent, delegated, stack)
            step = children.follow(parent.state, found, self._world.now())
            if isinstance(step, r.Park):
                parent.append(step)
            elif (child := sessions[step.child.id]).durable < child.state.seq:
                await child.synced()  # and the next step looks again
            elif step.in_child:
                child.extend(step.records)
                self._turns.attend(child)
                await child.synced()
            else:
                for record in step.records:
                    parent.append(
                        await results.fitted(parent, turn, record) if isinstance(record, r.Result) else record
                    )

    async def wake_on_news(self, parent: Session) -> None:
        park = parent.state.parked
        if park is None or not park.child:
            return
        try:
            async with AsyncExitStack() as stack:
                _, found = await self._open(parent, _delegated(parent), stack)
                has_news = parent.state.parked is park and children.has_news(parent.state, found)
        except PerdureError as error:
            if error.problem.type == "storage":
                raise
            has_news = True  # `begin` meets the same, and tells the model
        if has_news and parent.state.parked is park:
            parent.append(r.Wake())

    async def owner_state(self, session: Session) -> State:
        """A child goes by its parent's rules. Its questions are its parent's too, and the parent keeps the answers."""
        if session.start.parent is None:
            return session.state
        async with self._sessions.use(session.start.parent.session) as parent:
            await parent.settled()
            return parent.state

    async def shared_budget(self, child: Session, settings: Settings) -> budget.Budgets | None:
        """The parent's, with what its children have spent so far. None if it has no limit, or this is no child."""
        has_own = child.state.turn and child.state.turn.user.budget
        if child.start.parent is None or not (has_own or settings.limits.session_tokens or settings.limits.session_usd):
            return None
        async with AsyncExitStack() as stack:
            siblings = [child]
            try:
                parent = await stack.enter_async_context(self._sessions.use(child.start.parent.session))
            except PerdureError:
                return None
            for id in _working_children(parent):
                with suppress(PerdureError):  # it has yet to begin
                    siblings.append(await stack.enter_async_context(self._sessions.use(id)))
            # One that has returned meanwhile is now counted by the parent.
            working = _working_children(parent)
            if child.id not in working:
                return None
            spent = sum((one.state.usage for one in set(siblings) if one.id in working), Totals())
            return budget.of_session(
                parent.state, settings.limits, spent, self._world.day.reserved_by(parent.start.uid)
            )

    async def _open(
        self, parent: Session, delegated: list[OpenCall], stack: AsyncExitStack
    ) -> tuple[dict[str, Session], list[children.Child]]:
        ids = [_child_id(parent, call.reply, call.index) for call in delegated]
        sessions = {id: await stack.enter_async_context(self._sessions.use(id)) for id in ids}
        return sessions, [children.Child(call, id, sessions[id].state) for call, id in zip(delegated, ids, strict=True)]

    async def stop(self, parent: Session, turn: Turn, call: OpenCall) -> r.Result:
        try:
            async with self._sessions.use(_child_id(parent, call.reply, call.index)) as child:
                self._turns.cancel(child)
                await child.until(lambda: not child.state.open_turn)
                await child.synced()
                return await results.fitted(parent, turn, children.result(call, child.id, child.state))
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
            tools=[
                tool for tool in parent.state.tools if tool.name not in (Delegate.tool_name, AskForRoutine.tool_name)
            ],
            key=key,
            chat=parent.start.chat,
            parent=r.Parent(parent.id, parent.start.uid),
        )
        model = models.of_turn(parent.state, settings)[0].table
        return [start, r.Change(model=model, approval=parent.state.approval)]


def children_of(parent: Session, entries: Iterable[r.Entry]) -> list[str]:
    """Every session that it may have made."""
    pairing = CallPairing()
    dispatched = (paired for entry in entries if (paired := pairing.take(entry)) and isinstance(entry, r.Dispatch))
    return [_child_id(parent, one.reply.seq, one.index) for one in dispatched if uses(one.call, Delegate)]


def _working_children(parent: Session) -> list[str]:
    return [_child_id(parent, call.reply, call.index) for call in _delegated(parent)]


def _delegated(parent: Session) -> list[OpenCall]:
    turn = parent.state.open_turn
    return [call for call in (turn.open_calls if turn else ()) if call.dispatch and uses(call.call, Delegate)]


def _child_id(parent: Session, reply: int, index: int) -> str:
    return f"ses_{blake2b(parent.call_id(reply, index).encode(), digest_size=8).hexdigest()}"


def _prompt(parent: Session, turn: Turn, key: str, task: str, settings: Settings) -> r.User:
    """The child works on its parent's terms."""
    return r.User(
        content=task,
        key=key,
        approval=permissions.approval_of(parent.state, turn, settings),
        backend=permissions.backend_of(turn, settings),
        environment=parent.state.environment,
        models=turn.user.models,
        unattended=turn.user.unattended,
        allow_all=turn.user.allow_all,
        deny=turn.user.deny,
        ask=turn.user.ask,
        budget=turn.user.budget,
    )
