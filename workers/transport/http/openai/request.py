"""A chat completion request, reduced to what an agent needs. Sampling options and the client's tools are ignored."""

import asyncio
from typing import Any, Literal
from urllib.parse import unquote

from aiohttp import web
from msgspec import Struct

from .....protocol.messages.loop import MAX_LABEL_CHARACTERS, Picture, check_prompt
from .....protocol.session.output import schema_text
from ..bodies import invalid, read_body, read_label, read_picture

MAX_MESSAGES = 20_000
SUMMARY_HEADING = "[CONVERSATION SUMMARY]"  # in the system message, once Open WebUI has compacted a chat


class ImageUrl(Struct):
    url: str


class Part(Struct):
    type: str
    text: str = ""
    image_url: ImageUrl | str | None = None


class ChatMessage(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[Part] | None = None
    name: str | None = None

    @property
    def parts(self) -> list[Part]:
        return [Part("text", self.content)] if isinstance(self.content, str) else self.content or []

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.parts if part.text)

    @property
    def images(self) -> list[str]:
        given = [part.image_url for part in self.parts if part.image_url]
        return [image if isinstance(image, str) else image.url for image in given]


class StreamOptions(Struct):
    include_usage: bool | None = None


class NamedSchema(Struct):
    """Its name is ignored, and so is `strict`: every answer is checked."""

    schema: dict[str, Any] | None = None
    description: str | None = None


class ResponseFormat(Struct):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: NamedSchema | None = None


class Completion(Struct):
    messages: list[ChatMessage]
    model: str | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: int | None = None
    response_format: ResponseFormat | None = None
    user: str | dict[str, object] | None = None  # Open WebUI sends its pipelines an object


class Exchange(Struct):
    """An earlier turn, as the client remembers it."""

    prompt: str | None  # None if the history begins with an answer
    answer: str = ""
    speaker: str | None = None
    images: list[str] = []  # as addresses, decoded only if a session has to start from them


class Chat(Struct, kw_only=True):
    id: str  # "" if the client sent none; likewise `key` and `task`
    key: str
    task: str
    agent: str  # the User-Agent header
    retry: bool  # the SDK says that it is sending this again
    model: str
    stream: bool
    usage_chunk: bool
    system: str | None
    history: list[Exchange]
    prompt: str
    pictures: list[Picture]
    speaker: str | None
    schema: str  # that the answer must fit; "" for text

    @property
    def is_summarised(self) -> bool:
        """Whether the client has left out its first messages."""
        return SUMMARY_HEADING in (self.system or "").splitlines()

    @property
    def stops_by_leaving(self) -> bool:
        """Open WebUI's Stop only closes the connection. Any other client that does so may mean to come back.

        Open WebUI does not name itself, but it is made with aiohttp, and sends no key.
        """
        return bool(self.id) and not self.key and (not self.agent or "aiohttp" in self.agent)


async def read_chat(request: web.Request) -> Chat:
    body = await read_body(request, Completion)
    if body.n not in (None, 1):
        raise invalid("An agent acts, so it gives one answer and `n` must be 1.")
    if len(body.messages) > MAX_MESSAGES:
        raise invalid(f"There are more than {MAX_MESSAGES} messages.", "Start a new chat.")
    system = [message.text for message in body.messages if message.role in ("system", "developer")]
    spoken = [message for message in body.messages if message.role not in ("system", "developer")]
    if not spoken or spoken[-1].role != "user":
        hint = "Perdure runs its own tools and cannot extend an answer: send a message such as 'Go on'."
        raise invalid("The last message must be the user's.", hint)
    *earlier, last = spoken
    pictures = _pictures(last)
    check_prompt(last.text, pictures)
    named = unquote(_header(request, "X-OpenWebUI-User-Name"))
    return Chat(
        id=_header(request, "X-OpenWebUI-Chat-Id"),
        key=read_label(request, "Idempotency-Key"),
        task=_header(request, "X-OpenWebUI-Task"),
        agent=request.headers.get("User-Agent", ""),
        retry=request.headers.get("X-Stainless-Retry-Count", "0") != "0",
        model=body.model or "",
        stream=bool(body.stream),
        usage_chunk=bool(body.stream_options and body.stream_options.include_usage),
        system="\n\n".join(system).strip() or None,
        history=_history(earlier),
        prompt=last.text,
        pictures=pictures,
        speaker=_speaker(named or last.name or (body.user.get("name") if isinstance(body.user, dict) else body.user)),
        schema=await asyncio.to_thread(_schema, body.response_format) if body.response_format else "",
    )


def _schema(wanted: ResponseFormat) -> str:
    """It blocks."""
    if wanted.type == "text":
        return ""
    if wanted.type == "json_object":
        return schema_text({"type": "object"})
    named = wanted.json_schema
    if named is None or named.schema is None:
        hint = 'Send {"type": "json_schema", "json_schema": {"name": NAME, "schema": SCHEMA}}.'
        raise invalid("`response_format` has the type json_schema and no `json_schema.schema`.", hint)
    if named.schema and named.description:
        return schema_text({"description": named.description} | named.schema)
    return schema_text(named.schema)


def _header(request: web.Request, name: str) -> str:
    """A version of Open WebUI that does not know a placeholder sends it as it stands."""
    value = read_label(request, name)
    return "" if value.startswith("{{") and value.endswith("}}") else value


def _speaker(name: object) -> str | None:
    return name[:MAX_LABEL_CHARACTERS] if isinstance(name, str) and name else None


def _pictures(message: ChatMessage) -> list[Picture]:
    for part in message.parts:
        if part.type not in ("text", "image_url"):
            raise invalid(f"Content of type {part.type[:80]!r} is not supported.", "Send text and images.")
    return [read_picture(url) for url in message.images]


def _history(messages: list[ChatMessage]) -> list[Exchange]:
    turns: list[tuple[ChatMessage | None, list[str]]] = []
    for message in messages:
        if message.role == "user":
            turns.append((message, []))
        elif text := message.text:
            if not turns:  # a greeting, or the first message after a summary
                turns.append((None, []))
            turns[-1][1].append(text if message.role == "assistant" else f"[A tool returned]\n{text}")
    return [_exchange(user, "\n\n".join(said)) for user, said in turns]


def _exchange(user: ChatMessage | None, answer: str) -> Exchange:
    return Exchange(user.text, answer, _speaker(user.name), user.images) if user else Exchange(None, answer)
