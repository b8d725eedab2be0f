"""`mcp`: the servers whose tools the agent is offered."""

import click

from .adding import add, remove
from .login import login, logout
from .read import list_, test


@click.group()
def mcp() -> None:
    """Add MCP servers, log in to them, and see what they offer."""


for command in (add, list_, test, login, logout, remove):
    mcp.add_command(command)
