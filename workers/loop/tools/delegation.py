"""The `delegate` tool. The child session's id and key derive from the call, so a resumed parent finds its child."""

from collections.abc import Callable
from hashlib import blake2b

from ....protocol.errors import PerdureError
from ....protocol.messages.calls import Invocation
from ....protocol.messages.loop import check_prompt
from ....protocol.session import records as r
from ....protocol.session.tools import census
from ..decide import budget, models
from ..sessions.cache import Sessions
from ..sessions.session import Session
from ..world import World
from .runner import NOT_RUN, Calling, answer

BRIEF = "\n\nAnother agent has delegated one task to you. Do it, then report what you did and found."


class Delegation:
    def __init__(
        self,
        world: World,
        sessions: Sessions,
        begin: Callable[[Session, r.User], None],
        cancel: Callable[[Session], None],
    ) -> None:
        self._world, self._sessions, self._begin, self._cancel = world, sessions, begin, cancel

    async def run(self, calling: Calling, call: Invocation) -> None:
        """Returns with the call's result logged, or with a question of the child's put to the parent's clients."""
        check_prompt(call.arguments["task"], [])
        await self._sessions.create(_child_id(call), lambda: self._first_records(calling, call))
        async with self._sessions.use(_child_id(call)) as child:
            if not child.state.turns:
                allowance = budget.remainder(calling.session.state, calling.settings.limits)
                task = call.arguments["task"]
                self._begin(
                    child,
                    r.User(
                        content=task,
                        key=call.id,
                        approval=calling.approval,
                        backend=calling.backend,
                        allowance=allowance,
                        models=calling.turn.user.models,
                    ),
                )
            while turn := child.state.open_turn:
                await child.until(lambda: turn.end or turn.open_question)
                await child.synced()
                if (question := turn.open_question) and not turn.end and not await _pass_on(calling, child, question):
                    return
            await _report(calling, child)

    async def stop(self, calling: Calling, call: Invocation) -> None:
        try:
            async with self._sessions.use(_child_id(call)) as child:
                self._cancel(child)
                await child.until(lambda: not child.state.open_turn)
                await _report(calling, child)
        except PerdureError as error:
            if error.problem.type != "no_such_session":
                raise
            calling.log_result("cancelled", NOT_RUN)

    def _first_records(self, calling: Calling, call: Invocation) -> tuple[list[r.AnyRecord], list[bytes]]:
        parent, state = calling.session.start, calling.session.state
        start = r.Start(
            format=r.FORMAT,
            uid=self._world.token(),
            workspace=parent.workspace,
            system=parent.system + BRIEF,
            tools=[tool for tool in state.tools if tool.name != "delegate"],
            key=call.id,
            chat=parent.chat,
            parent=r.Parent(calling.session.id, parent.uid),
        )
        model = models.of_turn(state, calling.settings)[0].table
        return [start, r.Change(model=model, approval=state.approval)], []


def _child_id(call: Invocation) -> str:
    return f"ses_{blake2b(call.id.encode(), digest_size=8).hexdigest()}"


async def _pass_on(calling: Calling, child: Session, question: r.Question) -> bool:
    """Give the child the parent's answer, or else ask the parent's clients and return False."""
    turn = calling.turn
    verdict = calling.session.state.standing.get(question.about.name)
    if turn.question and turn.answer and turn.question.relayed == question.seq:
        verdict = turn.answer.verdict
    if verdict is None:
        calling.log_question(question.about, question.reason, question.seq)
        return False
    answer(child, question.seq, verdict)
    await child.synced()
    return True


async def _report(calling: Calling, child: Session) -> None:
    await child.synced()
    turn = child.state.turn
    if turn is None or turn.end is None:
        calling.log_result("cancelled", NOT_RUN)
        return
    end = turn.end
    said = end.refusal if end.stop_reason == "refusal" else turn.reply.text if turn.reply else ""
    trouble = "" if end.stop_reason == "end_turn" else f"The helper did not finish: {end.problem or end.stop_reason}"
    status: r.Status = "cancelled" if end.outcome == "cancelled" else "error" if trouble else "ok"
    text = "\n\n".join(filter(None, (said, trouble, census(turn.calls, turn.screen))))
    calling.log_result(status, text, child.state.usage, facts={"session": child.id})
