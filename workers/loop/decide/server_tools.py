"""What the model gets of MCP servers: their instructions, and as many of their tools as its window has room for.

Beyond that, the tools of the largest servers are deferred. The model is told their names, and `find_tools` adds those
that it wants to the requests that follow. So each is called, judged and logged under its own name, like any other.
"""

import re
from collections import defaultdict
from math import log
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from ....protocol.messages.vm import ToolList
from ....protocol.session.records import Tool
from ....protocol.session.tools import TOOLS, FindTools
from ....protocol.settings import Settings
from ....protocol.text import clip, one_line

SHARE = 0.1  # of the window, for the tools that are always shown, and again for those that were loaded
MAX_TOKENS = 16_000  # likewise
MAX_SHOWN, MAX_LOADED = 64, 32  # with the built-in tools, fewer than the 128 that OpenAI takes
MAX_FOUND = 8
NAMES_SHARE = 0.2  # of that room, for the names of the deferred ones
INSTRUCTIONS_SHARE = 0.5  # likewise, for those of all servers
OPENAI_DESCRIPTION = 1024  # characters; some of its models refuse a whole request for more
NAME_WEIGHT = 3

DEFERRED = "deferred tools"  # the names of topics
_INSTRUCTIONS = "the instructions of the MCP server "
_OPENAI_HOSTS = ("api.openai.com", ".openai.azure.com", ".cognitiveservices.azure.com")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\da-zA-Z_]+")


def fitted(tools: list[Tool], settings: Settings, window: int) -> list[Tool]:
    """Every model of the settings counts, since a turn may fall back to any of them."""
    hosts = (urlsplit(model.base_url).hostname or "" for model in (settings.model, *settings.models.values()))
    if any(host.endswith(_OPENAI_HOSTS) for host in hosts):
        tools = [_shortened(tool) for tool in tools]
    shown: list[Tool] = []
    room = _room(window)
    sized = [(_tokens(own), own) for own in _by_server(tools).values()]
    for size, own in sorted(sized, key=lambda pair: pair[0]):
        if size <= room and len(shown) + len(own) <= MAX_SHOWN:
            shown += own
            room -= size
    names = {tool.name for tool in shown}
    return [replace(tool, deferred=tool.name not in names) for tool in tools]


def as_before(offered: list[Tool], notice: str) -> ToolList:
    """In place of a list that could not be had."""
    tools = [tool for tool in offered if tool.name not in TOOLS]
    return ToolList(tools, [notice], unlisted=list(_by_server(tools)))


def topics(listed: ToolList, tools: list[Tool], known: dict[str, str], window: int) -> dict[str, str]:
    """For the briefing. `known` has the topics so far, which stand for those of a server that could not be asked."""
    kept = (_INSTRUCTIONS + prefix for prefix in listed.unlisted)
    found = {name: known[name] for name in kept if name in known}
    for prefix, whole in listed.instructions.items():
        text = clip(whole, int(4 * INSTRUCTIONS_SHARE * _room(window)) // len(listed.instructions))
        found[_INSTRUCTIONS + prefix] = f"The MCP server of the tools {prefix}__* says this of their use:\n{text}"
    if deferred := _by_server([tool for tool in tools if tool.deferred]):
        characters = int(4 * NAMES_SHARE * _room(window)) // len(deferred)
        lines = (f"- {prefix}__*: {_some_names(own, characters)}" for prefix, own in deferred.items())
        found[DEFERRED] = "\n".join(
            [f"There are more tools. Load those that you need with {FindTools.tool_name}:", *lines]
        )
    return found


def among(topics: dict[str, str]) -> dict[str, str]:
    """Those of a parent that its child needs, since that has its tools."""
    return {name: text for name, text in topics.items() if name == DEFERRED or name.startswith(_INSTRUCTIONS)}


def find(query: str, tools: list[Tool], loaded: list[str], window: int) -> tuple[str, list[str]]:
    """What the model is told, and all that is loaded from then on. The oldest give way."""
    deferred = {tool.name: tool for tool in tools if tool.deferred}
    found = _best(query, list(deferred.values()))
    if not found:
        return "No tool matches. Try other words, or a name as it is listed.", loaded
    wanted = list(dict.fromkeys([*found, *(name for name in reversed(loaded) if name in deferred)]))[:MAX_LOADED]
    while len(wanted) > 1 and _tokens([deferred[name] for name in wanted]) > _room(window):
        wanted.pop()
    kept = [name for name in loaded if name in wanted]  # in their old order, so that the request changes little
    lines = [f"{name}: {one_line(deferred[name].description[:200])}" for name in found if name in wanted]
    if gone := [name for name in loaded if name in deferred and name not in wanted]:
        lines.append(f"[To make room, these are no longer shown: {', '.join(gone)}]")
    return "\n".join(["You can now call:", *lines]), kept + [name for name in wanted if name not in kept]


def _best(query: str, tools: list[Tool]) -> list[str]:
    """Those that it names, or else those that have its rarest words."""
    given = set(re.findall(r"[\w-]+", query))
    named = [tool.name for tool in tools if tool.name in given or _is_short_name(tool, given)]
    if named:
        return named[:MAX_LOADED]
    words = {tool.name: (_words(tool.name), _words(tool.description)) for tool in tools}
    scores: dict[str, float] = defaultdict(float)
    for word in sorted(_words(query[:1000])):
        weights = {name: NAME_WEIGHT * (word in own) + (word in about) for name, (own, about) in words.items()}
        having = [name for name, weight in weights.items() if weight]
        for name in having:
            scores[name] += weights[name] * log(1 + len(tools) / len(having))
    return sorted(scores, key=lambda name: (-scores[name], len(name), name))[:MAX_FOUND]


def _is_short_name(tool: Tool, given: set[str]) -> bool:
    """As the briefing lists it. One that is a plain word, such as `search`, may be meant as a keyword."""
    short = tool.name.partition("__")[2]
    return short in given and (len(given) == 1 or len(_WORD.findall(short)) > 1)


def _words(text: str) -> set[str]:
    return {word.lower().removesuffix("s") for word in _WORD.findall(text)}


def _by_server(tools: list[Tool]) -> dict[str, list[Tool]]:
    servers = defaultdict(list)
    for tool in tools:
        servers[tool.name.partition("__")[0]].append(tool)
    return servers


def _some_names(tools: list[Tool], characters: int) -> str:
    names = ", ".join(tool.name.partition("__")[2] for tool in tools)
    if len(names) <= characters:
        return names
    some = names[:characters].rpartition(", ")[0]
    return f"{len(tools)} tools{some and f', such as {some}'}"


def _room(window: int) -> int:
    return min(int(SHARE * window), MAX_TOKENS)


def _tokens(tools: list[Tool]) -> int:
    return len(msgspec.json.encode([(tool.name, tool.description, tool.parameters) for tool in tools])) // 4


def _shortened(tool: Tool) -> Tool:
    text = tool.description
    return tool if len(text) <= OPENAI_DESCRIPTION else replace(tool, description=text[: OPENAI_DESCRIPTION - 1] + "…")
