"""How the channels are doing, and a test of one."""

from aiohttp import web
from msgspec import Struct

from .....protocol.messages.channels import ChannelHealth, ChannelTried, TryChannel
from .....protocol.paths import new_key
from ..bodies import read_label
from ..server import SERVER, derived_key
from .endpoints import Endpoints
from .sessions import KEY

endpoints = Endpoints()


class ChannelList(Struct):
    channels: list[ChannelHealth]


class Tested(Struct):
    account: str
    chat: str


@endpoints.on("GET", "/channels")
async def list_channels(request: web.Request) -> ChannelList:
    """List the channels by name, with the state and the backlog of each."""
    return ChannelList((await request.app[SERVER].channels()).channels)


@endpoints.on("POST", "/channels/{name}/test", header=KEY)
async def test_channel(request: web.Request, name: str) -> Tested:
    """Send a message to the channel's chat for reports. If that fails, the error says why."""
    key = derived_key(read_label(request, KEY) or new_key(), "test")
    tried = await request.app[SERVER].transport.call(TryChannel(name, key), ChannelTried)
    return Tested(tried.account, tried.chat)
