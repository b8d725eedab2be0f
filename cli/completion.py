"""`completion`."""

import os

import click
from click.shell_completion import get_completion_class

SHELLS = ("bash", "zsh", "fish")


@click.command()
@click.argument("shell", required=False, type=click.Choice(SHELLS))
@click.pass_context
def completion(ctx: click.Context, shell: str | None) -> None:
    """Print the script that completes commands, options and session ids. The default shell is that of $SHELL.

    \b
    bash, in ~/.bashrc:              eval "$(perdure completion bash)"
    zsh, in ~/.zshrc after compinit: eval "$(perdure completion zsh)"
    fish, once:                      perdure completion fish > ~/.config/fish/completions/perdure.fish
    """
    completer = get_completion_class(shell or os.path.basename(os.environ.get("SHELL", "")))
    if completer is None:
        raise click.UsageError(f"$SHELL names none of {', '.join(SHELLS)}. Name one, as in `perdure completion bash`.")
    click.echo(completer(ctx.find_root().command, {}, "perdure", "_PERDURE_COMPLETE").source())
