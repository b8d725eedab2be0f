"""The check of `[traces]`. Nothing is sent."""

from collections.abc import Iterator
from importlib import import_module

from ....protocol.settings import Traces
from ....protocol.settings.traces import INSTALL, NO_EXTRA, advice, traces_url
from .findings import Finding

CHECK = "traces"


def examine(traces: Traces) -> Iterator[Finding]:
    if not traces.endpoint:
        return
    try:
        import_module("opentelemetry.exporter.otlp.proto.http.trace_exporter")
    except ImportError:
        yield Finding(CHECK, "failed", NO_EXTRA, INSTALL)
        return
    message = f"Ended turns are for {traces_url(traces.endpoint)}, which was not tried."
    remedy = advice(traces.endpoint)
    yield Finding(CHECK, "warning" if remedy else "ok", message, remedy)
