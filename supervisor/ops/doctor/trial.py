"""The model, tool calling and the sandbox, tried by real workers on a throwaway stack with the user's settings.

No call of the model's is run: each is denied. The machine is given one command of our own, without the model, so
that either can be tried while the other is broken.
"""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from msgspec.structs import asdict, replace

from ....protocol.errors import PerdureError, Problem
from ....protocol.messages import loop, vm
from ....protocol.messages.calls import Invocation, Outcome
from ....protocol.messages.events import Ended, Logged
from ....protocol.paths import new_key, new_session_id
from ....protocol.session import records as r
from ....protocol.session.tools import Run, uses
from ....protocol.settings import Backend, Model, Settings
from ....protocol.settings.redact import conceal
from ....protocol.wire.blocking import Client
from ....protocol.wire.frames import Message
from ....protocol.wire.link import M, expect
from .. import local
from ..stack import Stack
from ..throwaway import throwaway_stack
from .findings import Finding, failed

CHECKS = ("sandbox", "model", "tool calling")
TIMEOUT_S = 120
ORPHAN_S = 60  # past the timeout, a request ends by itself even if the doctor was killed
NAMED = 5  # models, in place of one that is to be shut down
GREETING = "Reply with the one word: ready"
COMMAND = "echo perdure"
ERRAND = f"Use the run tool to run this command: {COMMAND}"

_CHOOSE_A_SERVER = "Check model.base_url and model.name with `perdure config show`."
_ENABLE_TOOLS = (
    "Choose a model that can call tools. Start llama.cpp with --jinja, and vLLM with --enable-auto-tool-choice and a "
    "--tool-call-parser. For Ollama, raise OLLAMA_CONTEXT_LENGTH."
)


def everything(settings: Settings, timeout_s: float) -> Iterator[Finding]:
    try:
        with _trial(settings, timeout_s, rounds=2) as trial:
            yield trial.machine(settings.machine.backend)
            yield from (findings := trial.model())
            if findings[0].status == "ok":
                yield trial.tool_call()
            else:
                yield Finding("tool calling", "skipped", "The model must answer first.")
            for name in settings.models:
                yield from trial.model(name)
    except PerdureError as error:
        yield failed("stack", error.problem)


def one_request(settings: Settings, timeout_s: float) -> list[Finding]:
    with _trial(settings, timeout_s, rounds=1) as trial:
        return trial.model()


def offered(model: Model, timeout_s: float) -> loop.ModelList:
    with _trial(Settings(model=model), timeout_s, rounds=1) as trial:
        return trial.offered()


@contextmanager
def _trial(settings: Settings, timeout_s: float, rounds: int) -> Iterator["Trial"]:
    """Of the user's settings, those under test: no port, no MCP server, no mirror, and no fallback to hide a fault.

    Retries stay as they are, so that a server that `run` can use passes.
    """

    def alone(model: Model) -> dict[str, object]:
        return asdict(replace(model, fallback=(), stall_s=min(model.stall_s, timeout_s + ORPHAN_S)))

    tables = {
        "model": alone(settings.model),
        **{f"models.m{number}": alone(model) for number, model in enumerate(settings.models.values())},
        "local": asdict(settings.local),
        "machine": asdict(replace(settings.machine, backend="host")),  # `Trial.machine` names the user's own
        "tools": {"approval": "ask", "question_s": timeout_s},
        "limits": {"max_rounds": rounds, "max_retries": settings.limits.max_retries},
        "memory": {"embeddings": "off"},
    }
    try:
        with throwaway_stack("doctor", tables) as stack:
            yield Trial(stack, settings, timeout_s)
    except OSError as error:
        message = f"Could not keep a throwaway stack: {error}."
        raise PerdureError("storage", message, "Set TMPDIR to a folder that you can write.") from error


