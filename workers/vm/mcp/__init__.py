"""The tools of MCP servers. Only `connection` and what it imports load the `mcp` package, which takes a second."""

from .servers import Servers

__all__ = ["Servers"]
