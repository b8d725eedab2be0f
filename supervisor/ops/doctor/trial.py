"""The model, tool calling and the sandbox, tried by real workers on a throwaway stack with the user's settings.

No call of the model's is run: each is denied. The machine is given one command of our own, without the model, so
that either can be tried while the other is broken.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import asdict, replace

from ....protocol.client import Event, Perdure
from ....protocol.errors import PerdureError
from ....protocol.messages import loop, vm
from ....protocol.messages.calls import Invocation, Outcome
from ....protocol.session import records as r
from ....protocol.session.tools import Run, uses
from ....protocol.settings import Backend, Model, Settings
from ....protocol.settings.redact import conceal
from .. import local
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
        with (
            throwaway_stack("doctor", tables) as stack,
            Perdure(stack.home.root, environ=stack.environ, timeout_s=timeout_s) as perdure,
        ):
            yield Trial(perdure, settings, timeout_s)
    except OSError as error:
        message = f"Could not keep a throwaway stack: {error}."
        raise PerdureError("storage", message, "Set TMPDIR to a folder that you can write.") from error


class Trial:
    def __init__(self, perdure: Perdure, settings: Settings, timeout_s: float) -> None:
        self._perdure = perdure
        self._settings = settings
        self._timeout_s = timeout_s
        self._workspace = perdure.home.root.with_name("workspace")
        self._workspace.mkdir()

    def model(self, name: str | None = None) -> list[Finding]:
        """Whether `[model]`, or `[models.NAME]`, answers; and then a warning, if it is to be shut down."""
        check = "model"
        model = self._settings.model
        table = ""
        if name is not None:
            check = f"models.{name}"
            model = self._settings.models[name]
            table = f"m{list(self._settings.models).index(name)}"
        try:
            title = self._ready_local() if model.provider == "local" else f"{model.name} at {conceal(model.base_url)}"
            begun = time.monotonic()
            events = self._turn(GREETING, table)
        except PerdureError as error:
            return [failed(check, error.problem, _CHOOSE_A_SERVER)]
        message = f"{title} answered in {time.monotonic() - begun:.1f} s."
        if meter := events[-1].meter:
            message += f" Its window is taken as {meter.window:,} tokens."
        if misses := [event.record for event in events if isinstance(event.record, r.Miss)]:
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
            return self._perdure.request(loop.ListModels(table), loop.ModelList)
        return loop.ModelList()

    def tool_call(self) -> Finding:
        try:
            events = self._turn(ERRAND)
        except PerdureError as error:
            return failed("tool calling", error.problem, _ENABLE_TOOLS)
        records = [event.record for event in events]
        if any(isinstance(record, r.Question) and uses(record.about, Run) for record in records):
            return Finding("tool calling", "ok", "The model called `run`, and its server accepted the result.")
        results = [record.text for record in records if isinstance(record, r.Result)]
        said = events[-1].result.text if events[-1].result else ""
        what = f"made no usable call: {results[0][:200]}" if results else f"only said: {said[:200]!r}"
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
        session = self._perdure.session(workspace=self._workspace).info()
        owner = vm.Owner(session.session, session.uid, session.workspace, "")
        call = Invocation(
            f"{session.uid}-0-0", session.session, 1, session.workspace, Run.tool_name, {"command": COMMAND}
        )
        epoch = self._perdure.request(vm.Prepare(owner, call, backend), vm.Prepared, "vm").epoch
        outcome = self._perdure.request(vm.Execute(owner, call, epoch), Outcome, "vm")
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

    def _turn(self, prompt: str, model: str = "") -> list[Event]:
        """The last event is the turn's end. The client denies every call."""
        session = self._perdure.session(workspace=self._workspace)
        if model:
            session.configure(model=model)
        deadline = time.time() + self._timeout_s
        events = []
        for event in session.stream(prompt):
            events.append(event)
            if isinstance(event.record, r.Miss) and event.record.retry_at > deadline:
                raise PerdureError.of(event.record.problem)  # which says more than a timeout would
            if event.result and event.result.refusal and not event.result.error:
                message = f"The model refused a harmless prompt: {event.result.refusal}"
                raise PerdureError("model_refused", message, "Check the provider's filters, or choose another model.")
        return events
