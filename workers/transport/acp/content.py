"""Content blocks: a prompt's on the way in, a record's on the way out."""

import re
from collections.abc import Callable

from msgspec import Struct

from ....protocol.errors import PerdureError
from ....protocol.messages.loop import IMAGE_TYPES, MAX_IMAGE_BYTES, Picture, check_prompt
from ....protocol.session.records import Image
from ....protocol.text import fenced, printable
from ....protocol.wire.jsonrpc import Json

ReadBlob = Callable[[str], bytes]

_INLINE_MARK = re.compile(r"[\\`*\[<&~|$]")
_UNDERSCORE = re.compile(r"(?<![^\W_])_|_(?![^\W_])")  # it is no mark between letters or digits, nor without a second
_BLOCK_MARK = re.compile(r"^(\d+(?=[.)])|)([-+=#>.)])")


class _Block(Struct, rename="camel", tag_field="type"):
    pass


class TextBlock(_Block, tag="text"):
    text: str


class ImageBlock(_Block, tag="image"):
    data: bytes
    mime_type: str


class LinkBlock(_Block, tag="resource_link"):
    uri: str
    name: str = ""


class Resource(Struct, rename="camel"):
    uri: str
    text: str | None = None
    blob: bytes = b""
    mime_type: str | None = None


class ResourceBlock(_Block, tag="resource"):
    resource: Resource


Block = TextBlock | ImageBlock | LinkBlock | ResourceBlock


def read_prompt(blocks: list[Block]) -> tuple[str, list[Picture]]:
    parts = [_read(block) for block in blocks]
    content = "\n".join(part for part in parts if isinstance(part, str))
    pictures = [part for part in parts if isinstance(part, Picture)]
    check_prompt(content, pictures)
    return content, pictures


def text(text: str) -> Json:
    return {"type": "text", "text": text}


def literal(words: str) -> str:
    """As Markdown that shows these very words, on the same lines. Only what could be markup gets a backslash."""
    escaped = _INLINE_MARK.sub(r"\\\g<0>", printable(words))
    if len(_UNDERSCORE.findall(escaped)) > 1:
        escaped = _UNDERSCORE.sub(r"\\_", escaped)
    return "  \n".join(_BLOCK_MARK.sub(r"\1\\\2", line.strip()) for line in escaped.split("\n"))


def blocks(words: str, images: list[Image], read_blob: ReadBlob) -> list[Json]:
    """An image that is gone, or that would make the frames of one record too large, is only named."""
    found = [text(words)] if words else []
    room = MAX_IMAGE_BYTES
    for image in images:
        try:
            data = read_blob(image.blob)
        except PerdureError:
            data = b""
        if 0 < len(data) <= room:
            room -= len(data)
            found.append({"type": "image", "mimeType": image.mime, "data": data})
        else:
            found.append(text(f"[An image, {image.mime}, is not shown.]"))
    return found


def _read(block: Block) -> str | Picture:
    match block:
        case TextBlock():
            return block.text
        case ImageBlock():
            return Picture(block.mime_type, block.data)
        case LinkBlock():
            return f"[{block.name or block.uri}]({block.uri})"
        case ResourceBlock():
            return _read_resource(block.resource)


def _read_resource(resource: Resource) -> str | Picture:
    if resource.text is None and resource.mime_type in IMAGE_TYPES:
        return Picture(resource.mime_type, resource.blob)
    try:
        body = resource.blob.decode() if resource.text is None else resource.text
    except UnicodeDecodeError:
        return f"[{resource.uri}: {len(resource.blob)} bytes of {resource.mime_type or 'binary data'}, not shown]"
    return f"Contents of {resource.uri}:\n{fenced(body)}"
