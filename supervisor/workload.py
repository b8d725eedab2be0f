"""All that the supervisor is told of what it supervises: which children there are, and when they are in use."""

from msgspec.structs import replace

from ..protocol import locks
from ..protocol.paths import WORKERS, Home
from ..protocol.settings import Settings
from ..protocol.store.disk import has_entries

FORKED = WORKERS  # from the zygote


def programs(home: Home, settings: Settings) -> tuple[dict[str, list[str]], Settings]:
    """The other children's commands by name, and the settings with their addresses, as the workers are to have them."""
    if settings.model.provider != "local":
        return {}, settings
    from .ops import local

    if not local.is_ready(settings):
        return {}, replace(settings, model=replace(settings.model, base_url=""))
    path = home.socket("model")
    command, settings = local.command(settings, path.name)
    return {"model": command}, replace(settings, model=replace(settings.model, base_url=f"unix://{path}"))


def is_in_use(home: Home, settings: Settings) -> bool:
    has_clients = bool(settings.http.port or settings.channels) or locks.holder(home.lock("clients")) is not None
    return has_clients or has_entries(home.open_turns) or has_entries(home.running_jobs) or home.routines_due.exists()
