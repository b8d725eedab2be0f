"""A report as one HTML page that runs no script and loads nothing. All text enters through `_tag`, which escapes it."""

import time
from collections.abc import Iterable, Iterator
from html import escape
from importlib.resources import files

from ...protocol.paths import Home
from ...protocol.session.records import Image
from ...protocol.store.reader import Log
from ...protocol.text import printable
from ...protocol.views.diffs import MAX_SHOWN_LINES
from ...protocol.views.report import LABELS, Claim, Report, ReportedCall, Words, bounded
from ...protocol.views.wording import UNFINISHED, file_label
from ...supervisor.ops.importing.export import data_url

OPEN_RESULT_LINES = 12  # a longer result starts folded
OPEN_CHANGE_LINES = 200

_SIGNS = {"+": "ins", "-": "del", "@": "span.faint"}
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_HEAD = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
"""


class Markup(str):
    """Already escaped."""


def page(home: Home, report: Report) -> str:
    style = files(__package__).joinpath("report.css").read_text(encoding="utf-8")
    body = _tag("body", *_summary(report), *_tasks(report), _tag("h2", "What happened"), *_steps(home, report))
    return f"{_HEAD}{_tag('title', f'Report of {report.session}')}\n<style>\n{style}</style>\n{body}\n</html>\n"


def _tag(name: str, /, *children: str, **attributes: str) -> Markup:
    """`name` may carry classes, as in "p.note"."""
    name, *classes = name.split(".")
    attributes |= {"class": " ".join(classes)} if classes else {}
    written = "".join(f' {key}="{escape(value)}"' for key, value in attributes.items())
    inner = "".join(child if isinstance(child, Markup) else escape(printable(child)) for child in children)
    return Markup(f"<{name}{written}>" + ("" if name == "img" else f"{inner}</{name}>"))


def _summary(report: Report) -> Iterator[Markup]:
    yield _tag("h1", report.title or report.session)
    facts = {"Session": report.session, "Chat": report.chat, "Workspace": report.workspace}
    facts |= {"Machine": ", ".join(report.backends), "Turns": str(report.turns)}
    yield _tag("dl", *(part for name, fact in facts.items() if fact for part in (_tag("dt", name), _tag("dd", fact))))
    counts, *rest = report.findings
    yield _tag("section.findings", _tag("p", _tag("strong", counts)), _tag("p", " ".join(rest)))


def _tasks(report: Report) -> Iterator[Markup]:
    if report.tasks:
        yield _tag("h2", "Tasks marked done")
        heading = _tag("tr", _tag("th", "Task"), _tag("th", "Calls made for it"))
        yield _tag("table", heading, *(_task(report, task) for task in report.tasks))


def _task(report: Report, task: Claim) -> Markup:
    made = {place: call for place in task.steps if isinstance(call := report.steps[place], ReportedCall)}
    links = [_tag("li", _tag("a", *_headline(call), href=f"#{report.session}.{place}")) for place, call in made.items()]
    evidence = _tag("ul", *links) if links else _tag("strong.bad", "No call was made for it.")
    return _tag("tr", _tag("td", task.text), _tag("td", evidence))


def _steps(home: Home, report: Report, *, headings: bool = True) -> Iterator[Markup]:
    log = Log(home, report.session)
    turn = 0
    for place, step in report.in_order():
        if headings and step.turn > turn:
            turn = step.turn
            began = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(step.time))
            yield _tag("h3", f"Turn {turn} ", _tag("small", began, ", rewound" if turn in report.rewound else ""))
        parts = _call(home, log, step) if isinstance(step, ReportedCall) else _words(log, step)
        kind = "call" if isinstance(step, ReportedCall) else step.role
        anchor = {} if place is None else {"id": f"{report.session}.{place}"}
        yield _tag(f"article.{kind}", *parts, **anchor)


def _words(log: Log, words: Words) -> Iterator[Markup]:
    yield _tag("span.label", LABELS[words.role].capitalize())
    speaker = _tag("strong", f"{words.speaker}: ") if words.speaker else ""
    files = [_tag("p", file_label(name)) for name in words.files]
    note = _tag("small.bad", f"[{UNFINISHED[words.stop]}] ") if words.stop in UNFINISHED else ""
    yield _tag("div", _tag("p", speaker, note, words.text.strip()), *files, *_images(log, words.images))


def _call(home: Home, log: Log, call: ReportedCall) -> Iterator[Markup]:
    parts = [_tag("p", *_headline(call))]
    if call.arguments.strip() not in ("", "{}"):
        lines = bounded(call.argument_lines, MAX_SHOWN_LINES)
        is_needed = not call.change and call.brief != call.subject.strip()
        parts.append(_folded("Arguments", "\n".join(lines), is_open=is_needed and len(lines) <= OPEN_RESULT_LINES))
    if call.change:
        lines = call.change_lines(MAX_SHOWN_LINES)
        patch = [_tag(_SIGNS.get(line[:1], "span"), f"{line}\n") for line in lines or ["No line differs."]]
        parts.append(_folded(call.change_heading, *patch, is_open=len(lines) <= OPEN_CHANGE_LINES))
    elif call.change_heading:
        parts.append(_tag("p", _tag("small", f"{call.change_heading}.")))
    if call.child:
        inside = _steps(home, call.child, headings=False)
        parts.append(_tag("details.child", _tag("summary", f"Session {call.child.session}"), *inside, open=""))
    if call.result and (text := call.result.text.strip("\n")):
        parts.append(_folded("Result", text, is_open=not call.result.diff and text.count("\n") < OPEN_RESULT_LINES))
    yield _tag("span.label", "Did" if call.dispatched else "Tried")
    yield _tag("div", *parts, *_images(log, call.result.images if call.result else ()))


def _folded(heading: str, *content: str, is_open: bool) -> Markup:
    return _tag("details", _tag("summary", heading), _tag("pre", *content), **({"open": ""} if is_open else {}))


def _headline(call: ReportedCall) -> Iterator[str]:
    failed = call.result is None or call.result.status != "ok" or call.result.facts.get("exit_code")
    yield _tag("code", _tag("strong", call.name), " ", call.brief)
    yield " "
    yield _tag("small.bad" if failed else "small", call.outcome)


def _images(log: Log, images: Iterable[Image]) -> Iterator[Markup]:
    for image in images:
        url = data_url(log, image)
        yield (
            _tag("img", src=url, alt="An image that the model was shown") if url else _tag("p.bad", "An image is lost.")
        )
