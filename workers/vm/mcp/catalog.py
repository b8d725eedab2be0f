"""A server's tools as the model is offered them."""

import asyncio
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from ....protocol.messages.vm import ToolList
from ....protocol.session.records import Tool
from ....protocol.text import clip, each_text, one_line
from . import names, resources, schemas
from .masking import Mask

MAX_TOOLS = 1024
MAX_DESCRIPTION = 8000
MAX_INSTRUCTIONS = 8000
MAX_CATALOG_BYTES = 2 * 1024 * 1024  # a session's log holds them all
MAX_NOTICES = 10


Checked = dict[bytes, schemas.Schema]  # by the digest of the original, the longest unused first


class Entry(NamedTuple):
    tool: Tool
    name: str  # the server's own
    arguments: dict[str, str]  # likewise, by alias
    method: str = "tools/call"


class Catalog:
    """`checked` outlasts it, so that no later list checks the same schema again, even if this one is never finished."""

    def __init__(self, server: str, mask: Mask, checked: Checked) -> None:
        self.entries: dict[str, Entry] = {}  # by alias
        self.notices: list[str] = []
        self._server = server
        self._mask = mask
        self._bytes = 0
        self._instructions = ""
        self._checked = checked

    @property
    def full(self) -> bool:
        return len(self.entries) >= MAX_TOOLS or self._bytes >= MAX_CATALOG_BYTES

    async def add_page(self, listed: list[Any]) -> list[dict[str, Any]]:
        """Other servers have their turn after each tool. In a thread, the work could not be given up."""
        usable = []
        for item in listed[: 2 * MAX_TOOLS]:
            usable += self.add([item])
            await asyncio.sleep(0)
        return usable

    def add(self, listed: list[Any]) -> list[dict[str, Any]]:
        """Returns the usable ones, in the protocol's form."""
        usable = []
        for item in listed:
            if self.full:
                self.note(f"Only its first {len(self.entries)} tools are offered.")
                break
            if not isinstance(item, dict) or not isinstance(name := item.get("name"), str) or not name:
                self.note("A tool without a name is left out.")
            elif names.alias(self._server, name) in self.entries:
                self.note(f"The tool {name[:100]!r} is listed twice; the first is offered.")
            else:
                try:
                    schema = self._adapt(item.get("inputSchema"))
                except schemas.Unusable as why:
                    self.note(f"The tool {name[:100]!r} is left out, because its schema {why}.")
                else:
                    self._offer(name, item.get("description") or item.get("title"), schema, _is_read_only(item))
                    usable.append({"name": name, "inputSchema": schema})
        return usable

    def add_instructions(self, text: str) -> None:
        self._instructions = clip(self._mask(text).strip(), MAX_INSTRUCTIONS)

    def add_resource_tools(self) -> None:
        """A tool of the server's own keeps its name."""
        for method, tool in resources.TOOLS.items():
            alias = names.alias(self._server, tool.name)
            self.entries.setdefault(alias, Entry(replace(tool, name=alias), tool.name, {}, method))

    def listing(self) -> ToolList:
        instructions = {names.prefix(self._server): self._instructions} if self._instructions else {}
        return ToolList([entry.tool for entry in self.entries.values()], self.notices, instructions)

    def note(self, text: str) -> None:
        notice = one_line(self._mask(f"MCP server {self._server!r}: {text}"))
        if notice not in self.notices and len(self.notices) < MAX_NOTICES:
            self.notices.append(notice)

    def _adapt(self, schema: Any) -> schemas.Schema:
        digest = schemas.digest(schema)
        adapted = self._checked.pop(digest, None) or each_text(schemas.adapt(schema), self._mask)
        self._checked[digest] = adapted
        if len(self._checked) > MAX_TOOLS:
            del self._checked[next(iter(self._checked))]
        return adapted

    def _offer(self, name: str, description: Any, schema: schemas.Schema, read_only: bool) -> None:
        text = clip(self._mask(description if isinstance(description, str) else name), MAX_DESCRIPTION)
        arguments = {names.argument_alias(key): key for key in schema["properties"]}
        parameters = {**schema, "properties": {alias: schema["properties"][key] for alias, key in arguments.items()}}
        if "required" in schema:
            parameters["required"] = [names.argument_alias(key) for key in schema["required"]]
        alias = names.alias(self._server, name)
        self.entries[alias] = Entry(tool := Tool(alias, text, parameters, read_only), name, arguments)
        self._bytes += len(msgspec.json.encode(tool))


def _is_read_only(item: dict[str, Any]) -> bool:
    """The server's word decides only what may overlap and when a snapshot is due, never a permission."""
    annotations = item.get("annotations")
    return isinstance(annotations, dict) and annotations.get("readOnlyHint") is True
