"""The shapes in which ACP's two versions differ. What is said, and when, is decided in `updates`."""

from ....protocol.messages.loop import SessionInfo
from ....protocol.messages.relay import Dialect
from ....protocol.session.records import Diff, Status, Task
from ....protocol.settings import Settings
from ....protocol.text import fenced
from ....protocol.views import diffs
from ....protocol.wire.jsonrpc import Json, update
from . import calls, content, options


class V1:
    """Also Buzz's dialect."""

    option_id = "id"
    new_call = "tool_call"

    def opened(self, info: SessionInfo, settings: Settings) -> Json:
        return {**self.config(info, settings), "modes": options.modes(info)}

    def config(self, info: SessionInfo, settings: Settings) -> Json:
        return {"configOptions": options.options(info, settings, self.option_id)}

    def user(self, session: str, id: str, blocks: list[Json]) -> bytes:
        return b"".join(update(session, "user_message_chunk", messageId=id, content=block) for block in blocks)

    def state(self, session: str, state: str, **fields: str) -> bytes:
        return b""

    def replay_complete(self, session: str) -> bytes:
        return b""

    def plan(self, session: str, tasks: list[Task]) -> bytes:
        return update(session, "plan", entries=_entries(tasks))

    def status(self, status: Status) -> str:
        return "completed" if status == "ok" else "failed"

    def diff(self, diff: Diff, workspace: str) -> Json:
        """This shape cannot say where its texts begin, so a part of a large file is shown as a patch."""
        if diff.line > 1:
            return {"type": "content", "content": content.text(fenced("\n".join(diffs.shown_patch(diff)), "diff"))}
        return {"type": "diff", "path": calls.located(diff.path, workspace), "oldText": diff.old, "newText": diff.new}

    def permission(self, call: Json, description: str, change: Diff | None, workspace: str) -> Json:
        words = {"type": "content", "content": content.text(description)}
        return {"toolCall": {**call, "content": [words, self.diff(change, workspace)] if change else [words]}}


class V2(V1):
    option_id = "configId"
    new_call = "tool_call_update"

    def opened(self, info: SessionInfo, settings: Settings) -> Json:
        return self.config(info, settings)

    def user(self, session: str, id: str, blocks: list[Json]) -> bytes:
        return update(session, "user_message", messageId=id, content=blocks)

    def state(self, session: str, state: str, **fields: str) -> bytes:
        return update(session, "state_update", state=state, **fields)

    def replay_complete(self, session: str) -> bytes:
        return update(session, "replay_complete")

    def plan(self, session: str, tasks: list[Task]) -> bytes:
        return update(session, "plan_update", plan={"type": "items", "planId": "plan", "entries": _entries(tasks)})

    def status(self, status: Status) -> str:
        return "cancelled" if status == "cancelled" else super().status(status)

    def diff(self, diff: Diff, workspace: str) -> Json:
        path = calls.located(diff.path, workspace)
        return {
            "type": "diff",
            "changes": [{"operation": "add" if diff.old is None else "modify", "path": path}],
            "patch": {"format": "git_patch", "text": calls.git_patch(path, diff)},
        }

    def permission(self, call: Json, description: str, change: Diff | None, workspace: str) -> Json:
        call = {**call, "content": [self.diff(change, workspace)]} if change else call
        return {"title": call["title"], "description": description, "subject": {"type": "tool_call", "toolCall": call}}


_VERSIONS = {False: V1(), True: V2()}


def version_of(dialect: Dialect) -> V1:
    return _VERSIONS[dialect.v2]


def _entries(tasks: list[Task]) -> list[Json]:
    return [{"content": task.text, "priority": "medium", "status": task.status} for task in tasks]
