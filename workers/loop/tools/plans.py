"""The `plan` and `task` tools. The plan is part of the session's state, so they need no machine."""

from typing import Any

from ....protocol.errors import PerdureError
from ....protocol.session.records import Task

MAX_TASKS, MAX_TASK_CHARACTERS = 100, 1000


def revise(plan: list[Task], verb: str, arguments: dict[str, Any]) -> list[Task]:
    if verb == "plan":
        texts = arguments["tasks"]
        if len(texts) > MAX_TASKS or any(len(text) > MAX_TASK_CHARACTERS for text in texts):
            message = f"A plan holds up to {MAX_TASKS} tasks of up to {MAX_TASK_CHARACTERS} characters."
            raise PerdureError("invalid_arguments", message)
        known = {task.text: task for task in plan}
        return [known.get(text, Task(text)) for text in texts]
    number = arguments["number"]
    if not 1 <= number <= len(plan):
        raise PerdureError("invalid_arguments", f"There is no task {number}: the plan has {len(plan)}.")
    return [Task(task.text, arguments["status"]) if n == number else task for n, task in enumerate(plan, 1)]


def describe(plan: list[Task]) -> str:
    return "\n".join(f"{n}. [{task.status}] {task.text}" for n, task in enumerate(plan, 1)) or "The plan is empty."
