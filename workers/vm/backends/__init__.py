"""The back ends by name, each imported on first use, and what `auto` stands for."""

import importlib
from contextlib import suppress

from ....protocol.errors import PerdureError
from ....protocol.messages.vm import Owner
from ....protocol.paths import Home
from ....protocol.settings import Backend
from .base import MachineDriver

CLASSES: dict[Backend, str] = {"host": "Host", "sandbox": "Sandbox", "qemu": "Qemu"}  # each in the module of its name


class MachineDrivers:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._made: dict[Backend, MachineDriver] = {}

    def __getitem__(self, backend: Backend) -> MachineDriver:
        if backend not in self._made:
            module = importlib.import_module(f"{__package__}.{backend}")
            self._made[backend] = getattr(module, CLASSES[backend])(self._home)
        return self._made[backend]

    async def forget(self, owner: Owner) -> None:
        """A back end that keeps anything between machines does so in `machines/<its name>/`."""
        for backend in CLASSES:
            if (self._home.machines / backend).is_dir():
                with suppress(OSError):
                    await self[backend].forget(owner)

    async def resolve(self, backend: Backend) -> Backend:
        if backend != "auto":
            return backend
        try:
            await self["sandbox"].check()
        except PerdureError as error:
            if error.problem.type != "machine_unavailable":  # a passing trouble is no reason to give up isolation
                raise
            return "host"
        return "sandbox"
