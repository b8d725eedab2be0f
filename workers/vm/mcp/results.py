"""What a tool returned, as text and pictures of a bounded size. Nothing about its shape is taken on trust."""

import base64
import json
from collections.abc import Sequence
from typing import Any

from ....protocol.messages.calls import Outcome
from ....protocol.messages.loop import MAX_IMAGE_BYTES, Picture, picture_type
from ....protocol.text import clip
from .masking import Mask

MAX_MESSAGE_BYTES = 32 * 1024 * 1024
MAX_TEXT = 30_000
MAX_OVERFLOW = 2_000_000  # characters
MAX_BLOCKS = 10_000
MAX_PICTURES = 8
MAX_PICTURES_BYTES = 12 * 1024 * 1024  # with the overflow, an outcome then fits a frame of the guest's wire


def outcome_of(result: dict[str, Any], mask: Mask, notes: Sequence[str] = ()) -> Outcome:
    content = result.get("content") or []
    pictures: list[Picture] = []
    blocks = content if isinstance(content, list) else [content]
    texts = [_render(block, pictures) for block in blocks[:MAX_BLOCKS]]
    if len(blocks) > MAX_BLOCKS:
        texts.append(f"[{len(blocks) - MAX_BLOCKS} more blocks left out]")
    structured = result.get("structuredContent")
    if structured is not None and not any(_repeats(text, structured) for text in texts):
        texts.append(_json(structured))
    text = mask("\n".join(filter(None, [*texts, *notes]))) or "[no output]"
    overflow = clip(text, MAX_OVERFLOW).encode() if len(text) > MAX_TEXT else b""
    return Outcome("error" if result.get("isError") else "ok", clip(text, MAX_TEXT), pictures, overflow)


def _render(block: Any, pictures: list[Picture]) -> str:
    match block:
        case str(text) | {"type": "text", "text": str(text)}:
            return text
        case {"type": "image" | "audio", "data": str(data)}:
            return _binary(block["type"], data, block.get("mimeType"), pictures)
        case {"type": "resource", "resource": {"uri": str(uri), "text": str(text)}}:
            return f"[resource {uri}]\n{text}"
        case {"type": "resource", "resource": {"uri": str(uri), "blob": str(data)}}:
            return _binary(f"resource {uri}", data, block["resource"].get("mimeType"), pictures)
        case {"type": "resource_link", "uri": str(uri)}:
            about = [block[key] for key in ("name", "description") if isinstance(block.get(key), str)]
            return f"[link {uri}] {': '.join(about)}".rstrip()
        case _:
            return _json(block)


def _binary(what: str, encoded: str, declared: Any, pictures: list[Picture]) -> str:
    try:
        data = base64.b64decode(encoded.rpartition("base64,")[2] + "==")  # some send a whole URL, or no padding
    except ValueError:
        return f"[{what} left out: it is not valid base64]"
    if (mime := picture_type(data)) is None:
        kind = declared if isinstance(declared, str) else "an unknown type"
        return f"[{what} left out: {len(data)} bytes of {kind}; only PNG, JPEG, GIF and WebP can be shown]"
    room = min(MAX_IMAGE_BYTES, MAX_PICTURES_BYTES - sum(len(picture.data) for picture in pictures))
    if len(data) > room or len(pictures) >= MAX_PICTURES:
        most = f"{MAX_PICTURES} images of {MAX_IMAGE_BYTES} bytes each, and {MAX_PICTURES_BYTES} in all"
        return f"[{what} left out: a result holds at most {most}]"
    pictures.append(Picture(mime=mime, data=data))
    return f"[{what}]"


def _repeats(text: str, structured: Any) -> bool:
    """Servers are told to send structured content as text too, and their libraries wrap a bare value in an object."""
    forms = (
        [structured, *structured.values()] if isinstance(structured, dict) and len(structured) == 1 else [structured]
    )
    try:
        return text in forms or json.loads(text) in forms
    except (ValueError, RecursionError):
        return False


def _json(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False)
    except (ValueError, RecursionError):
        return "[content left out: it is nested too deeply]"
