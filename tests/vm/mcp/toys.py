"""The tests' handle on a `toy.py` server."""

import json
import sys
from pathlib import Path

import psutil

from perdure.protocol.settings import Server

SCRIPT = str(Path(__file__).with_name("toy.py"))


class Toy:
    def __init__(self, folder, *quirks, tools=None):
        folder.mkdir()
        self.folder, self.args = folder, ("-I", SCRIPT, str(folder), *quirks)
        (folder / "diary").touch()
        if tools is not None:
            (folder / "tools.json").write_text(json.dumps(tools))

    def settings(self, **more):
        return Server(**{"command": sys.executable, "args": self.args, "start_s": 60, **more})

    def noted(self, word):
        lines = (line.partition(" ") for line in (self.folder / "diary").read_text().splitlines())
        return [rest for first, _, rest in lines if first == word]

    def alive(self):
        return [pid for pid in map(int, self.noted("pid")) if _is_alive(pid)]

    def answers(self, **results):
        """`tools_call=[...]` are the results of `tools/call`."""
        self.set("answers.json", json.dumps({method.replace("_", "/"): some for method, some in results.items()}))

    def requests(self, method):
        return [request for request in map(json.loads, self.noted("request")) if request["method"] == method]

    def table(self, name="toy"):
        """For config.toml."""
        return f"[mcp.{name}]\ncommand = {json.dumps(sys.executable)}\nargs = {json.dumps(self.args)}\nstart_s = 60\n"

    def set(self, name, text=""):
        (self.folder / name).write_text(text)


def _is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
