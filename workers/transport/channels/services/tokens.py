"""A channel's token, read again each time that a service connects."""

import asyncio

from .....protocol.errors import PerdureError
from .....protocol.settings import Channel
from .....protocol.settings.config import token_of
from ..interface import ServiceError


async def read_token(config: Channel) -> str:
    try:
        return await asyncio.to_thread(token_of, config)
    except PerdureError as error:
        raise ServiceError("service", error.problem.message, error.problem.hint) from error
