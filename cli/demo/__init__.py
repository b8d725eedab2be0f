"""`demo`: real turns, real kills, and what the log says afterwards. Each act has a stack and a home of its own."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

import click
from msgspec.structs import asdict, replace

from ...protocol.client.stack import LAST_LINES, is_loaded
from ...protocol.errors import PerdureError
from ...protocol.paths import Home
from ...protocol.settings import Settings, config
from ...protocol.store import process_log
from ...supervisor.ops import local
from ...supervisor.ops.local.models import fallback, fallback_notice, find
from ...supervisor.ops.stack import ManagedStack
from ...supervisor.ops.throwaway import throwaway_stack
from ..common import pass_home, say
from . import stack_kill, worker_kill
from .page import Page

LOAD_S = 600


@click.command()
@pass_home
def demo(home: Home) -> None:
    """Watch a real turn survive `kill -9`, on the configured model and in a home that is thrown away.

    Then a turn parks, the whole stack is killed, and that turn finishes too.

    With no model configured, this downloads a local one into your cache, without asking.
    """
    settings = config.load(home, os.environ)
    page = Page()
    model = _ready_model(settings)
    with _stage(page, "Perdure: kill a worker, keep the turn", model, settings) as stack:
        resumed = worker_kill.play(stack, page)
    worker_kill.conclude(page, resumed=resumed)
    # A new llama-server has nothing cached, and reading the full prompt again could take it a minute.
    lean = replace(settings, model=replace(settings.model, lean=True))
    with _stage(page, "Second act: kill everything, keep the turn", model, lean) as stack:
        woke = stack_kill.play(stack, page)
    stack_kill.conclude(page, woke=woke)
    page.write("Next, try `perdure chat`.")
    page.end_line()


@contextmanager
def _stage(page: Page, title: str, model: str, settings: Settings) -> Iterator[ManagedStack]:
    with throwaway_stack("demo", _tables(settings)) as stack:
        status = stack.connect()
        page.heading(title)
        page.write(f"{model}, in a throwaway home", "model")
        page.write(", ".join(f"{worker.name} {worker.pid or ''}".strip() for worker in status.workers), "pids")
        page.end_line()
        if settings.model.provider == "local":
            _await_model(stack)
        yield stack


def _ready_model(settings: Settings) -> str:
    if settings.model.provider != "local":
        return f"{settings.model.name} (provider {settings.model.provider})"
    if not local.is_ready(settings):
        local.prepare(settings, lambda question: True, say)
    elif find(settings.local) == fallback():
        say(fallback_notice(), dim=True)
    return f"{local.command(settings, '')[1].model.name} on llama.cpp"


def _tables(settings: Settings) -> dict[str, dict[str, object]]:
    """The user's model and nothing else of theirs: no port, no MCP server, no mirror."""
    return {
        "model": asdict(replace(settings.model, fallback=())),
        "local": asdict(replace(settings.local, args=("--seed", "1", *settings.local.args))),  # so a retry repeats
        "tools": {"approval": "ask"},
        "limits": {"max_rounds": 4},
    }


def _await_model(stack: ManagedStack) -> None:
    deadline = time.monotonic() + LOAD_S
    while not is_loaded(stack.home.socket("model")):
        if any(worker.name == "model" and worker.failures for worker in stack.connect().workers):
            lines = process_log.read(stack.home, lambda line: line.worker == "model", LAST_LINES)
            message = "\n".join(("llama-server died while starting. Its last lines:", *(line.text for line in lines)))
            raise PerdureError("demo_failed", message, "Check the model's file and local.args.")
        if time.monotonic() > deadline:
            message = f"llama-server has not loaded the model in {LOAD_S} s."
            raise PerdureError("demo_failed", message, "It may not fit in memory. Set local.path to a smaller one.")
        time.sleep(0.1)
