"""The services behind a channel. Each is a module that implements `../interface.py`."""

from .....protocol.settings import Channel
from ..interface import Service
from .apprise import Apprise
from .matrix import Matrix
from .telegram import Telegram


def service_for(config: Channel, began: float) -> Service:
    """`began` is the monotonic time before which all is history, for a channel that has never listened."""
    if config.kind == "matrix":
        return Matrix(config, began)
    return Telegram(config) if config.kind == "telegram" else Apprise(config)
