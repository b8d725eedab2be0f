"""How a call looks: as a question, as it starts, and as a result."""

from rich.cells import chop_cells, set_cell_size

from ...protocol.session import records as r
from ...protocol.session.tools import BOOKKEEPING, TOOLS
from ...protocol.text import counted, printable
from ...protocol.views.diffs import proposal, shown_patch
from ...protocol.views.wording import describe_call, describe_check
from .render import hang, paint

RESULT_LINES = 6
DIFF_LINES = 40
PATCH_LINES = 2000  # of /diff
_BAR = "  │ "
_DIFF_STYLES = {"+": "green", "-": "red", "@": "dim"}
_TASKS = {"pending": ("  [ ] ", ""), "in_progress": ("  [>] ", "bold"), "completed": ("  [x] ", "dim")}


def question(asked: r.Question, width: int) -> list[str]:
    """Nothing is cut, and each line is behind a bar, so that no part of a command can pass for something else."""
    styles = _DIFF_STYLES if asked.diff else {}
    rows = [row for line in proposal(asked) for row in _folded(line.expandtabs(4), width, styles.get(line[:1], ""))]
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
    if record.diff and not agreed:
        changes = shown_patch(record.diff)
        rows = [_cut(text.expandtabs(4), width, _DIFF_STYLES.get(text[0], "dim")) for text in changes[:DIFF_LINES]]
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
