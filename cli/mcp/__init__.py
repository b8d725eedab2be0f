"""`mcp`: the servers whose tools the agent is offered."""

import click

from .adding import add, remove
from .login import login, logout


@click.group()
def mcp() -> None:
    """Add MCP servers, log in to them, and see what they offer."""


mcp.add_command(add)
mcp.add_command(remove)
mcp.add_command(login)
mcp.add_command(logout)
