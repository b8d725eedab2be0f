"""How a call looks: as a question, as it starts, and as a result."""

import difflib
from itertools import islice

from rich.cells import chop_cells, set_cell_size

from ...protocol.session import records as r
from ...protocol.session.tools import BOOKKEEPING, TOOLS, proposed_change
from ...protocol.text import one_line, printable
from ...protocol.views.diffs import changed_part
from ...protocol.views.wording import describe_call, describe_check, whole_call
from ..table import counted
from .render import hang, paint

RESULT_LINES = 6
DIFF_LINES = 40
PATCH_LINES = 2000  # of /diff
MAX_COMPARED_LINES = 4000  # difflib's time grows with the square of this
_BAR = "  │ "
_DIFF_STYLES = {"+": "green", "-": "red", "@": "dim"}
_TASKS = {"pending": ("  [ ] ", ""), "in_progress": ("  [>] ", "bold"), "completed": ("  [x] ", "dim")}


def question(asked: r.Question, width: int) -> list[str]:
    """Nothing is cut, and each line is behind a bar, so that no part of a command can pass for something else."""
    rows = [line for text, style in _proposal(asked.about) for line in _folded(text, width, style)]
    return [*hang("? ", asked.reason, width, "bold yellow"), *rows]


def start(call: r.Call, width: int, *, is_check: bool = False) -> list[str]:
    """A check has a mark of its own, since the model did not make that call."""
    if is_check:
        return hang("◆ ", describe_check(call), width, "bold", "bold magenta")
    return hang("● ", call.name if call.name in BOOKKEEPING else describe_call(call), width, "bold", "bold blue")


def result(record: r.Result, call: r.Call | None, width: int, *, agreed: bool) -> list[str]:
    """`agreed` says that the change was just shown in a question."""
    if record.status != "ok":
        return [*_excerpt(record.text, width), paint(f"  ✗ {record.status}", "red")]
    if record.plan is not None:
        marked = [(task.text, *_TASKS[task.status]) for task in record.plan]
        return [line for text, mark, style in marked for line in hang(mark, text, width, style)]
    if record.diff and not (agreed and call and _question_showed_all(call, record.diff)):
        changes = _changes(record.diff.old or "", record.diff.new)
        rows = [_cut(text, width, _DIFF_STYLES.get(text[0], "dim")) for text in changes[:DIFF_LINES]]
        return rows + _more(len(changes) - DIFF_LINES)
    if call and call.name in TOOLS and TOOLS[call.name].kind == "read" and not record.images:
        return [paint(_BAR + counted(len(record.text.splitlines()), "line"), "dim")]
    return _excerpt(record.text, width)


def output(lines: list[str], width: int) -> list[str]:
    """Of a command that is running. The last line is the unfinished one."""
    return [_cut(printable(line).expandtabs(4), width, "dim") for line in (lines if any(lines[-1:]) else lines[:-1])]


def patch(text: str, width: int) -> list[str]:
    lines = _split(text) if text else []
    styles = (("bold" if line.startswith("diff ") else _DIFF_STYLES.get(line[:1], "")) for line in lines)
    rows = [
        row for line, style in zip(lines[:PATCH_LINES], styles, strict=False) for row in _folded(line, width, style)
    ]
    rest = [paint("  ┆ `perdure sessions diff` prints it all.", "dim")] * (len(lines) > PATCH_LINES)
    return rows + _more(len(lines) - PATCH_LINES) + rest


def _proposal(call: r.Call) -> list[tuple[str, str]]:
    """Each line with its style."""
    if (change := proposed_change(call)) is None:
        return [(line, "") for line in _split(whole_call(call))]
    removed = [(f"-{line}", "red") for line in _split(change.old)] if change.old else []
    added = [(f"+{line}", "green") for line in _split(change.new)]
    return [(one_line(f"{call.name} {change.path}"), ""), *removed, *added]


def _question_showed_all(call: r.Call, made: r.Diff) -> bool:
    """A call that writes a whole file does not say what it replaces."""
    proposed = proposed_change(call)
    return made.old is None or (proposed is not None and proposed.old is not None)


def _changes(old: str, new: str) -> list[str]:
    before, after = (_split(text) if text else [] for text in (old, new))
    if max(map(len, changed_part(before, after))) > MAX_COMPARED_LINES:
        return [f"@@ {counted(len(before), 'line')} became {len(after):,} @@"]
    return list(islice(difflib.unified_diff(before, after, n=2, lineterm=""), 2, None))


def _excerpt(text: str, width: int) -> list[str]:
    """The end as well as the start, since that is where a command says how it went."""
    lines = _split(text.rstrip()) if text.strip() else []
    if len(lines) <= RESULT_LINES + 1:
        return [_cut(line, width, "dim") for line in lines]
    head, tail = ([_cut(line, width, "dim") for line in part] for part in (lines[:2], lines[2 - RESULT_LINES :]))
    return head + _more(len(lines) - RESULT_LINES) + tail


def _more(count: int) -> list[str]:
    return [paint(f"  ┆ {counted(count, 'more line')}", "dim")] if count > 0 else []


def _split(text: str) -> list[str]:
    return printable(text).removesuffix("\n").expandtabs(4).split("\n")


def _folded(line: str, width: int, style: str) -> list[str]:
    """A broken bar marks a row that goes on from the one above."""
    rows = chop_cells(line, max(2, width - len(_BAR))) or [""]
    return [paint("  ┆ " if n else _BAR, "yellow") + paint(row, style or "none") for n, row in enumerate(rows)]


def _cut(line: str, width: int, style: str) -> str:
    room = max(2, width - len(_BAR))
    fits = len(chop_cells(line[: 4 * room], room)) <= 1
    return paint(_BAR, "dim") + paint(line[: 4 * room] if fits else set_cell_size(line[:room], room - 1) + "…", style)
