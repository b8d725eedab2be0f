"""What a session said beside what it did, from its log and those of the sessions that it delegated to.

A call counts once it has a `dispatch` record. A rewind undoes no side effect, so rewound turns count too.
"""

import json
from collections import Counter
from collections.abc import Iterator
from heapq import merge
from typing import Any, Literal

from msgspec import Struct

from ..errors import PerdureError
from ..messages.visits import by_outcome
from ..paths import Home
from ..session import records as r
from ..session.fold import fold
from ..session.tools import (
    BOOKKEEPING,
    CHECK,
    SCREEN_TOOLS,
    Delegate,
    SetPlan,
    arguments_of,
    census,
    is_edit,
    subject_of,
)
from ..store import visits
from ..store.reader import Log
from ..text import counted, printable
from .calls import CallPairing, PairedCall
from .diffs import shown_patch
from .transcript import transcript
from .wording import describe_end, describe_undone

BRIEF_CHARACTERS = 300
MAX_LINE_CHARACTERS = 2000
LABELS = {"user": "asked", "assistant": "said", "error": "ended", "undo": "files", "open": "open"}
_HOSTS = {"reached": "Hosts it reached", "refused": "Hosts it was refused", "failed": "Hosts that failed"}


class Words(Struct, tag="words", tag_field="kind"):
    turn: int
    time: float
    role: Literal["user", "assistant", "error", "undo", "open"]
    text: str
    speaker: str | None = None
    images: list[r.Image] = []
    files: list[str] = []  # their names
    stop: Literal["end_turn", "max_tokens", "refusal", "partial"] = "end_turn"  # of the model's words


class Aside(Struct):
    """A partial, an undo, or an ending that is no error. They are kept out of `steps`, whose places are released."""

    before: int  # the place in `Report.steps` of what came next
    words: Words


class ReportedCall(Struct, tag="call", tag_field="kind"):
    turn: int
    time: float
    name: str
    subject: str  # the command, the path, or else the arguments
    arguments: str
    dispatched: bool = False
    result: r.Result | None = None
    child: "Report | None" = None
    proposed: r.Diff | None = None  # the change that was asked about, if the result has none

    @property
    def brief(self) -> str:
        whole = self.subject.strip()
        start = whole[:BRIEF_CHARACTERS].partition("\n")[0]
        return whole if start == whole else f"{start}…"

    @property
    def change(self) -> r.Diff | None:
        return (self.result and self.result.diff) or self.proposed

    def change_lines(self, limit: int) -> list[str]:
        """One that a person was asked about, and that no file may hold, is whole. The log bounds it."""
        lines = shown_patch(self.change) if self.change else []
        return lines if self.proposed else bounded(lines, limit)

    @property
    def change_heading(self) -> str:
        """What is known of the change to a file, or "" for a call that makes none."""
        status = self.result.status if self.result else None
        if self.change is None:
            is_missing = status == "ok" and is_edit(r.Call("", self.name, self.arguments))
            return "The log holds no diff of this change" if is_missing else ""
        if status == "ok":
            return "The change"
        if status == "error" or (status and not self.dispatched):
            return "The change that was not made"
        return "The change that was asked about"

    @property
    def argument_lines(self) -> list[str]:
        """As the model wrote them, with each text in its own lines and without JSON's escapes."""
        try:
            given = arguments_of(r.Call("", "", self.arguments))  # no tool is named, so none is dropped or added
        except PerdureError:
            return self.arguments.split("\n")
        return [line for name, value in given.items() for line in _outline(f"{name}:", value)]

    @property
    def outcome(self) -> str:
        """Such as "exit 0, 0.2 s" or "denied, not run"."""
        if self.result is None:
            return "no result yet"
        facts = self.result.facts
        parts = [str(self.result.status)]
        if not self.dispatched:
            parts.append("not run in this session" if self.result.status == "ok" else "not run")
        if facts.get("exit_code") is not None:  # beside it, "ok" would read as a verdict on the command
            parts = [*(part for part in parts if part != "ok"), f"exit {facts['exit_code']}"]
        if "rule" in facts:
            parts.append(f"by the rule `{facts['rule']}`")
        if "bytes" in facts:
            parts.append(f"{facts['bytes']} B")
        if "width" in facts and "height" in facts:
            parts.append(f"{facts['width']}x{facts['height']}")
        if isinstance(facts.get("seconds"), int | float):
            parts.append(f"{facts['seconds']:.1f} s")
        return ", ".join(parts)


