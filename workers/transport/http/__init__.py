"""HTTP: an OpenAI-compatible endpoint, a session API, a console and metrics. It is off unless a port is set."""

from .listener import serve_http

__all__ = ["serve_http"]
