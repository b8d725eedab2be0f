"""Sends spans with OpenTelemetry's own exporter. Imported only when a collector is configured."""

import logging
from collections.abc import Sequence
from io import BytesIO
from typing import Any

import requests
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags
from requests.adapters import HTTPAdapter

from ....protocol.errors import PerdureError
from ....protocol.settings import Traces
from ....protocol.settings.traces import advice, traces_url
from .spans import AGENT, Span

TIMEOUT_S = 10.0  # for one request and the exporter's retries of it

logging.getLogger("opentelemetry.exporter").setLevel(logging.CRITICAL)  # it would log every attempt of an outage


class Collector:
    def __init__(self, settings: Traces) -> None:
        self.settings = settings
        self._adapter = _Adapter()
        session = requests.Session()
        session.auth = lambda request: request  # or a ~/.netrc would replace the header of the settings
        session.mount("http://", self._adapter)
        session.mount("https://", self._adapter)
        headers = {name: value.strip() for name, value in settings.headers.items()}
        url = traces_url(settings.endpoint)
        self._exporter = OTLPSpanExporter(url, headers=headers, timeout=TIMEOUT_S, session=session)
        self._resource = Resource.create({"service.name": AGENT})

    def send(self, spans: Sequence[Span]) -> None:
        """It blocks. Raises PerdureError."""
        self._adapter.fault = "could not be asked"
        result = self._exporter.export([self._readable(span) for span in spans])
        if result is not SpanExportResult.SUCCESS or self._adapter.fault:
            message = f"The collector at {self.settings.endpoint} {self._adapter.fault or 'did not take them'}."
            hint = advice(self.settings.endpoint) or "Check it, and the settings under [traces]."
            raise PerdureError("collector_failed", message, hint)

    def _readable(self, span: Span) -> ReadableSpan:
        return ReadableSpan(
            span.name,
            _context(span.trace, span.id),
            _context(span.trace, span.parent) if span.parent else None,
            self._resource,
            span.attributes,
            [Event(event.name, event.attributes, _nanoseconds(event.time)) for event in span.events],
            kind=SpanKind.CLIENT if span.attributes["gen_ai.operation.name"] == "chat" else SpanKind.INTERNAL,
            status=Status(StatusCode.ERROR if "error.type" in span.attributes else StatusCode.UNSET),
            start_time=_nanoseconds(span.start),
            end_time=_nanoseconds(span.end),
            instrumentation_scope=InstrumentationScope(AGENT),
        )


class _Adapter(HTTPAdapter):
    """The exporter keeps no reason for a failure, reads a body of any size, and takes a redirect for success."""

    fault = ""  # of the latest attempt

    def send(self, *arguments: Any, **options: Any) -> requests.Response:
        try:
            response = super().send(*arguments, **options)
        except requests.Timeout:
            self.fault = f"did not answer in {TIMEOUT_S:g} s"
            raise
        except requests.exceptions.SSLError:
            self.fault = "has no TLS, or a certificate that is not trusted"
            raise
        except requests.RequestException:
            self.fault = "is down, or does not speak HTTP"
            raise
        response.close()
        response.raw = BytesIO()
        if response.status_code >= 300:
            self.fault = f"answered HTTP {response.status_code}"
        elif "html" in response.headers.get("Content-Type", ""):
            self.fault = "answered with a web page"
        else:
            self.fault = ""
        return response


def _context(trace: int, span: int) -> SpanContext:
    return SpanContext(trace, span, is_remote=False, trace_flags=TraceFlags(TraceFlags.SAMPLED))


def _nanoseconds(time: float) -> int:
    return round(time * 1000) * 1_000_000