class Trial:
    def __init__(self, stack: Stack, settings: Settings, timeout_s: float) -> None:
        self._stack, self._settings, self._timeout_s = stack, settings, timeout_s
        self._workspace = stack.home.root.with_name("workspace")
        self._workspace.mkdir()

    def model(self, name: str | None = None) -> list[Finding]:
        """Whether `[model]`, or `[models.NAME]`, answers; and then a warning, if it is to be shut down."""
        check, model, table = "model", self._settings.model, ""
        if name is not None:
            check, model = f"models.{name}", self._settings.models[name]
            table = f"m{list(self._settings.models).index(name)}"
        try:
            title = self._ready_local() if model.provider == "local" else f"{model.name} at {conceal(model.base_url)}"
            begun = time.monotonic()
            records, ended = self._turn(GREETING, table)
        except PerdureError as error:
            return [failed(check, error.problem, _CHOOSE_A_SERVER)]
        message = f"{title} answered in {time.monotonic() - begun:.1f} s."
        if ended.meter:
            message += f" Its window is taken as {ended.meter.window:,} tokens."
        if misses := [record for record in records if isinstance(record, r.Miss)]:
            message += f" That took {len(misses) + 1} requests: {misses[-1].problem.message}"
        findings = [Finding(check, "ok", message)]
        offered = self.offered(table)
        if offered.warning:
            others = ", ".join([other for other in offered.names if other != model.name][:NAMED])
            remedy = f"Set {check}.name to another model{others and f', such as {others}'}."
            findings.append(Finding(check, "warning", offered.warning, remedy))
        return findings

    def offered(self, table: str = "") -> loop.ModelList:
        """Empty if the server will not say, which is no fault."""
        with suppress(PerdureError):
            return self._call("loop", loop.ListModels(table), loop.ModelList)
        return loop.ModelList()

    def tool_call(self) -> Finding:
        try:
            records, ended = self._turn(ERRAND)
        except PerdureError as error:
            return failed("tool calling", error.problem, _ENABLE_TOOLS)
        if any(isinstance(record, r.Question) and uses(record.about, Run) for record in records):
            return Finding("tool calling", "ok", "The model called `run`, and its server accepted the result.")
        results = [record.text for record in records if isinstance(record, r.Result)]
        what = f"made no usable call: {results[0][:200]}" if results else f"only said: {ended.text[:200]!r}"
        return Finding("tool calling", "failed", f"Asked to call `run`, the model {what}", _ENABLE_TOOLS)

    def machine(self, backend: Backend) -> Finding:
        try:
            if backend != "auto":
                return self._run_in(backend)
            try:
                return self._run_in("sandbox")
            except PerdureError as error:
                if error.problem.type != "machine_unavailable":
                    raise
                self._run_in("host")
                message = f"Commands will run on the host, with no isolation. {error}"
                return Finding("sandbox", "warning", message, error.problem.hint)
        except PerdureError as error:
            return failed("sandbox", error.problem, "Choose another machine.backend.")

    def _run_in(self, backend: Backend) -> Finding:
        session = self._open()
        owner = vm.Owner(session.session, session.uid, session.workspace, "")
        call = Invocation(
            f"{session.uid}-0-0", session.session, 1, session.workspace, Run.tool_name, {"command": COMMAND}
        )
        epoch = self._call("vm", vm.Prepare(owner, call, backend), vm.Prepared).epoch
        outcome = self._call("vm", vm.Execute(owner, call, epoch), Outcome)
        if outcome.facts.get("exit_code") != 0:
            raise PerdureError("machine_failed", f"`{COMMAND}` failed in the {backend} back end: {outcome.text[:500]}")
        where = {"host": "on the host, with no isolation, as machine.backend says", "qemu": "in a virtual machine"}
        return Finding("sandbox", "ok", f"A command ran {where.get(backend, 'in a bubblewrap sandbox')}.")

    def _ready_local(self) -> str:
        try:
            name = local.command(self._settings, "")[1].model.name
        except PerdureError as error:
            hint = f"{error.problem.hint} To use another provider, run `perdure init`."
            raise PerdureError.of(replace(error.problem, hint=hint)) from error
        return f"{name} on llama.cpp"

    def _turn(self, prompt: str, model: str = "") -> tuple[list[r.AnyRecord], Ended]:
        session, records = self._open().session, []
        if model:
            self._call("loop", loop.Configure(session, new_key(), model), loop.SessionInfo)
        deadline = time.time() + self._timeout_s
        for event in self._stream("loop", loop.Turn(session, new_key(), prompt)):
            if isinstance(event, Logged):
                records.append(event.record)
                if isinstance(event.record, r.Question):
                    self._call("loop", loop.Decide(session, event.record.seq, "deny"), Message)
                elif isinstance(event.record, r.Miss) and event.record.retry_at > deadline:
                    raise PerdureError.of(event.record.problem)  # which says more than a timeout would
        ended = expect(event, Ended)
        if ended.end.problem:
            raise PerdureError.of(ended.end.problem)
        if ended.end.refusal:
            message = f"The model refused a harmless prompt: {ended.end.refusal}"
            raise PerdureError("model_refused", message, "Check the provider's filters, or choose another model.")
        return records, ended

    def _open(self) -> loop.SessionInfo:
        return self._call("loop", loop.Open(new_session_id(), new_key(), str(self._workspace)), loop.SessionInfo)

    def _call(self, worker: str, request: Message, kind: type[M]) -> M:
        *_, last = self._stream(worker, request)
        return expect(last, kind)

    def _stream(self, worker: str, request: Message) -> Iterator[Message]:
        """As `Client.stream`, with a deadline."""
        client, deadline = Client(self._stack.home, worker, self._stack.tend), time.monotonic() + self._timeout_s
        answers: deque[tuple[Message, bool]] = deque()
        with closing(client.link):
            client.link.send(request, lambda answer, final: answers.append((answer, final)))
            final = False
            while not final:
                while not answers:
                    if (left_s := deadline - time.monotonic()) <= 0:
                        raise PerdureError.of(self._too_slow())
                    client.wait(left_s)
                answer, final = answers.popleft()
                yield expect(answer, Message)

    def _too_slow(self) -> Problem:
        return Problem("timeout", f"No answer came in {self._timeout_s:g} s.", "If it is only slow, raise --timeout.")
