"""One row of a source as one message in one spelling. A row that cannot be understood raises ValueError."""

import json
import re
from base64 import b64decode
from typing import Any, Literal, get_args

from msgspec import Struct

from ....protocol.messages.loop import IMAGE_TYPES, MAX_IMAGE_BYTES, MAX_LABEL_CHARACTERS, Picture
from ....protocol.session.records import Call, Status
from ....protocol.text import well_formed
from .timestamps import seconds_of

Role = Literal["user", "assistant", "tool", "system", "error"]

_ROLES: dict[str, Role] = {role: role for role in get_args(Role)}
_ROLES |= {"human": "user", "ai": "assistant", "bot": "assistant", "model": "assistant", "gpt": "assistant"}
_ROLES |= {"function": "tool", "developer": "system"}
_HERMES_BOOKKEEPING = "session_meta"  # a role under which Hermes stores no message
_DATA_URL = re.compile(r"data:([^;,]+)[^,]*;base64,(.*)", re.S)


class Line(Struct):
    session: str
    role: Role
    time: float
    text: str = ""
    pictures: list[Picture] = []
    name: str | None = None  # the speaker; on a tool line, the tool
    title: str = ""
    sent_as: str | None = None
    thought: str = ""
    calls: list[Call] = []
    call_id: str = ""  # that a tool line answers
    status: Status = "ok"
    partial: bool = False
    steer: bool = False
    error_type: str = ""
    refusal: str = ""  # on an error line: why the provider refused the turn


def is_compacted(fields: dict[str, Any]) -> bool:
    """Whether Hermes took this message out of the context to make room. Other inactive rows were undone or replaced."""
    is_message = fields.get("role") != _HERMES_BOOKKEEPING
    return is_message and fields.get("active") in (0, "0") and fields.get("compacted") in (1, "1")


def lines_of(fields: dict[str, Any]) -> list[Line]:
    """None for a row that is inactive; several for one that holds tool results among its parts."""
    role = _text(fields, "role").strip().lower()
    if role == _HERMES_BOOKKEEPING or _flag(fields, "active") is False:
        return []
    if role not in _ROLES:
        why = f"the role {role[:40]!r} is unknown" if role else 'there is no "role"'
        raise ValueError(f"{why}; it must be user, assistant, tool or system")
    if not (session := _text(fields, "session", "session_id").strip()):
        raise ValueError('there is no "session"')
    if not {"content", "tool_calls"} & fields.keys():
        raise ValueError('there is no "content"')
    line = Line(session, _ROLES[role], seconds_of(fields.get("timestamp")))
    _read_extras(line, fields)
    results = _read_content(line, fields.get("content"))
    return results if results and not (line.text or line.pictures or line.calls) else [*results, line]


def _read_extras(line: Line, fields: dict[str, Any]) -> None:
    line.name = _text(fields, "name", "speaker", "tool_name") or None
    if len(line.name or "") > MAX_LABEL_CHARACTERS:
        raise ValueError(f"the name is longer than {MAX_LABEL_CHARACTERS} characters")
    line.title = _text(fields, "title")[:MAX_LABEL_CHARACTERS]
    line.sent_as = _text(fields, "api_content") or None
    line.thought = _text(fields, "reasoning", "reasoning_content") if line.role == "assistant" else ""
    line.calls = _calls(fields.get("tool_calls"))
    line.call_id = _text(fields, "tool_call_id")
    line.status = next((status for status in get_args(Status) if status == fields.get("status")), line.status)
    line.partial = bool(_flag(fields, "partial"))
    line.steer = bool(_flag(fields, "steer"))
    line.error_type = _text(fields, "error_type")
    line.refusal = _text(fields, "refusal") if line.role == "error" else ""


def _read_content(line: Line, content: Any) -> list[Line]:
    """Parts as OpenAI or Anthropic write them. One of an unknown kind is kept as its JSON."""
    results = []
    for part in content if isinstance(content, list) else [content]:
        match part:
            case None:
                pass
            case str(text) | {"text": str(text)}:
                touching = line.text and text and not (line.text[-1].isspace() or text[0].isspace())
                line.text += ("\n" if touching else "") + well_formed(text)
            case {"image_url": str(url) | {"url": str(url)}} | {"type": "image", "source": {"url": str(url)}}:
                _read_image(line, url)
            case {"type": "image", "source": {"media_type": str(mime), "data": str(data)}}:
                _read_image(line, f"data:{mime};base64,{data}")
            case {"type": "thinking", "thinking": str(thought)}:
                line.thought += well_formed(thought)
            case {"type": "tool_use"}:
                line.calls.append(_call(part))
            case {"type": "tool_result"}:
                result = Line(line.session, "tool", line.time, call_id=_text(part, "tool_use_id"))
                result.status = "error" if part.get("is_error") else "ok"
                results += [result, *_read_content(result, part.get("content"))]
            case _:
                _read_content(line, _json(part))
    return results


def _read_image(line: Line, url: str) -> None:
    """Only an image that the source holds becomes one. Nothing is fetched."""
    if not (found := _DATA_URL.fullmatch(url)):
        _read_content(line, f"[image: {url}]")
        return
    try:
        picture = Picture(found[1].lower().replace("/jpg", "/jpeg"), b64decode(found[2] + "=="))
    except ValueError:
        raise ValueError("an image is not valid base64") from None
    if picture.mime in IMAGE_TYPES and len(picture.data) <= MAX_IMAGE_BYTES and line.role in ("user", "tool"):
        line.pictures.append(picture)
    else:
        _read_content(line, f"[an image that cannot be sent to a model: {picture.mime}, {len(picture.data)} bytes]")


def _calls(value: Any) -> list[Call]:
    if isinstance(value, str):
        try:
            value = json.loads(value.strip() or "null", strict=False)
        except ValueError:
            raise ValueError('"tool_calls" is not valid JSON') from None
    if isinstance(value, list):
        return [_call(call) for call in value]
    return [_call(value)] if value else []


def _call(call: Any) -> Call:
    function = call.get("function", call) if isinstance(call, dict) else None
    if not isinstance(function, dict) or not (name := _text(function, "name")):
        raise ValueError("a tool call has no name")
    arguments = function.get("arguments", function.get("input", {}))
    return Call(
        _text(call, "id", "call_id"), name, well_formed(arguments) if isinstance(arguments, str) else _json(arguments)
    )


def _text(fields: dict[str, Any], *names: str) -> str:
    """The first of these fields that is set. A number will do: a session or a speaker may be called 42."""
    for name in names:
        match fields.get(name):
            case None | "":
                continue
            case bytes(data):
                return data.decode(errors="replace")
            case str() | int() | float() as value:
                return well_formed(str(value))
            case _:
                raise ValueError(f'"{name}" is not text')
    return ""


def _flag(fields: dict[str, Any], name: str) -> bool | None:
    value = _text(fields, name).strip().lower()
    return value not in ("0", "0.0", "false", "no") if value else None


def _json(value: Any) -> str:
    if isinstance(value, bytes):  # from a database
        return value.decode(errors="replace")
    return well_formed(json.dumps(value, ensure_ascii=False))
