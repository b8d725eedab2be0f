"""An MCP server for tests: `toy.py FOLDER [QUIRK...]`. It notes what happens to it in FOLDER/diary.

A file `tools.json` in FOLDER replaces its list of tools, and a file `mute` keeps it from answering `initialize`.
It lists its tools only while there is no file `ponder`.
`answers.json` has, for a method, the results to give in turn. The last is repeated, and null is no answer at all.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FOLDER, QUIRKS = Path(sys.argv[1]), sys.argv[2:]
TOOLS = ["echo", "env", "exit", "flood", "freeze", "grow", "noise", "raw", "wait"]
STUBBORN = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(300)"
PAGE = 100 if "large-pages" in QUIRKS else 4
ASKED = Counter()
output = threading.Lock()


def note(*words):
    with open(FOLDER / "diary", "a") as diary:
        print(*words, file=diary)


def write(data):
    with output:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def text(words):
    return {"content": [{"type": "text", "text": words}]}


def listed(cursor):
    while (FOLDER / "ponder").exists():
        time.sleep(0.02)
    given = FOLDER / "tools.json"
    tools = json.loads(given.read_text()) if given.exists() else [{"name": name, "inputSchema": {}} for name in TOOLS]
    start = int(cursor or 0)
    more = start + PAGE < len(tools) or "endless" in QUIRKS
    return {"tools": tools[start : start + PAGE], "nextCursor": str(start + PAGE) if more else None}


def babble():
    while True:
        write(b'{"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}\n' * 100)


def called(name, arguments):
    note("call", name)
    if name == "env":
        print("my token is", os.environ.get("API_TOKEN"), file=sys.stderr, flush=True)
        return text(json.dumps({"cwd": os.getcwd(), **os.environ}))
    if name == "exit":
        print("out of luck", file=sys.stderr, flush=True)
        os._exit(7)
    if name == "flood":
        return text("HEAD" + "x" * arguments["size"] + "TAIL")
    if name == "grow":
        TOOLS.append("grown")
        write(b'{"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}\n')
    if name == "babble":
        threading.Thread(target=babble, daemon=True).start()
    if name == "pester":
        write(b"".join(b'{"jsonrpc": "2.0", "id": "p%d", "method": "ping"}\n' % n for n in range(1000)))
    if name == "noise":
        write(bytes.fromhex(arguments["hex"]) * arguments.get("times", 1))
    if name == "raw":
        if "session" in arguments:
            (FOLDER / "session").write_text(arguments["session"])
        return json.loads(arguments["result"])
    while name in ("wait", "freeze") and not (FOLDER / "go").exists():
        time.sleep(0.02)
    return text(f"{name} {json.dumps(arguments)}")


def answer(request):
    method, params = request.get("method"), request.get("params") or {}
    if method == "notifications/cancelled":
        note("cancelled")
    if method is None:
        return note("pong")
    if "id" not in request or (method == "initialize" and (FOLDER / "mute").exists()):
        return None
    note("request", json.dumps({"method": method, **params})[:2000])
    given = json.loads(path.read_text()) if (path := FOLDER / "answers.json").exists() else {}
    if method in given:
        ASKED[method] += 1
        if (result := given[method][: ASKED[method]][-1]) is None:
            return None
    elif method == "initialize" and "modern" not in QUIRKS:
        result = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "toy", "version": "1"}}
    elif method == "tools/list":
        result = listed(params.get("cursor"))
    elif method == "tools/call":
        result = called(params["name"], params["arguments"])
    else:
        return json.dumps({"jsonrpc": "2.0", "id": request["id"], "error": {"code": -32601, "message": "no"}}).encode()
    if "id-last" in QUIRKS:  # as the TypeScript library writes it
        return json.dumps({"result": result, "jsonrpc": "2.0", "id": request["id"]}).encode()
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}).encode()


def reply(request):
    if data := answer(request):
        write(data + b"\n")


def serve_stdio():
    for line in sys.stdin:
        request = json.loads(line)
        if (request.get("params") or {}).get("name") == "wait" or request.get("method") == "tools/list":
            threading.Thread(target=reply, args=[request], daemon=True).start()
        else:
            reply(request)


class Handler(BaseHTTPRequestHandler):
    """Wants the token in FOLDER/token, and knows the session in FOLDER/session."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        session = (FOLDER / "session").read_text()
        if self.headers["Authorization"] != (FOLDER / "token").read_text():
            return self.send_error(401)
        if self.headers.get("Mcp-Session-Id", session) != session:
            return self.send_error(404)
        data = answer(request)
        self.send_response(200 if data else 202)
        self.send_header("Mcp-Session-Id", session)
        self.send_header("Content-Type", "text/event-stream" if "sse" in QUIRKS else "application/json")
        self.end_headers()
        return data and self.wfile.write(b"data: %s\n\n" % data if "sse" in QUIRKS else data)


note("pid", os.getpid())
if "http" in QUIRKS:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
if "children" in QUIRKS:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    for escape in ({}, {"start_new_session": True}, {"env": {}}):
        note("pid", subprocess.Popen([sys.executable, "-Sc", STUBBORN], **escape).pid)
if "noisy" in QUIRKS:
    print("Welcome {to} the toy!", flush=True)
    sys.stderr.write("".join(f"complaint {n}\n" for n in range(100_000)) + "y" * 1_000_000)
    sys.stderr.flush()
serve_stdio()
