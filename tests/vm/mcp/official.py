"""A server made with the official Python package: `official.py stdio|http|stateless|newest`.

`http` and `stateless` print their port. `newest` is on stdio and refuses the handshake that the 2026 protocol dropped.
"""

import json
import os
import socket
import sys

import uvicorn
from mcp import types
from mcp.server.mcpserver import Context, MCPServer
from pydantic import BaseModel

server = MCPServer("official", instructions="Add with care.")


class Pair(BaseModel):
    a: int
    b: int | None = None


@server.tool()
def add(pair: Pair) -> int:
    return pair.a + (pair.b or 0)


@server.tool()
def grow() -> str:
    """It tells nobody."""
    server.add_tool(lambda: "fresh", name="grown")
    return "done"


@server.tool()
def later(context: Context) -> str | types.InputRequiredResult:
    return (
        f"went on from {context.request_state}"
        if context.request_state
        else types.InputRequiredResult(request_state="half")
    )


@server.resource("notes://today")
def today() -> str:
    return "Buy milk."


@server.resource("notes://day/{day}")
def of_day(day: str) -> str:
    return f"Nothing on {day}."


if sys.argv[1] in ("http", "stateless"):
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    application = server.streamable_http_app(stateless_http=sys.argv[1] == "stateless")
    uvicorn.Server(uvicorn.Config(application, log_level="error")).run([listener])
else:
    if sys.argv[1] == "newest":
        handshake = json.loads(os.read(0, 65536))
        error = {"code": -32601, "message": "Method not found"}
        print(json.dumps({"jsonrpc": "2.0", "id": handshake["id"], "error": error}), flush=True)
    server.run()
