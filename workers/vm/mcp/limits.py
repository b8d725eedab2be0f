"""OpenAI and Azure refuse a whole request for too many tools, and with some models for one long description."""

from urllib.parse import urlsplit

from msgspec.structs import replace

from ....protocol.messages.vm import ToolList
from ....protocol.session.records import Tool
from ....protocol.session.tools import TOOLS
from ....protocol.settings import Settings

MAX_TOOLS = 128
MAX_DESCRIPTION = 1024

_HOSTS = ("api.openai.com", ".openai.azure.com", ".cognitiveservices.azure.com")


def fitted(lists: list[ToolList], settings: Settings) -> list[ToolList]:
    """Every model counts, since a turn may fall back to any of them with the tools that it began with."""
    hosts = (urlsplit(model.base_url).hostname or "" for model in (settings.model, *settings.models.values()))
    if not any(host.endswith(_HOSTS) for host in hosts):
        return lists
    cut = _cut_to(MAX_TOOLS - len(TOOLS), lists)
    return [ToolList([_shortened(tool) for tool in each.tools], each.notices) for each in cut]


def _shortened(tool: Tool) -> Tool:
    text = tool.description
    return tool if len(text) <= MAX_DESCRIPTION else replace(tool, description=text[: MAX_DESCRIPTION - 1] + "…")


def _cut_to(room: int, lists: list[ToolList]) -> list[ToolList]:
    """The servers share the room equally, so only those with the most tools lose any."""
    cut: list[ToolList] = []
    for each in sorted(lists, key=lambda each: len(each.tools)):
        tools = sorted(each.tools, key=lambda tool: tool.name)
        share = room // (len(lists) - len(cut))
        lost = [tool.name for tool in tools[share:]]
        notice = [f"The model takes too few tools: {len(lost)} are left out, from {lost[0]} on."] if lost else []
        cut.append(ToolList(tools[:share], each.notices + notice))
        room -= len(cut[-1].tools)
    return cut
