"""The check of `[secrets]`. It runs no secret's command, since one may ask for a passphrase."""

from collections.abc import Iterator

from ....protocol.rules.hosts import Access, Host
from ....protocol.settings import Settings
from ....protocol.settings.config import key_in_file
from .findings import Finding


def examine(settings: Settings) -> list[Finding]:
    if not settings.secrets:
        return []
    well = Finding("secrets", "ok", f"Commands get a placeholder for {', '.join(settings.secrets)}.")
    return list(_faults(settings)) or [well]


def _faults(settings: Settings) -> Iterator[Finding]:
    machine = settings.machine
    allowed = Access.of(machine.allow_hosts)
    for name, secret in settings.secrets.items():
        try:
            if secret.file:
                key_in_file(secret.file)
        except (OSError, ValueError) as error:
            message = f"The secret {name} cannot be read from {secret.file}: {getattr(error, 'strerror', error)}."
            yield Finding("secrets", "failed", message, "Put it in that file, alone on one line.")
        if machine.backend == "host":
            message = f"With no sandbox, a command can get the secret {name} from where it is kept."
            yield Finding("secrets", "warning", message, 'Set machine.backend = "sandbox".')
        elif not machine.network and not any(allowed.allows(Host.parse(host)) for host in secret.hosts):
            message = f"No host of the secret {name} is allowed, so each use of it needs a person's answer."
            yield Finding("secrets", "warning", message, f"Add {secret.hosts[0]} to machine.allow_hosts.")
