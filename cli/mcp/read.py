"""`mcp list` and `mcp test`."""

import click
from msgspec.structs import asdict

from ...protocol.paths import Home
from ...protocol.text import counted, one_line, printable
from ..common import client_of, emit_json, json_option, pass_home, say
from ..table import print_table

ABOUT_CHARACTERS = 200


@click.command("list")
@json_option
@pass_home
def list_(home: Home, as_json: bool) -> None:
    """Show each server of the settings, and how it is doing. Nothing is started."""
    found = client_of(home).servers.list()
    if as_json:
        emit_json(found)
    elif not found:
        say("There is no MCP server. `perdure mcp add` adds one.")
    else:
        rows = [
            (
                one.name,
                one.state,
                "-" if one.tools is None else str(one.tools),
                "yes" * one.has_login or "-",
                one.address,
            )
            for one in found
        ]
        print_table(("SERVER", "STATE", "TOOLS", "LOGIN", "COMMAND OR URL"), rows, numeric=["TOOLS"])
        for one in found:
            if one.problem:
                say(one_line(f"{one.name}: {one.problem}"))


@click.command()
@click.argument("name")
@click.option("--restart", is_flag=True, help="Stop it first, as after a change to its code. Not during a call.")
@json_option
@pass_home
def test(home: Home, name: str, restart: bool, as_json: bool) -> None:
    """Start the server NAME, or reach it, and show its tools and instructions. No tool is called."""
    tried = client_of(home).servers.test(name, restart=restart)
    if as_json:
        emit_json(asdict(tried))
        return
    if tried.tools:
        print_table(("TOOL", "ABOUT"), [(tool.name, tool.description[:ABOUT_CHARACTERS]) for tool in tried.tools])
    if tried.instructions:
        click.echo(f"\nIts instructions:\n{printable(tried.instructions)}")
    for notice in tried.notices:
        say(notice)
    say(one_line(f"{name} answered in {tried.seconds:.1f} s, with {counted(len(tried.tools), 'tool')}."))
