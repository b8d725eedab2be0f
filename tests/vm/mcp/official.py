"""A server made with the official Python package: `official.py stdio|http|newest`.

`http` prints its port. `newest` is on stdio and refuses the handshake that the 2026 protocol dropped.
"""

import json
import os
import socket
import sys

import uvicorn
from mcp.server.mcpserver import MCPServer
from pydantic import BaseModel

server = MCPServer("official")


class Pair(BaseModel):
    a: int
    b: int | None = None


@server.tool()
def add(pair: Pair) -> int:
    return pair.a + (pair.b or 0)


if sys.argv[1] == "http":
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listener])
else:
    if sys.argv[1] == "newest":
        handshake = json.loads(os.read(0, 65536))
        error = {"code": -32601, "message": "Method not found"}
        print(json.dumps({"jsonrpc": "2.0", "id": handshake["id"], "error": error}), flush=True)
    server.run()
