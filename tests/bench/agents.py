"""Perdure and its peers behind one interface: `start`, `turn`, `processes`, `stop`, and `close` at the end.

Each is a child process, driven through its stdio by this one, with its files on the same disk. Every reply is checked.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from tests.rig import Stack
from tests.rig.stack import PROGRAM
from tests.transport.acp import npm
from tests.transport.acp.client import Client

from .model import REPLY

PI = "@mariozechner/pi-coding-agent", "0.73.1"
LANGGRAPH = "langgraph==1.3.6", "langgraph-checkpoint==4.4.2", "langgraph-checkpoint-sqlite==3.1.2"
WINDOW = 10**6  # so that nobody compacts


def prompt(number):
    return f"This is message {number}. Please look over what we have so far, and say what you would do about it next."


class Perdure:
    name = "Perdure"

    def __init__(self, url, **settings):
        self.stack, self.acp, self.session = Stack(url), None, None
        self.stack.set(**{"model_context_tokens": WINDOW, "memory_embeddings": None, **settings})

    def connect(self):
        self.acp = Client([PROGRAM, "acp"], self.stack.env, self.stack.workspace)

    def start(self):
        self.connect()
        self.session = self.acp.new()

    def turn(self, number, session=None):
        answer = self.acp.prompt(session or self.session, prompt(number))
        assert answer.get("result", {}).get("stopReason") == "end_turn", answer
        assert self.acp.text().endswith(REPLY), self.acp.text()
        self.acp.seen.clear()
        self.acp.replies.clear()

    def processes(self):
        """The relay, the supervisor, the zygote and the four workers."""
        return self.stack.processes()

    def stop(self):
        self.acp.close()
        self.stack.cli("down")

    def close(self):
        if self.acp:
            self.acp.close()
        self.stack.close()


class _Peer:
    def __init__(self, url):
        self._url, self._process = url, None
        self._folder = Path(tempfile.mkdtemp(prefix="perdure-peer-"))

    def start(self):
        env, pipe = {"PATH": os.environ["PATH"], "HOME": str(self._folder), "LANG": "C.UTF-8"}, subprocess.PIPE
        self._process = subprocess.Popen(self.command, env=env, cwd=self._folder, stdin=pipe, stdout=pipe)

    def turn(self, number):
        reply = self._ask(prompt(number))
        assert reply == REPLY, f"{self.name} answered {reply!r}"

    def processes(self):
        root = psutil.Process(self._process.pid)
        return [root, *root.children(recursive=True)]

    def stop(self):
        process, self._process = self._process, None
        if process:
            process.kill()
            process.communicate()

    def close(self):
        self.stop()
        shutil.rmtree(self._folder)

    def _ask(self, text):
        self._write(text)
        return self._read().decode().removesuffix("\n")

    def _write(self, line):
        self._process.stdin.write(line.encode() + b"\n")
        self._process.stdin.flush()

    def _read(self):
        line = self._process.stdout.readline()
        assert line, f"{self.name} exited"
        return line


class Bare(_Peer):
    name = "bare loop"

    def __init__(self, url):
        super().__init__(url)
        self.command = [sys.executable, Path(__file__).with_name("bare_agent.py"), url, self._folder]


class LangGraph(_Peer):
    name = "LangGraph"

    def __init__(self, url):
        python = _environment_with(LANGGRAPH)
        super().__init__(url)
        self.command = [python, Path(__file__).with_name("langgraph_agent.py"), url, self._folder]


class Pi(_Peer):
    name = "pi"

    def __init__(self, url):
        if not shutil.which("npm"):
            raise FileNotFoundError("npm is not on PATH")
        program = npm.installed("@".join(PI)) / PI[0] / "dist/cli.js"
        super().__init__(url)
        self.command = ["node", program, "--mode", "rpc", "--offline", "--provider", "bench", "--model", "scripted"]
        models = [{"id": "scripted", "contextWindow": WINDOW}]
        provider = {"baseUrl": url, "api": "openai-completions", "apiKey": "none", "models": models}
        (settings := self._folder / ".pi/agent").mkdir(parents=True)
        (settings / "models.json").write_text(json.dumps({"providers": {"bench": provider}}))

    def _ask(self, text):
        self._write(json.dumps({"type": "prompt", "message": text}))
        while not (line := self._read()).startswith(b'{"type":"agent_end"'):  # its other events are not even parsed
            assert b'"success":false' not in line, line
        return "".join(part["text"] for part in json.loads(line)["messages"][-1]["content"])


def _environment_with(packages):
    """The Python of a virtual environment under `.tools/` that holds these packages."""
    folder = npm.TOOLS / packages[0].replace("==", "@")
    python, done = folder / "bin/python", folder / ".installed"
    if not done.exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-qq", "--disable-pip-version-check", *packages], check=True)
        done.touch()
    return python
