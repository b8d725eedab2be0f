"""`mcp`: the servers whose tools the agent is offered."""

import click


@click.group()
def mcp() -> None:
    """Add MCP servers, log in to them, and see what they offer."""
