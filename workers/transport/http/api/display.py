"""What a page needs to show an event, so that it has nothing to parse itself."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from msgspec import Struct

from .....protocol.messages.events import Event, Logged
from .....protocol.session import records as r
from .....protocol.session.tools import proposed_change
from . import diffs, markdown

# A large text takes seconds. With one thread, any number of pages leave the event loop its share of the interpreter
# and the default threads free, and the parser is never used by two at once.
_THREAD = ThreadPoolExecutor(1, "display")


class Display(Struct, omit_defaults=True):
    text: list[markdown.Node] = []
    thought: list[markdown.Node] = []
    diff: diffs.Comparison | None = None


async def display_of(event: Event) -> Display:
    if isinstance(event, Logged):
        return await asyncio.get_running_loop().run_in_executor(_THREAD, _display_record, event)
    return Display()


def _display_record(event: Logged) -> Display:
    display = Display()
    match record := event.record:
        case r.Reply() | r.Partial():
            display.text = markdown.render(record.text)
            display.thought = markdown.render(record.thought)
        case r.Summary():
            display.text = markdown.render(record.text)
        case r.Question() if change := proposed_change(record.about):
            display.diff = diffs.compare(change)
        case r.Result() if record.diff:
            display.diff = diffs.compare(record.diff)
    return display
