"""The tools that the loop runs itself. Each is a pure function of the session's state, so a repeat does no harm."""

from typing import NamedTuple

from ....protocol.errors import PerdureError
from ....protocol.session.records import Task
from ....protocol.session.state import State
from ....protocol.session.tools import Arguments, FindTools, SetPlan, SetTask
from ..decide import server_tools

MAX_TASKS = 100
MAX_TASK_CHARACTERS = 1000


class Done(NamedTuple):
    text: str
    plan: list[Task] | None = None  # the whole plan, if the call changed it
    loaded: list[str] | None = None  # likewise


def run_locally(arguments: Arguments, state: State) -> Done:
    match arguments:
        case SetPlan(tasks):
            return _new_plan(_set_plan(state.history.plan, tasks))
        case SetTask():
            return _new_plan(_set_task(state.history.plan, arguments))
        case FindTools(query):
            window = state.request.window if state.request else 0
            text, loaded = server_tools.find(query, state.tools, state.history.loaded, window)
            return Done(text, loaded=loaded)
        case _:
            raise PerdureError("invalid_request", f"The loop worker has no tool {arguments.tool_name!r}.")


def _set_plan(plan: list[Task], texts: list[str]) -> list[Task]:
    if len(texts) > MAX_TASKS or any(len(text) > MAX_TASK_CHARACTERS for text in texts):
        message = f"A plan holds up to {MAX_TASKS} tasks of up to {MAX_TASK_CHARACTERS} characters."
        raise PerdureError("invalid_arguments", message)
    known = {task.text: task for task in plan}
    return [known.get(text, Task(text)) for text in texts]


def _set_task(plan: list[Task], change: SetTask) -> list[Task]:
    if not 1 <= change.number <= len(plan):
        raise PerdureError("invalid_arguments", f"There is no task {change.number}: the plan has {len(plan)}.")
    return [Task(task.text, change.status) if n == change.number else task for n, task in enumerate(plan, 1)]


def _new_plan(plan: list[Task]) -> Done:
    lines = [f"{n}. [{task.status}] {task.text}" for n, task in enumerate(plan, 1)]
    return Done("\n".join(lines) or "The plan is empty.", plan)