class Claim(Struct):
    """A task that the model marked done."""

    text: str
    turn: int
    steps: list[int]  # the places in `Report.steps` of the calls made for it


class Report(Struct):
    session: str
    title: str
    chat: str
    workspace: str
    turns: int
    rewound: list[int]
    backends: list[str]
    screen: bool
    calls: dict[str, int]  # those of child sessions included
    never_called: list[str]  # screen tools, if it had a screen
    tasks: list[Claim]
    steps: list[Words | ReportedCall]
    gaps: list[str]  # why the counts may be too low
    hosts: dict[str, list[str]] = {}  # by what came of asking the proxy for them: "reached", "refused" or "failed"
    asides: list[Aside] = []
    endings: list[r.End] = []  # of each turn that has one

    def in_order(self) -> Iterator[tuple[int | None, Words | ReportedCall]]:
        """The steps, each with its place, and the asides between them."""
        asides = ((aside.before, True, aside.words) for aside in self.asides)
        steps = ((place, False, step) for place, step in enumerate(self.steps))
        for place, is_aside, step in merge(asides, steps, key=lambda one: one[0]):
            yield None if is_aside else place, step

    @property
    def findings(self) -> list[str]:
        found = [census(self.calls, self.screen)]
        if not self.screen:
            found.append("It had no screen.")
        found += [f"It never called {tool}." for tool in self.never_called]
        found += [f"{words}: {', '.join(self.hosts[kind])}." for kind, words in _HOSTS.items() if kind in self.hosts]
        return found + self.gaps


def bounded(lines: list[str], limit: int) -> list[str]:
    """The first lines, fit to show, and how much was left out. None can forge another."""
    shown = [printable(_cut(line)).replace("\n", "\\n") for line in lines[:limit]]
    return shown + [f"[{counted(len(lines) - limit, 'more line')}; see --json]"] * (len(lines) > limit)


def report(home: Home, session: str) -> Report:
    return _report(home, session, None)


def _report(home: Home, session: str, parent: r.Start | None) -> Report:
    entries = list(Log(home, session).entries())
    state = fold(entries)
    start = state.start or r.Start(format=r.FORMAT, uid="", workspace="", system="", tools=[])
    if parent and not (start.parent and start.parent.uid == parent.uid):
        raise PerdureError("no_such_session", f"The id {session!r} now belongs to another session.")
    steps, asides = _steps(entries)
    if turn := state.open_turn:
        asides.append(Aside(len(steps), Words(turn.user.turn, state.updated, "open", "This turn has not ended.")))
    made = [step for step in steps if isinstance(step, ReportedCall) and step.dispatched]
    gaps = []
    if any(isinstance(entry, r.Damage) for entry in entries):
        gaps.append(f"The log of {session} is damaged, so calls may be missing.")
    if parent is None:  # a child cannot delegate
        gaps += [gap for call in made if (gap := _add_child(home, call, start))]
    children = [call.child for call in made if call.child]
    dispatches = [entry for entry in entries if isinstance(entry, r.Dispatch)]
    calls = sum((Counter(child.calls) for child in children), Counter(call.name for call in made))
    # A model that was offered a screen and made no call at all is the plainest case of never looking at it.
    screen = any(one.screen for one in dispatches) or any(tool.name in SCREEN_TOOLS for tool in state.tools)
    screen = screen or any(child.screen for child in children)
    backends = {str(one.backend) for one in dispatches if one.backend}.union(*(child.backends for child in children))
    return Report(
        session=session,
        title=state.title,
        chat=start.chat,
        workspace=start.workspace,
        turns=state.turns,
        rewound=[turn for turn in range(1, state.turns + 1) if not state.is_active(turn)],
        backends=sorted(backends),
        screen=screen,
        calls=dict(calls),
        never_called=[tool for tool in SCREEN_TOOLS if screen and tool not in calls],
        tasks=_claims(steps),
        steps=steps,
        gaps=gaps + [gap for child in children for gap in child.gaps],
        hosts=_hosts(
            *(call.result.facts.get("network", {}) for call in made if call.result),
            *(child.hosts for child in children),
            by_outcome(visits.read(home, start.uid) if start.uid else []),  # which has those of jobs between calls
        ),
        asides=asides,
        endings=[entry for entry in entries if isinstance(entry, r.End)],
    )


def _hosts(*found: dict[str, list[str]]) -> dict[str, list[str]]:
    merged = {outcome: sorted({host for one in found for host in one.get(outcome, ())}) for outcome in _HOSTS}
    return {outcome: hosts for outcome, hosts in merged.items() if hosts}


