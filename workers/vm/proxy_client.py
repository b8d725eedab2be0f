"""The proxy as the vm worker holds it."""

from typing import Any

from ...protocol.messages.calls import Outcome
from ...protocol.messages.vm import Execute, Interrupt, Prepare, Prepared
from ...protocol.settings import Settings
from .host_process import HostProcess

ANSWER_S = 180.0  # far more than the proxy allows a `fetch`


class ProxyClient(HostProcess):
    package = title = "proxy"
    lost = Outcome("unknown", "The proxy died before the download was complete. The request may have reached its host.")

    async def prepare(self, request: Prepare) -> Prepared:
        await self._provide()
        return Prepared(self._epoch, None, is_confined=True)

    async def execute(self, request: Execute) -> Outcome:
        call = request.call
        fields = {
            "name": call.name,
            "arguments": call.arguments | {"uid": request.owner.uid, "rules": call.rules},
            "hosts": call.hosts,
        }
        return await self._outcome(
            "execute", request, ANSWER_S, workspace=call.workspace, limit_s=ANSWER_S, room=call.room, **fields
        )

    async def interrupt(self, request: Interrupt) -> Outcome:
        return await self._outcome("interrupt", request, ANSWER_S)

    def _greeting(self, settings: Settings) -> dict[str, Any]:
        return {"settings": Settings(machine=settings.machine, secrets=settings.secrets)}
