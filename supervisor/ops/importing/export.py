"""A session as the message lines that `import` reads: the inverse of `lines` and `conversation`."""

from base64 import b64encode
from collections.abc import Iterator
from typing import Any

from ....protocol.errors import PerdureError
from ....protocol.session import records as r
from ....protocol.store.reader import Log
from ....protocol.views.transcript import Message, transcript
from .conversation import OPENING


def exported(log: Log, entries: list[r.Entry]) -> Iterator[dict[str, Any]]:
    records = {entry.seq: entry for entry in entries if not isinstance(entry, r.Damage)}
    title = next((record.title for record in records.values() if isinstance(record, r.Start)), "")
    for message in transcript(entries):
        record = records[message.seq]
        if isinstance(record, r.User) and not record.content and record.sent_as == OPENING:
            continue
        extras = {"name": message.speaker, "timestamp": message.time, "title": title} | _extras(message, record)
        line = {"session": log.session, "role": message.role, "content": _content(log, message)}
        yield line | {name: value for name, value in extras.items() if value}
        title = ""


def _extras(message: Message, record: r.AnyRecord) -> dict[str, Any]:
    if isinstance(record, r.Result):
        call = next(iter(message.calls), r.Call("", "", ""))
        return {"tool_call_id": call.id, "tool_name": call.name, "status": record.status}
    if isinstance(record, r.End):
        return {"error_type": record.problem and record.problem.type, "refusal": record.refusal}
    return {
        "api_content": getattr(record, "sent_as", None),
        "reasoning": message.thought,
        "partial": message.partial,
        "steer": message.steer,
        "files": message.files,
        "tool_calls": [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.calls
        ],
    }


def _content(log: Log, message: Message) -> str | list[dict[str, Any]]:
    if not message.images:
        return message.content
    return [{"type": "text", "text": message.content}, *(_image_part(log, image) for image in message.images)]


def _image_part(log: Log, image: r.Image) -> dict[str, Any]:
    if url := data_url(log, image):
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "text", "text": f"[a lost image: blobs/{image.blob}]"}


def data_url(log: Log, image: r.Image) -> str | None:
    """None if the blob is lost, which is no reason to withhold the rest of a session."""
    try:
        return f"data:{image.mime};base64,{b64encode(log.blob(image.blob)).decode()}"
    except PerdureError:
        return None
