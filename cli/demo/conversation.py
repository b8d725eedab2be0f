"""What the two acts share: their session, and how its events are shown."""

from pathlib import Path

from ...protocol.client import Event, Perdure, Session
from ...protocol.errors import PerdureError
from ...protocol.paths import Home
from ...protocol.session import records as r
from .page import THOUGHT, Page

SESSION = "demo"
SYSTEM = "You are Perdure, a helpful assistant."


def workspace_of(home: Home) -> Path:
    return home.root.with_name("workspace")


def new_session(perdure: Perdure) -> Session:
    (workspace := workspace_of(perdure.home)).mkdir()
    return perdure.session(SESSION, workspace=workspace, system=SYSTEM)


def show(page: Page, event: Event) -> None:
    record = event.record
    if event.kind in ("text", "thought"):
        page.write(event.text, THOUGHT if event.kind == "thought" else "agent")
    elif event.kind == "restart":
        page.aside("The model words it differently this time. The log keeps both.")
    elif isinstance(record, r.User):
        page.heading(f"Turn {record.turn}")
        page.write(record.content, "you")
        page.end_line()
    elif isinstance(record, r.Miss) and event.text:
        page.aside(event.text)
    elif isinstance(record, r.Question):
        page.aside(f"The model asks to call {record.about.name}. The demo says no.")
    elif isinstance(record, r.End):
        page.end_line()


def bug(message: str) -> PerdureError:
    return PerdureError("demo_failed", message, "This is a bug in Perdure. Please report it with this output.")
