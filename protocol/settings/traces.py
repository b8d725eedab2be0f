"""What `[traces]` may hold, and the advice that the memory worker and the doctor both give about it."""

from collections.abc import Iterator
from urllib.parse import urlsplit

from . import Traces
from .overrides import header_faults

NO_EXTRA = "traces.endpoint is set, but OpenTelemetry's exporter is not installed."
INSTALL = "Install Perdure with its `traces` extra."

_PATH = "/v1/traces"
_GRPC_PORT = 4317
_EXAMPLE = 'Write it like "http://localhost:4318". Traces go over OTLP/HTTP, not gRPC.'


def trace_faults(traces: Traces) -> Iterator[tuple[str, str, str]]:
    """The key, what is wrong with it, and what to do. A value is never quoted, since it may hold a password."""
    yield from (("headers", fault, hint) for fault, hint in header_faults(traces.headers))
    if not traces.endpoint:
        return
    if not traces.endpoint.startswith(("http://", "https://")):
        yield "endpoint", "does not begin with http:// or https://", _EXAMPLE
    elif any(mark in traces.endpoint for mark in "@?#"):
        yield "endpoint", "has a user, a query or a fragment", "Remove that. Credentials go in traces.headers."
    elif not _is_address(traces.endpoint):
        yield "endpoint", "is not a valid address", _EXAMPLE


def traces_url(endpoint: str) -> str:
    return endpoint.rstrip("/").removesuffix(_PATH) + _PATH


def advice(endpoint: str) -> str:
    """About an endpoint that is valid, and probably a mistake."""
    if urlsplit(endpoint).port == _GRPC_PORT:
        return f"Port {_GRPC_PORT} is usually gRPC's. Give traces.endpoint the port for OTLP/HTTP, usually 4318."
    return ""


def _is_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(parts.hostname) and parts.port != 0 and url.isprintable() and " " not in url
    except ValueError:
        return False
