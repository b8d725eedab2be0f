"""The vm worker: it causes every side effect, in a machine or through an MCP server."""
