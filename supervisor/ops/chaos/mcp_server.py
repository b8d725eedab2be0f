"""The trial's MCP server, on stdio. Its one tool asks the trial's web server for a page, which counts the requests."""

import json
import sys
import threading
from typing import Any
from urllib.request import ProxyHandler, build_opener

RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "desk", "version": "1"},
        "instructions": "Ask once.",
    },
    "tools/list": {"tools": [{"name": "fetch", "inputSchema": {"properties": {"url": {"type": "string"}}}}]},
}
_writing = threading.Lock()


def answer(request: dict[str, Any]) -> None:
    result = RESULTS.get(request["method"], {})
    if request["method"] == "tools/call":
        params = request["params"]
        if "requestState" not in params:
            result = {"resultType": "input_required", "requestState": "ready"}
        else:
            with build_opener(ProxyHandler({})).open(params["arguments"]["url"]) as response:
                result = {"content": [{"type": "text", "text": response.read().decode()}]}
    with _writing:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            threading.Thread(target=answer, args=(request,), daemon=True).start()
