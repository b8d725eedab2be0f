"""What the commands of `routine` share."""

import os

import click

from ...protocol.paths import Home
from ...protocol.store import routine_file


def complete_name(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
    home = Home.find(os.environ, ctx.find_root().params.get("profile"), must_exist=False)
    return sorted(name for name in routine_file.names(home) if name.startswith(incomplete))


name_argument = click.argument("name", shell_complete=complete_name)
