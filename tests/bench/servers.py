"""What MCP servers add to a turn: with none, with a small one, and with 300 tools."""

import json
from contextlib import closing
from statistics import median

from perdure.protocol.client import Perdure
from tests.rig import ScriptedModel, Stack, calls, says
from tests.vm.mcp.toys import Toy

from .figures import memory, scaled, show, timed_ms

TURNS = scaled(40, 5)
SCHEMA = {"type": "object", "properties": {f"field{n}": {"type": "string", "description": "x" * 80} for n in range(6)}}


def respond(request):
    return calls("toy__t0", {}) if request["messages"][-1]["content"] == "call" else says("ok")


def measure(count):
    tools = [{"name": f"t{n}", "description": "x" * 200, "inputSchema": SCHEMA} for n in range(count)]
    with closing(ScriptedModel()) as model, closing(Stack(model.url)) as stack, Perdure(environ=stack.env) as perdure:
        model.respond = respond
        if count:
            stack.configure(Toy(stack.root / "toy", "large-pages", tools=tools).table())

        def turn(prompt):
            """In a new session each, since the scripted model checks all of every request."""
            session = perdure.session(workspace=stack.workspace)
            session.run("warm up")
            return timed_ms(session.run, prompt)

        perdure.start()
        show(f"{count} tools: the stack's first turn", f"{timed_ms(perdure.session().run, 'hello'):.0f} ms")
        show("  its request", f"{len(json.dumps(model.requests[0])):,} B", f"the tools have {len(json.dumps(tools)):,}")
        show("  a text turn, median", f"{median(turn('hello') for _ in range(TURNS)):.1f} ms")
        if count:
            show("  a turn with one call", f"{median(turn('call') for _ in range(TURNS)):.1f} ms")
            show("  the host's PSS", f"{memory(stack.running('workers.vm.mcp')).pss:.0f} MB")


def main() -> None:
    for count in (0, 5, 300):
        measure(count)
