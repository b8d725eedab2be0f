"""The `delegate` tool. The child session's id and key derive from the call, so a resumed parent finds its child."""

from collections.abc import Callable
from hashlib import blake2b

from ....protocol.errors import PerdureError
from ....protocol.messages.loop import check_prompt
from ....protocol.session import records as r
from ....protocol.session.state import OpenCall, Turn
from ....protocol.session.tools import Delegate
from ....protocol.settings import Settings
from ..decide import budget, calls, models, permissions
from ..sessions.cache import SessionCache
from ..sessions.session import Session
from ..world import World

BRIEF = "\n\nAnother agent has delegated one task to you. Do it, then report what you did and found."


class Delegation:
    """`begin` and `cancel` are the scheduler's: a child's turn is a turn like any other."""

    def __init__(
        self,
        world: World,
        sessions: SessionCache,
        begin: Callable[[Session, r.User], None],
        cancel: Callable[[Session], None],
    ) -> None:
        self._world = world
        self._sessions = sessions
        self._begin = begin
        self._cancel = cancel

    async def run(
        self, parent: Session, turn: Turn, call: OpenCall, task: str, settings: Settings
    ) -> r.Result | r.Question:
        """The call's result, or a question of the child's that the parent's clients must answer first."""
        check_prompt(task, [])
        key = parent.call_id(call.reply, call.index)
        await self._sessions.create(_child_id(key), lambda: (self._first_records(parent, key, settings), []))
        async with self._sessions.use(_child_id(key)) as child:
            if not child.state.turns:
                self._begin(child, _prompt(parent, turn, key, task, settings))
            while working := child.state.open_turn:
                await child.until(lambda: working.end or working.open_question)
                await child.synced()
                if working.open_question and not working.end:
                    verdict = permissions.relay(parent.state, call, working.open_question, settings, self._world.now())
                    if isinstance(verdict, r.Question):
                        return verdict
                    child.extend(permissions.answer(working, working.open_question.seq, verdict))
                    await child.synced()
            await child.synced()
            return calls.delegated_result(call, child.id, child.state)

    async def stop(self, parent: Session, call: OpenCall) -> r.Result:
        try:
            async with self._sessions.use(_child_id(parent.call_id(call.reply, call.index))) as child:
                self._cancel(child)
                await child.until(lambda: not child.state.open_turn)
                await child.synced()
                return calls.delegated_result(call, child.id, child.state)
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
    )
