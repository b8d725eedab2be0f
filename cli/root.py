"""The top of the command line. A command's module is imported only when that command is run."""

import importlib
import keyword
import os
import sys
from typing import TYPE_CHECKING, Any

import click

from ..protocol.errors import PerdureError
from ..protocol.text import printable

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# Section, then for each command: its module and its line in `perdure --help`.
COMMANDS = {
    "Talk to the agent": {
        "run": ("run", "Run one turn and print the answer."),
        "chat": ("chat", "Converse in the terminal."),
        "attach": ("run", "Join a running turn."),
        "steer": ("run", "Add words to a running turn."),
        "answer": ("run", "Allow or deny the call that a turn asks about."),
        "wake": ("run", "Have a waiting turn go on now."),
        "cancel": ("run", "Stop a running turn."),
        "queue": ("queue", "List and withdraw queued prompts."),
        "routine": ("routine", "Have work start itself, on a schedule or from a webhook."),
        "channel": ("channel", "Be told of work on your phone, and answer from there."),
        "acp": ("root", "Speak the Agent Client Protocol on stdio."),
        "web": ("web", "Print a link that logs in to the console."),
    },
    "See and manage its work": {
        "sessions": ("sessions", "List, read, diff, undo, fork, rewind and delete sessions."),
        "job": ("job", "List, read and stop background jobs."),
        "usage": ("usage", "Tokens and cost by session, model or day."),
        "memory": ("memory", "Search sessions and manage facts."),
        "machine": ("machine", "Build, inspect and stop machines."),
        "import": ("importing", "Import conversations from another agent."),
    },
    "Operate the stack": {
        "up": ("stack", "Start the supervisor and its workers."),
        "down": ("stack", "Stop every process of the stack."),
        "restart": ("stack", "Load new code, losing no turn."),
        "status": ("status", "Show the workers and the open turns."),
        "top": ("status.top", "Watch the stack live."),
        "logs": ("logs", "Show what the workers printed."),
        "backup": ("backup", "Write the home to one archive."),
        "restore": ("backup", "Fill a home from an archive."),
        "service": ("service", "Run the stack under systemd."),
    },
    "Set up and check": {
        "init": ("init", "Write a config.toml and try the model."),
        "config": ("config", "Show the settings and their sources."),
        "mcp": ("mcp", "Add, list and test MCP servers, and log in to them."),
        "rules": ("rules", "Explain and list the rules for calls."),
        "doctor": ("doctor", "Check the set-up and name each remedy."),
        "completion": ("completion", "Print the script for shell completion."),
        "demo": ("demo", "Watch a real turn survive a kill."),
        "chaos": ("chaos", "Kill processes at random and audit the promises."),
    },
}
_ALL = {name: entry for section in COMMANDS.values() for name, entry in section.items()}


class Root(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_ALL)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _ALL:
            return None
        module = importlib.import_module(f".{_ALL[cmd_name][0]}", __package__)
        command: click.Command = getattr(module, f"{cmd_name}_" if keyword.iskeyword(cmd_name) else cmd_name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _ALL and not args[0].startswith("-") and not ctx.resilient_parsing:
            from ..protocol.settings.schema import nearest

            ctx.fail(f"No such command {args[0]!r}. Did you mean {nearest(args[0], _ALL)!r}?")
        return super().resolve_command(ctx, args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        """From the table: click's own way imports every command, at each press of Tab."""
        from click.shell_completion import CompletionItem

        names = [CompletionItem(name, help=line) for name, (_, line) in _ALL.items() if name.startswith(incomplete)]
        return names + click.Command.shell_complete(self, ctx, incomplete)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _ALL))
        for title, commands in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, (_, summary) in commands.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except PerdureError as error:
            click.echo(f"{click.style('Error:', fg='red', bold=True)} {printable(str(error.problem))}", err=True)
            ctx.exit(1)
        except BrokenPipeError:  # `| head` has all that it wants
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(0)
        except KeyboardInterrupt:
            ctx.exit(130)


@click.group(cls=Root, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.option("--profile", metavar="NAME", help="Use profiles/NAME inside the home as the home.")
@click.version_option(package_name="perdure", message="%(prog)s %(version)s")
@click.pass_context
def perdure(ctx: click.Context, profile: str | None) -> None:
    """A runtime for AI agents that does not lose their work.

    State is kept in $PERDURE_HOME (default ~/.perdure). Exit codes: 0 success, 1 failure, 2 misuse.
    """
    if os.environ.get("NO_COLOR"):
        ctx.color = False


@click.command()
@click.argument("set_up", metavar="[init]", type=click.Choice(["init"]), required=False)
@click.pass_context
def acp(ctx: click.Context, set_up: str | None) -> None:
    """Speak the Agent Client Protocol on stdio, for an editor. Starts the stack if needed.

    `perdure acp init` is what an editor runs in a terminal to have a model set up.
    """
    if set_up:
        from .init import init

        ctx.invoke(init, for_editor=True)
    else:
        from .acp.relay import main

        main(ctx.find_root().params["profile"])
