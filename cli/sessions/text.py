"""Sessions as lines for a terminal. Whatever a session holds is indented under a heading, so it cannot forge one."""

import time
from collections.abc import Iterator

from click import style

from ...protocol.session.state import State
from ...protocol.session.tools import subject_of
from ...protocol.text import counted, one_line, printable
from ...protocol.views.report import LABELS, Report, ReportedCall, bounded
from ...protocol.views.transcript import Message
from ...protocol.views.wording import (
    UNFINISHED,
    describe_record,
    describe_usage,
    describe_wait,
    file_label,
)

RESULT_LINES = 8
RESULT_CHARACTERS = 1000
DETAIL_LINES = 60
_COLOURS = {"user": "cyan", "assistant": "green", "tool": "yellow", "error": "red"}
_SIGNS = {"+": "green", "-": "red", "@": "cyan"}


def transcript_lines(session: str, state: State, messages: list[Message], *, full: bool) -> Iterator[str]:
    yield from _header(session, state.title, workspace=state.start.workspace if state.start else "")
    turn = 0
    for message in messages:
        if message.turn != turn:
            turn = message.turn
            yield _turn_heading(turn, message.time)
        yield from _message(message, full)
    turns = counted(state.turns, "turn") + (", the last still open" if state.open_turn else "")
    yield f"\n{turns}; {describe_usage(state.usage)}"
    if state.parked:
        yield one_line(describe_wait(state.parked, time.time()))
    yield from (one_line(describe_record(queued)) for queued in state.inbox)
    yield style(f"revision {state.revision(session)}", dim=True)


def label_of(message: Message) -> str:
    """Such as "user (Ada)" or "tool (run, error)"."""
    notes = [
        message.speaker,
        "steer" if message.steer else "",
        UNFINISHED.get("partial" if message.partial else message.stop),
    ]
    notes += ["check"] * message.check
    if message.result:
        notes += [*(call.name for call in message.calls), message.result.status]
    return f"{message.role} ({one_line(', '.join(filter(None, notes)))})" if any(notes) else message.role


def report_lines(report: Report) -> Iterator[str]:
    machine = ", ".join(report.backends)
    yield from _header(report.session, report.title, chat=report.chat, workspace=report.workspace, machine=machine)
    yield from _steps(report)
    if report.tasks:
        yield style("\nTasks marked done", bold=True)
    for task in report.tasks:
        yield f"  {one_line(task.text)}"
        made = [call for place in task.steps if isinstance(call := report.steps[place], ReportedCall)]
        yield from [f"    {_call(call)}" for call in made] or [style("    No call was made for it.", fg="red")]
    yield ""
    yield from (style(one_line(finding), bold=True) for finding in report.findings)


def _steps(report: Report, indent: str = "") -> Iterator[str]:
    turn = 0
    for _, step in report.in_order():
        if step.turn > turn and not indent:
            turn = step.turn
            yield _turn_heading(turn, step.time, ", rewound" if turn in report.rewound else "")
        if isinstance(step, ReportedCall):
            yield f"{indent}{style('did   ' if step.dispatched else 'tried ', fg='yellow')} {_call(step)}"
            yield from (f"{indent}       {line}" for line in _details(step))
            if step.child:
                yield from _steps(step.child, indent + "     | ")
        else:
            first, *rest = printable(step.text.strip()).split("\n")
            note = style(f"[{UNFINISHED[step.stop]}] ", fg="red") if step.stop in UNFINISHED else ""
            yield f"{indent}{style(LABELS[step.role].ljust(6), fg=_COLOURS.get(step.role))} {note}{first}"
            yield from (f"{indent}       {line}" for line in (*rest, *map(file_label, step.files)))


def _details(call: ReportedCall) -> Iterator[str]:
    """What the call's own line does not tell: its change or its long arguments, and why it failed."""
    if call.change_heading:
        yield style(call.change_heading + (":" if call.change else "."), dim=True)
    if call.change:
        yield from (style(line, fg=_SIGNS.get(line[:1])) for line in call.change_lines(DETAIL_LINES))
    elif call.brief != call.subject.strip() or any(line.startswith(" ") for line in call.argument_lines):
        yield from bounded(call.argument_lines, DETAIL_LINES)
    if call.result and call.result.status != "ok" and (why := call.result.text.strip()):
        yield from (style(line, fg="red") for line in bounded(why.split("\n"), RESULT_LINES))


def _call(call: ReportedCall) -> str:
    return f"{one_line(f'{call.name} {call.brief}'.strip())}  {style(f'[{one_line(call.outcome)}]', dim=True)}"


def _header(session: str, title: str, **facts: str) -> Iterator[str]:
    yield style(f"session {session}", bold=True) + (f": {one_line(title)}" if title else "")
    yield from (style(f"{name} {one_line(value)}", dim=True) for name, value in facts.items() if value)


def _turn_heading(turn: int, began: float, note: str = "") -> str:
    return style(f"\nTurn {turn}, {time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(began))}{note}", bold=True)


def _message(message: Message, full: bool) -> Iterator[str]:
    yield style(label_of(message), fg=_COLOURS[message.role])
    if full:
        yield from (style(line, dim=True) for line in _indented(message.thought))
    yield from _indented(_abridged(message.content) if message.result and not full else message.content)
    yield from (f"  [{one_line(f'{image.mime}: blobs/{image.blob}')}]" for image in message.images)
    yield from (f"  {file_label(name)}" for name in message.files)
    for call in () if message.result else message.calls:
        about = call.arguments if full else subject_of(call)
        yield f"  {style('calls', fg='yellow')} {one_line(f'{call.name} {about}')}"
    if message.ending:
        yield style("ended", fg="red")
        yield from _indented(message.ending)


def _abridged(result: str) -> str:
    head = "".join(result[:RESULT_CHARACTERS].splitlines(keepends=True)[:RESULT_LINES])
    if not (rest := result[len(head) :].strip()):
        return result
    return f"{head.rstrip()}\n[{counted(len(rest), 'more character')}; see --full]"


def _indented(text: str) -> list[str]:
    return [f"  {line}" for line in printable(text.rstrip()).split("\n")] if text.strip() else []
