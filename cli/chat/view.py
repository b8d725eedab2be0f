"""What a session's events look like: lines that are final, and below them the reply as far as it has come."""

import shutil
from collections.abc import Sequence

from ...protocol.client import Event, TurnResult
from ...protocol.errors import Problem
from ...protocol.session import records as r
from ...protocol.text import clip, one_line
from ...protocol.views.wording import attachment_labels
from . import calls
from .render import MAX_BLOCK_CHARACTERS, Prose, draw_markdown, hang

MAX_COLUMNS = 120
MESSAGE_CHARACTERS = 4000  # that are shown of a user's message
THOUGHT_CHARACTERS = 1000
THOUGHT_LINES = 3
OUTPUT_LINES = 12  # of a running command


class View:
    def __init__(self) -> None:
        self._final: list[str] = []
        self._prose = Prose()
        self._thought = ""
        self._output: list[str] = []  # its last lines, and then the unfinished one
        self._held: list[tuple[str, list[str], bool]] = []  # came in the middle of a reply, and will follow it
        self._last = ""  # the kind of the last thing shown: a gap comes between two kinds
        self._asked = self._started = (0, 0)  # the latest calls that were so shown
        self._check = 0  # the `seq` of the latest check

    @property
    def width(self) -> int:
        return max(10, min(shutil.get_terminal_size().columns - 1, MAX_COLUMNS))

    def take_final(self) -> list[str]:
        """Lines for the terminal's scrollback, each given once."""
        for source, joined in self._prose.settled():
            self._add_prose(source, joined)
        final = self._final
        self._final = []
        return final

    def live(self) -> list[str]:
        if self._prose.open.strip():
            lines = draw_markdown(self._prose.open[-2 * MAX_BLOCK_CHARACTERS :], self.width)
            if not self._prose.joined:
                lines.insert(0, "")
        else:
            thought = " ".join(self._thought.split())
            lines = ["", *hang("  ", thought, self.width, "dim italic")[-THOUGHT_LINES:]] if thought else []
            lines += calls.output(self._output, self.width)
        return lines + [line for _, some, _ in self._held for line in ("", *some)]

    def show(self, event: Event) -> None:
        match event.kind:
            case "text":
                self._prose.open += event.text
            case "thought":
                self._thought = (self._thought + event.text)[-THOUGHT_CHARACTERS:]
            case "restart":
                self.end_prose()
                self.note(event.text)
            case "thought_restart":
                self._thought = ""
            case "output":
                self._output = [*self._output[:-1], *event.text.split("\n")[:-1], event.pending][-OUTPUT_LINES - 1 :]
            case _:
                self._logged(event)

    def question(self, asked: r.Question) -> int:
        """Returns how many rows it takes."""
        self._asked = (asked.reply, asked.index) if asked.diff else (0, 0)
        self._add("question", lines := calls.question(asked, self.width), gap=True)
        return len(lines)

    def note(self, text: str) -> None:
        self._add("note", hang("· ", text, self.width, "dim"))

    def problem(self, problem: Problem) -> None:
        hint = hang("  ", problem.hint, self.width) if problem.hint else []
        self._add("problem", [*hang("✗ ", problem.message, self.width, "red"), *hint], gap=True)

    def table(self, rows: Sequence[tuple[str, str]]) -> None:
        margin = 4 + max(len(name) for name, _ in rows)
        lines = [hang(f"  {name}".ljust(margin), text, self.width, "", "bold") for name, text in rows]
        self._add("table", [line for some in lines for line in some], gap=True)

    def patch(self, text: str) -> None:
        self._add("patch", calls.patch(text, self.width), gap=True)

    def end_session(self) -> None:
        """The next one numbers its records afresh."""
        self.end_prose()
        self._asked = self._started = (0, 0)
        self._check = 0
        self._output = []

    def end_prose(self) -> None:
        self._thought = ""
        self._add_prose(*self._prose.rest())
        held = self._held
        self._held = []
        for kind, lines, gap in held:
            self._add(kind, lines, gap=gap)

    def _logged(self, event: Event) -> None:
        match event.record:
            case r.User() | r.Steer() as said:
                if isinstance(said, r.User) and said.queued:
                    self.note(f"The queued prompt {said.queued} begins.")
                who = f"{one_line(said.speaker)}: " if said.speaker else ""
                text = who + clip(said.content.strip(), MESSAGE_CHARACTERS) + attachment_labels(said)
                mark = "> " if isinstance(said, r.User) else "+ "
                self._add("user", hang(mark, text, self.width, "bold", "bold cyan"), gap=True)
            case r.Check() as check:
                self._check = check.seq
                self.note(event.text)
            case r.Reply():
                self.end_prose()
            case r.Dispatch() as record:
                self._start(record, event.call)
            case r.Result() as record:
                self._output = []
                self._start(record, event.call)
                agreed = self._asked == (record.reply, record.index)
                self._add("call", calls.result(record, event.call, self.width, agreed=agreed))
            case r.Question() | r.Answer():
                pass  # shown by `question`, if it is still open, and by the result
            case r.Resume():
                pass  # a restart is told of once, by whoever watches the workers
            case r.End() if event.result:
                self._ended(event.result, event.text)
            case _:
                if event.text:
                    self.note(event.text)

    def _start(self, record: r.CallRecord, call: r.Call | None) -> None:
        """A result that does not follow its own call, as when calls overlap, gets that call's line again."""
        if call and self._started != (record.reply, record.index):
            self._started = record.reply, record.index
            self._add("call", calls.start(call, self.width, is_check=record.reply == self._check), gap=True)

    def _ended(self, result: TurnResult, why: str) -> None:
        self.end_prose()
        if result.calls:
            self.note(result.calls)
        if result.error:
            self.problem(result.error)
        elif why:
            self.note(why)

    def _add_prose(self, source: str, joined: bool) -> None:
        if source.strip():
            self._add("prose", draw_markdown(source, self.width), gap=not joined)

    def _add(self, kind: str, lines: list[str], *, gap: bool = False) -> None:
        if kind != "prose" and (self._held or self._prose.open.strip()):
            self._held.append((kind, lines, gap))
        elif lines:
            if self._last and (gap or kind != self._last):
                self._final.append("")
            self._final += lines
            self._last = kind
