"""A server's resources, as two more of its tools. What they return is put in the form of a tool's result."""

from typing import Any

from ....protocol.session.records import Tool
from ....protocol.text import one_line

LIST, READ = "resources/list", "resources/read"
MAX_ABOUT = 500  # characters, of each field of a resource


def _taking(name: str, description: str, *, required: bool) -> dict[str, Any]:
    properties = {name: {"type": "string", "description": description}}
    return {"type": "object", "properties": properties, "required": [name] * required}


TOOLS = {
    LIST: Tool(
        "list_resources",
        "List the documents and data that this server has to read.",
        _taking("cursor", "From the last page, for the next.", required=False),
        read_only=True,
    ),
    READ: Tool(
        "read_resource",
        "Read a resource of this server.",
        _taking("uri", "As it is listed or linked, or a template filled in.", required=True),
        read_only=True,
    ),
}


def items_of(page: dict[str, Any]) -> list[dict[str, Any]]:
    """Of a list of resources, or of templates."""
    items = page.get("resources", page.get("resourceTemplates"))
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def listed(page: dict[str, Any], templates: dict[str, Any]) -> dict[str, Any]:
    lines = [_line(item) for item in (*items_of(page), *items_of(templates))] or ["There are none."]
    if isinstance(cursor := page.get("nextCursor"), str) and cursor:
        lines.append(f"[More follow. Call this again with the cursor: {cursor}]")
    return {"content": "\n".join(lines)}


def read(result: dict[str, Any]) -> dict[str, Any]:
    contents = result.get("contents")
    if not isinstance(contents, list):
        return {"content": "The server's answer is not a resource.", "isError": True}
    return {"content": [{"type": "resource", "resource": one} for one in contents]}


def _line(item: dict[str, Any]) -> str:
    address = item.get("uri") or item.get("uriTemplate")
    about = (item.get(key) for key in ("name", "mimeType", "description"))
    return one_line(" | ".join([str(address), *(text[:MAX_ABOUT] for text in about if isinstance(text, str) and text)]))