def _steps(entries: list[r.Entry]) -> tuple[list[Words | ReportedCall], list[Aside]]:
    steps: list[Words | PairedCall] = []
    asides: list[Aside] = []
    pairing = CallPairing()
    said = transcript(entry for entry in entries if not isinstance(entry, r.Rewind))
    partials = {message.seq: message.content for message in said if message.partial}
    for record in entries:
        pairing.take(record)
        if isinstance(record, r.User | r.Steer) and (record.content or record.images):
            files = [file.name for file in record.files]
            steps.append(Words(record.turn, record.time, "user", record.content, record.speaker, record.images, files))
        elif isinstance(record, r.Reply):
            words = Words(record.turn, record.time, "assistant", record.text, stop=record.stop)
            if record.text.strip():
                steps.append(words)
            elif record.stop != "end_turn" and record.calls:
                asides.append(Aside(len(steps), words))
            steps += pairing.waiting.values()
        elif isinstance(record, r.Partial) and record.seq in partials:
            words = Words(record.turn, record.time, "assistant", partials[record.seq], stop="partial")
            asides.append(Aside(len(steps), words))
        elif isinstance(record, r.Undone):
            asides.append(Aside(len(steps), Words(record.turn, record.time, "undo", describe_undone(record))))
        elif isinstance(record, r.End):
            words = Words(record.turn, record.time, "error", describe_end(record))
            if record.outcome != "done" or record.refusal:
                steps.append(words)
            elif words.text:
                asides.append(Aside(len(steps), words))
    return [_reported(step) if isinstance(step, PairedCall) else step for step in steps], asides


def _cut(line: str) -> str:
    more = len(line) - MAX_LINE_CHARACTERS
    return f"{line[:MAX_LINE_CHARACTERS]}[{counted(more, 'more character')}]" if more > 0 else line


def _outline(label: str, value: Any) -> list[str]:
    if isinstance(value, dict) and value:
        inner = [line for name, part in value.items() for line in _outline(f"{name}:", part)]
    elif isinstance(value, list) and any(isinstance(part, str | dict | list) for part in value):
        inner = [line for part in value for line in _outline("-", part)]
    elif isinstance(value, str) and "\n" in value:
        inner = value.replace("\r\n", "\n").removesuffix("\n").split("\n")
    else:
        return [f"{label} {value if value and isinstance(value, str) else json.dumps(value)}"]
    return [label, *(f"  {line}" for line in inner)]


def _reported(paired: PairedCall) -> ReportedCall:
    return ReportedCall(
        turn=paired.reply.turn,
        time=(paired.dispatch or paired.reply).time,
        name=CHECK if paired.is_check else paired.call.name,
        subject=subject_of(paired.call),
        arguments=paired.call.arguments,
        dispatched=paired.dispatch is not None,
        result=paired.result,
        proposed=None if paired.result and paired.result.diff else paired.proposed,
    )


def _add_child(home: Home, call: ReportedCall, parent: r.Start) -> str | None:
    """Attach the report of the session that a call delegated to, or say why there is none."""
    if call.name != Delegate.tool_name:
        return None
    if call.result is None:
        return f"A task delegated in turn {call.turn} has not returned, and its calls are not counted yet."
    if not isinstance(child := call.result.facts.get("session"), str):
        return None
    try:
        call.child = _report(home, child, parent)
    except PerdureError as error:
        return f"The calls of a task delegated in turn {call.turn} are not counted. {error.problem.message}"
    return None


def _claims(steps: list[Words | ReportedCall]) -> list[Claim]:
    """A task's calls are those made while it was in progress, or else the unclaimed ones since the last was done."""
    claims: list[Claim] = []
    plan: list[r.Task] = []
    during: dict[str, list[int]] = {}
    unclaimed: list[int] = []
    for place, step in enumerate(steps):
        if not isinstance(step, ReportedCall):
            continue
        if step.result and step.result.plan is not None:
            done = [task for task in step.result.plan if task.status == "completed" and task not in plan]
            claims += [Claim(task.text, step.turn, during.pop(task.text, unclaimed)) for task in done]
            if done or step.name == SetPlan.tool_name:
                unclaimed = []
            plan = step.result.plan
        elif step.dispatched and step.name not in BOOKKEEPING:
            running = [during.setdefault(task.text, []) for task in plan if task.status == "in_progress"]
            for calls in running or [unclaimed]:
                calls.append(place)
    return claims
