"""What a page needs to show an event, so that it parses nothing, words no record and knows no tool."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from msgspec import Struct

from .....protocol.messages.events import Event, Logged
from .....protocol.session import records as r
from .....protocol.session.tools import TOOLS, Kind, subject_of
from .....protocol.text import one_line, printable
from .....protocol.views import diffs
from .....protocol.views.wording import awaited_in_short, brief, describe, key_advice, whole_call
from ... import markdown

# A large text takes seconds. With one thread, any number of pages leave the event loop its share of the interpreter
# and the default threads free, and the parser is never used by two at once.
_THREAD = ThreadPoolExecutor(1, "display")


class CallDisplay(Struct):
    kind: Kind
    brief: str  # one line, to stand beside the tool's name


class Display(Struct, omit_defaults=True):
    words: str = ""
    text: list[markdown.Node] = []
    thought: list[markdown.Node] = []
    calls: list[CallDisplay] = []
    proposal: str = ""  # with `diff`, all that an answer to a question would allow
    diff: diffs.Comparison | None = None
    always: list[str] = []  # the rules that "allow_always" would store
    never: list[str] = []  # and "deny_always"
    awaited: str = ""  # what follows "waiting for". The page adds the times, in its reader's zone
    advice: str = ""  # on how to end that wait


async def display_of(event: Event) -> Display:
    if isinstance(event, Logged):
        return await asyncio.get_running_loop().run_in_executor(_THREAD, _display_record, event)
    return Display(words=describe(event))


def _display_record(event: Logged) -> Display:
    display = Display(words=describe(event))
    record = event.record
    if isinstance(record, r.Reply | r.Partial | r.Summary):
        display.text = markdown.render(record.text)
    if isinstance(record, r.Reply | r.Partial):
        display.thought = markdown.render(record.thought)
    if isinstance(record, r.Reply):
        display.calls = [_display_call(call) for call in record.calls]
    if isinstance(record, r.Question):
        display.proposal = one_line(record.diff.path) if record.diff else printable(whole_call(record.about))
        display.diff = diffs.compare(record.diff, whole=True) if record.diff else None
        display.always = list(map(one_line, record.stored_by("allow_always")))
        display.never = list(map(one_line, record.stored_by("deny_always")))
    if isinstance(record, r.Result) and record.diff:
        display.diff = diffs.compare(record.diff)
    if isinstance(record, r.Park):
        display.awaited = awaited_in_short(record)
        display.advice = key_advice(record)
    return display


def _display_call(call: r.Call) -> CallDisplay:
    tool = TOOLS.get(call.name)
    if tool and tool.bookkeeping:  # its arguments read badly as JSON, and the plan shows what they did
        return CallDisplay(tool.kind, "")
    return CallDisplay(tool.kind if tool else "other", brief(subject_of(call)))
