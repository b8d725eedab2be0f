"""A server's tools as the model is offered them."""

from typing import Any, NamedTuple

import msgspec

from ....protocol.session.records import Tool
from ....protocol.text import clip, one_line
from . import names, schemas
from .masking import Mask

MAX_TOOLS = 512
MAX_DESCRIPTION = 8000
MAX_CATALOG_BYTES = 1024 * 1024  # more would fill a model's context, and a few such servers a frame
MAX_NOTICES = 10


class Entry(NamedTuple):
    tool: Tool
    name: str  # the server's own
    arguments: dict[str, str]  # likewise, by alias


class Catalog:
    def __init__(self, server: str, mask: Mask) -> None:
        self.entries: dict[str, Entry] = {}  # by alias
        self.notices: list[str] = []
        self._server = server
        self._mask = mask
        self._bytes = 0

    @property
    def full(self) -> bool:
        return len(self.entries) >= MAX_TOOLS or self._bytes >= MAX_CATALOG_BYTES

    def add(self, listed: list[Any]) -> list[dict[str, Any]]:
        """Take one page of a list. Returns its usable tools, in the protocol's form."""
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
                    schema = schemas.adapt(item.get("inputSchema"))
                except schemas.Unusable as why:
                    self.note(f"The tool {name[:100]!r} is left out, because its schema {why}.")
                else:
                    self._offer(name, item.get("description") or item.get("title"), schema, _is_read_only(item))
                    usable.append({"name": name, "inputSchema": schema})
        return usable

    def note(self, text: str) -> None:
        notice = one_line(self._mask(f"MCP server {self._server!r}: {text}"))
        if notice not in self.notices and len(self.notices) < MAX_NOTICES:
            self.notices.append(notice)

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
