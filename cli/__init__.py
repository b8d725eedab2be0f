"""The `perdure` command: presentation only, one module for each group of commands."""

import sys


def main() -> None:
    if sys.argv[1:] == ["acp"]:  # an editor is waiting, and the relay has no use for click
        from .acp.relay import main as relay

        relay(None)
    else:
        from .root import perdure

        perdure(prog_name="perdure")
