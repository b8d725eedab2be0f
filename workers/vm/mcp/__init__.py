"""The MCP host: the one process that starts MCP servers, or connects to them, and makes their calls.

It runs beside the workers and outlives them, so a server and its calls survive their death. `workers/vm/mcp_client.py`
starts it when a session first has a server, and it ends when it has long been unused. The vm worker imports only
`names` and `store`, since the `mcp` package takes a second to load.
"""
