"""The environment of commands: the variables of the terminal that asked, and a few of the stack's own."""

import os
from collections.abc import Collection, Mapping

from ....protocol.settings.environment import OF_THE_STACK, of_terminal
from ....protocol.settings.redact import secrets_in

# Nobody is there to page or to answer a prompt.
UNATTENDED = {"TERM": "dumb", "PAGER": "cat", "GIT_PAGER": "cat", "GIT_EDITOR": "true", "GIT_TERMINAL_PROMPT": "0"}


def allowed(more: Collection[str], terminal: Mapping[str, str] | None = None) -> dict[str, str]:
    """`more` is `machine.env`. The stack's own variables stand in where no terminal asked, and for credentials."""
    own = of_terminal(os.environ, more)
    secrets = {name: value for name, value in own.items() if name in more and secrets_in(name, value)}
    account = {name: value for name, value in os.environ.items() if name in OF_THE_STACK}
    asked = of_terminal(terminal, more) if terminal else own
    return {"PATH": os.defpath, "LANG": "C.UTF-8"} | account | secrets | asked
