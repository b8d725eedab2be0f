"""One machine's way to the proxy: what its commands are told, which hosts they are granted, and what came of it."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from ...protocol.errors import PerdureError
from ...protocol.messages.calls import Invocation, Outcome
from ...protocol.messages.visits import facts_of, notes_on
from ...protocol.rules.hosts import Host
from ...protocol.settings import Secret
from ...protocol.settings.environment import CERTIFICATES
from ...protocol.store import visits
from ..runtime import Worker
from . import grants, hints
from .backends.base import MachineDriver, Spec
from .connection import Connection
from .guest.network import CHANNEL_S
from .host_process import START_S
from .interface import Lost
from .proxy_client import ProxyClient

PORT = 15128  # on a machine's own loopback
STANDING = "standing"  # in place of a call's id, among the grants
PAUSE_S = 0.05  # between two of a guest's requests for the proxy
FAILED_PAUSE_S = 2.0
MAX_WORD_CHARACTERS = 64

_LOOPBACK = "localhost,127.0.0.1,::1"
_FOR_HTTPS = ["https_proxy", "HTTPS_PROXY"]
_FOR_HTTP = ["http_proxy", "HTTP_PROXY"]
_FOR_CERTIFICATES = [*sorted(CERTIFICATES - {"SSL_CERT_DIR"}), "npm_config_cafile"]

log = logging.getLogger(__name__)


class MachineNetwork:
    def __init__(
        self, worker: Worker, proxy: ProxyClient, driver: MachineDriver, spec: Spec, guest: Connection
    ) -> None:
        self._worker = worker
        self._proxy = proxy
        self._driver = driver
        self._spec = spec
        self._guest = guest
        self._grants = driver.folder / f"{spec.epoch}.grants"
        self._told: object = None  # what the guest's ports and variables were last made from

    async def before(self, call: Invocation) -> None:
        """A job gets the standing hosts anew with each later call, so that one which is taken back goes."""
        if self._spec.is_confined:
            own = [host for host in call.hosts if host not in call.standing_hosts]
            grants.change(self._grants, call.id, own if call.arguments.get("background") else call.hosts)
            grants.change(self._grants, STANDING, call.standing_hosts)
        try:
            await self.update()
        except PerdureError:
            self.revoke(call.id)
            raise

    async def update(self) -> None:
        """A machine with the whole network needs the proxy only for secrets."""
        await self._proxy.update()
        settings = self._worker.settings
        ports: dict[str, int] = {}
        if self._spec.is_confined:
            hosts = map(Host.parse, (*settings.machine.allow_hosts, *grants.hosts(self._grants)))
            ports = {"": PORT} | {str(host): host.port for host in hosts if host.is_loopback and host.port}
        elif settings.secrets:
            ports = {"": 0}
        if self._told != (ports, settings.secrets):
            await self._guest.ask("network", START_S, ports=ports, **await self._variables(settings.secrets))
            self._told = ports, settings.secrets

    def after(self, call: Invocation, outcome: Outcome) -> Outcome:
        if not (outcome.status == "ok" and call.arguments.get("background")):
            self.revoke(call.id)
        made = visits.read(self._worker.home, self._spec.owner.uid, call.dispatched)
        return hints.noted(replace(outcome, facts=outcome.facts | facts_of(made)), notes_on(made))

    def revoke(self, call: str) -> None:
        with suppress(OSError):
            grants.change(self._grants, call, [])

    async def _variables(self, secrets: Mapping[str, Secret]) -> dict[str, Any]:
        spec = self._spec
        file = self._driver.certificate_file(spec)
        variables = {"NODE_USE_ENV_PROXY": "1"}
        if spec.is_confined or spec.backend == "qemu":  # its loopback is its own
            variables |= {"no_proxy": _LOOPBACK, "NO_PROXY": _LOOPBACK}
        certificates = ""
        if secrets:
            if isinstance(given := await self._proxy.ask("placeholders", START_S), str):
                raise PerdureError("storage", f"The proxy could not make its certificate: {given}.", "Nothing was run.")
            certificates = given["certificates"]
            variables |= dict.fromkeys(_FOR_CERTIFICATES, file) | _for_git(secrets) | given["variables"]
        return {
            "proxy_variables": _FOR_HTTPS + _FOR_HTTP * spec.is_confined,
            "variables": variables,
            "certificates": certificates,
            "certificate_file": file,
        }

    async def bring_proxy_when_needed(self) -> None:
        """Until the machine ends. A guest of an earlier release answers None."""
        spec = self._spec
        machine = {"uid": spec.owner.uid, "is_confined": spec.is_confined, "grants": str(self._grants)}
        address = str(self._driver.address(spec, "proxy"))
        with suppress(Lost):
            while isinstance(word := await self._guest.await_news("await_need"), str):
                try:
                    word = word.encode("ascii", "replace").decode()[:MAX_WORD_CHARACTERS]
                    is_up = await self._proxy.ask("serve", 3 * CHANNEL_S, word=word, address=address, **machine)
                except PerdureError as error:
                    log.warning("%s", error.problem.message, extra={"session": spec.owner.session})
                    is_up = False
                await asyncio.sleep(PAUSE_S if is_up else FAILED_PAUSE_S)


def _for_git(secrets: Mapping[str, Secret]) -> dict[str, str]:
    """So that a plain `git push` works. The empty helper keeps the user's own from storing the placeholder."""
    owners = {str(Host.parse(host)): name for name, secret in reversed(list(secrets.items())) for host in secret.hosts}
    variables: dict[str, str] = {}
    for host, name in owners.items():
        helper = f'!f() {{ echo "password=${name}"; }}; f'
        for key, value in (("username", "x-access-token"), ("helper", ""), ("helper", helper)):
            number = len(variables) // 2
            variables |= {
                f"GIT_CONFIG_KEY_{number}": f"credential.https://{host}.{key}",
                f"GIT_CONFIG_VALUE_{number}": value,
            }
    return variables | {"GIT_CONFIG_COUNT": str(len(variables) // 2)}
