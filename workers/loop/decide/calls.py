"""Which tools a session is offered, and the result of a call that brings none of its own."""

import re
from collections.abc import Sequence

from ....protocol.errors import PerdureError, Problem
from ....protocol.messages.vm import Prepared
from ....protocol.rules.judgement import hosts_of
from ....protocol.session import records as r
from ....protocol.session.state import OpenCall, State, Turn
from ....protocol.session.tools import TOOLS, BuiltIn, arguments_of, is_edit, refuse_unknown_arguments
from ....protocol.settings import Settings
from ....protocol.settings.redact import PLACEHOLDER
from ..model.context import UNKNOWN
from .briefing import SKILLS
from .compaction import MIN_TOKENS, RESULTS

NOT_RUN = "The call was not run: the turn ended first."
KILLS_THE_LOOP = "The call had no effect: the loop worker died each time that it was tried."
NEW_MACHINE = (
    "[This call ran on a new machine. The workspace is as it was, but the last machine's processes are gone, and so "
    "are the files that only it had.]"
)
MASKED = (
    "The arguments hold {mask}, which only stands for a secret, and would take its place. Work on the secret where it "
    "is, for example with cp or sed. Nothing was run."
)
MAX_RESULT_TOKENS = 25_000  # of a text that no tool has bounded
_SERVERS_MASK = re.compile(r"\[masked: [\w-]+\]")
NOTHING_PREPARED = Prepared(epoch="", backend=None)


def offered_tools(settings: Settings, *, has_skills: bool, of_servers: Sequence[r.Tool] = ()) -> list[r.Tool]:
    """The built-in ones, and then those of MCP servers."""

    def is_offered(entry: BuiltIn) -> bool:
        if entry.needs_deferred:
            return any(tool.deferred for tool in of_servers)
        if settings.model.lean:
            return entry.lean
        return (settings.machine.desktop or entry.runner != "screen") and (has_skills or not entry.needs_skills)

    return [*(entry.tool for entry in TOOLS.values() if is_offered(entry)), *of_servers]


def has_called_a_server(turn: Turn) -> bool:
    """In its latest reply. A server may add tools on being asked to."""
    return bool(turn.reply and any(call.name not in TOOLS for call in turn.reply.calls))


def has_skills(state: State) -> bool:
    """Or has had any. The tools then stay as they are, and the prompt keeps its prefix."""
    had = any(tool.name in TOOLS and TOOLS[tool.name].needs_skills for tool in state.tools)
    return had or SKILLS in state.history.topics


def needs_preparing(call: OpenCall) -> bool:
    """Whether the vm worker runs it, in a machine, the proxy or an MCP server."""
    entry = TOOLS.get(call.call.name)
    return entry is None or entry.runner in ("machine", "screen", "proxy")


def runs_in_loop(call: OpenCall) -> bool:
    return call.call.name in TOOLS and TOOLS[call.call.name].runner == "loop"


def result_of(call: OpenCall, status: r.Status, text: str) -> r.Result:
    return r.Result(reply=call.reply, index=call.index, status=status, text=text)


def unusable(state: State, call: OpenCall) -> r.Result | None:
    """The result of a call of a tool that was not offered, or with arguments that its tool does not take."""
    offered = {tool.name: tool for tool in state.tools}
    if call.call.name not in offered:
        shown = ", ".join(tool.name for tool in state.shown_tools)
        return result_of(call, "error", f"There is no tool {call.call.name[:80]!r}.\nThe tools are: {shown}.")
    try:
        refuse_unknown_arguments(call.call, offered[call.call.name])
        arguments = str(arguments_of(call.call))
        hosts_of(call.call)
    except PerdureError as error:
        return result_of(call, "error", str(error.problem))
    if needs_preparing(call) and (mask := _mask_in(state, call, arguments)):
        return result_of(call, "error", MASKED.format(mask=mask))
    return None


def _mask_in(state: State, call: OpenCall, arguments: str) -> str:
    """The tools that edit a file can put a secret back where the file has it. No other can."""
    if PLACEHOLDER in arguments and not is_edit(call.call):
        return PLACEHOLDER
    found = _SERVERS_MASK.search(arguments)
    return found[0] if found and any(tool.name not in TOOLS for tool in state.tools) else ""


def failed(call: OpenCall, problem: Problem) -> r.Result:
    """Its runner could not serve the request. Once a call was sent to an epoch, that does not say that nothing ran."""
    if call.dispatch and call.dispatch.epoch:
        return result_of(call, "unknown", f"{problem.message} {UNKNOWN}")
    return result_of(call, "error", str(problem))


def never_dispatched(turn: Turn, call: OpenCall) -> r.Result:
    if turn.damaged:  # the dispatch may be what was lost
        return result_of(call, "unknown", UNKNOWN)
    return result_of(call, "cancelled", NOT_RUN)


def result_room(state: State, turn: Turn) -> int:
    """The tokens that one result may take, so that a round's results fit a small window together."""
    assert turn.caller
    window = turn.window_limit or (state.request.window if state.request else 0)
    return max(int(RESULTS * window) // len(turn.caller.calls), MIN_TOKENS)
