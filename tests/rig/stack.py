"""A real Perdure in a throwaway folder, driven as its users drive it."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from perdure.protocol.paths import Home
from perdure.protocol.store.reader import Log
from perdure.protocol.wire import control
from perdure.protocol.wire.blocking import Client
from perdure.supervisor.ops.stack import ManagedStack as Launcher

from .waiting import PATIENCE_S, wait_for

PROGRAM = str(Path(sys.executable).with_name("perdure"))
API_KEY = "sk-test-5f3a9c0e71b2"
# A sandbox shows what is on PATH. No test may depend on the tests' own environment having been activated.
PATH = os.pathsep.join(folder for folder in os.get_exec_path() if Path(folder) != Path(sys.prefix, "bin"))


def as_background_job():
    """For `preexec_fn`: what a script starts with `&` inherits an ignored SIGINT."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


class Stack:
    """`env` may be changed until the first command. `home` is a `Home`; `workspace` is where commands are run."""

    def __init__(self, model_url, *, parent=None, home="home"):
        self.root = Path(tempfile.mkdtemp(prefix="perdure-", dir=parent)).resolve()
        self.home, self.workspace, self.user_home = Home(self.root / home), self.root / "work", self.root / "user"
        self.workspace.mkdir()
        self.user_home.mkdir()
        self.env = {"PATH": PATH, "HOME": str(self.user_home), "LANG": "C.UTF-8"}
        self.set(home=self.home.root, machine_backend="host", tools_approval="allow", memory_embeddings="off")
        self.set(model_base_url=model_url, model_name="scripted", model_api_key=API_KEY, model_context_tokens=10**6)
        self._children, self._clients = [], []

    def set(self, **settings):
        """`set(limits_max_rounds=3)` sets PERDURE_LIMITS_MAX_ROUNDS; None unsets it."""
        for name, value in settings.items():
            self.env[f"PERDURE_{name.upper()}"] = str(value)
            if value is None:
                del self.env[f"PERDURE_{name.upper()}"]

    def configure(self, toml):
        self.home.root.mkdir(parents=True, exist_ok=True)
        (draft := self.root / "config.draft").write_text(toml)
        draft.replace(self.home.config)

    def before_each_process(self, code):
        """Python that every process of the stack runs first."""
        (self.root / "sitecustomize.py").write_text(code)
        self.env["PYTHONPATH"] = str(self.root)

    def spawn(self, *args, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = {"env": self.env, "cwd": self.workspace, **pipes, **options}
        self._children.append(child := subprocess.Popen([PROGRAM, *map(str, args)], **options))
        return child

    def finish(self, child, code=0, input=None):
        """Wait for a spawned command, and return it with `stdout` and `stderr` as text."""
        out, err = (data.decode() if data else "" for data in child.communicate(input, timeout=PATIENCE_S))
        assert child.returncode == code, (
            f"exit {child.returncode}\n{out[-2000:]}\n{err[-2000:]}\n{self.process_log()[-3000:]}"
        )
        assert "Traceback" not in err, err
        return subprocess.CompletedProcess(child.args, code, out, err)

    def cli(self, *args, code=0, input=None, **options):
        stdin = subprocess.DEVNULL if input is None else subprocess.PIPE
        return self.finish(self.spawn(*args, stdin=stdin, **options), code, input)

    def json(self, *args, code=0):
        return json.loads(self.cli(*args, "--json", code=code).stdout)

    def start(self, prompt, *options, session="a"):
        return self.spawn("run", "--json", "-s", session, *options, prompt)

    def result(self, child, code=0):
        return json.loads(self.finish(child, code).stdout)

    def run(self, prompt, *options, session="a", code=0):
        return self.result(self.start(prompt, *options, session=session), code)

    def client(self, worker="loop"):
        """A connection from this process, far cheaper than a command. It starts the stack, and again if it dies."""
        launcher = Launcher(self.home, self.env)
        launcher.connect(worker)
        self._clients.append((client := Client(self.home, worker, launcher.tend), launcher))
        return client

    def records(self, session="a", kind=None):
        """The log as `jq` would read it."""
        log = Log(self.home, session)
        lines = [line for segment in log.segments for line in log.path(segment).read_bytes().split(b"\n")[:-1]]
        return [record for record in map(json.loads, lines) if kind in (None, record["kind"])]

    def state(self, session="a"):
        return Log(self.home, session).state()

    def process_log(self):
        path = self.home.logs / "perdure.jsonl"
        return path.read_text() if path.is_file() else ""

    def status(self):
        return control.ask(self.home, control.Inspect())

    def pids(self):
        """By name, once every worker is running."""

        def ready():
            status = self.status()
            return status and status.zygote and all(w.state == "running" for w in status.workers) and status

        status = wait_for(ready, "every worker to run")
        return {"supervisor": status.pid, "zygote": status.zygote, **{w.name: w.pid for w in status.workers}}

    def kill(self, *names, sign=signal.SIGKILL):
        """Signal the named processes, or with "all" the supervisor, zygote and workers. Waits for a SIGKILL to land."""
        pids = self.pids()
        names = sorted(pids if names == ("all",) else names, key=lambda name: name == "supervisor")
        victims = [psutil.Process(pids[name]) for name in names]
        if sign == signal.SIGKILL and "supervisor" in names[1:]:
            victims[-1].suspend()  # and it dies last, so that neither side replaces the other between two signals
        for victim in victims:
            with suppress(psutil.NoSuchProcess):
                victim.send_signal(sign)
        if sign == signal.SIGKILL:
            wait_for(lambda: not any(map(_is_alive, victims)), "the victims to die")
            wait_for(lambda: not (now := self.status()) or not {w.pid for w in now.workers} & {v.pid for v in victims})

    def processes(self):
        """Every live process that names this folder in its arguments, environment or working folder."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                marks = [*process.cmdline(), *process.environ().values(), process.cwd()]
                if process.pid != os.getpid() and any(str(self.root) in mark for mark in marks):
                    found.append(process)
        return found

    def running(self, module):
        """Those of its processes that have this in their command line."""
        found = []
        for process in self.processes():
            with suppress(psutil.Error):
                found += [process] * (module in " ".join(process.cmdline()))
        return found

    def close(self):
        for child in self._children:
            child.kill()
            child.wait()
            for pipe in filter(None, (child.stdin, child.stdout, child.stderr)):
                with suppress(OSError):
                    pipe.close()
        for client, launcher in self._clients:
            client.link.close()
            launcher.leave()
        try:
            Launcher(self.home, self.env).down()
        finally:
            for process in self.processes():
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            shutil.rmtree(self.root, ignore_errors=True)


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    return False
