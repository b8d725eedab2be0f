"""A server's own list of models: which it serves now, and whether the configured one is to be shut down."""

import re
import shlex
from datetime import datetime

from msgspec.structs import replace

from .....protocol.errors import Problem
from .....protocol.messages.loop import ModelList
from .connection import Server
from .loose_json import Json, mapping, mappings, string
from .openai import GEMINI

MAX_MODELS = 2000
MAX_NAME_CHARS = 200
NAMED = 12  # in an error

# As OpenAI, Anthropic, OpenRouter and Mistral name it.
_END_FIELDS = ("shutdown_date", "retires_at", "expiration_date", "deprecation")
_NOT_FOR_CHAT = re.compile(
    r"embed(?!ded)|rerank|whisper|transcribe|realtime|dall-e|moderation|gpt-image|\b(?:tts|imagen|sora|veo)\b"
)
_OLLAMAS_WORDS = re.compile(r"""\bmodel ['"][^'"]+['"] not found""")


async def listed(server: Server, headers: dict[str, str]) -> tuple[int, list[Json]]:
    """The status of the request, and the entries."""
    status, page = await server.ask("models", headers)
    if mapping(page).get("has_more"):  # Anthropic sends twenty unless asked for more
        page = (await server.ask("models?limit=1000", headers))[1] or page
    return status, entries(page, server.route.origin)


def entries(page: object, origin: str) -> list[Json]:
    """Each under the name that a request takes. Only at Gemini is `models/` no part of it: elsewhere it is a folder."""
    models = mappings(page if isinstance(page, list) else mapping(page).get("data"))[:MAX_MODELS]
    prefix = "models/" if origin == GEMINI else ""
    return [model | {"id": string(model.get("id")).removeprefix(prefix)} for model in models]


def entry_of(models: list[Json], name: str) -> Json:
    """Ollama adds `:latest`, and OpenRouter's suffixes choose a route to the same model."""
    spellings = (name, f"{name}:latest", name.partition(":")[0])
    return next((model for id in spellings for model in models if model.get("id") == id), {})


def summarise(models: list[Json], name: str, today: str) -> ModelList:
    """`today` is an ISO date."""
    own = entry_of(models, name)
    usable = [model for model in models if _is_usable(model, today)]
    usable.sort(key=lambda model: (bool(_end_of(model)), -_created(model)))
    names = list(dict.fromkeys(model["id"] for model in usable))
    warning = ""
    if end := _end_of(own):
        warning = f"The provider has set {end} as the shutdown date of {name}."
    elif own.get("lifecycle") in ("deprecated", "retired"):
        warning = f"The provider has {own['lifecycle']} {name}."
    return ModelList(names, own in usable, warning)


async def is_ollama(server: Server, headers: dict[str, str], refusal: str, probe: bool) -> bool:
    if _OLLAMAS_WORDS.search(refusal):
        return True
    return probe and "models" in mapping((await server.ask("/api/ps", headers))[1])


def advise(problem: Problem, offered: ModelList, name: str, *, ollama: bool) -> Problem:
    """`model_not_found`, with what the server has instead."""
    others = [other for other in offered.names if other not in (name, f"{name}:latest")]
    hint = f"Set `model.name` to one that it serves: {_some_of(others, name)}." if others else ""
    if offered.listed:
        hint += f" It does list {name}, so if that is not retired, check `model.api` and `model.provider`."
    elif ollama:
        hint = f"Fetch the model with `ollama pull {shlex.quote(name)}`. {hint.replace('Set', 'Or set', 1)}"
    return replace(problem, hint=hint.strip() or problem.hint)


def _some_of(names: list[str], wanted: str) -> str:
    """The newest, after any that a slip of the finger would explain."""
    from difflib import get_close_matches

    close = get_close_matches(wanted[:MAX_NAME_CHARS], names, n=3, cutoff=0.8)
    shown = list(dict.fromkeys([*close, *names]))[:NAMED]
    return ", ".join(shown) + (f" and {len(names) - NAMED} more" if len(names) > NAMED else "")


def _is_usable(model: Json, today: str) -> bool:
    id = string(model.get("id"))
    if not (0 < len(id) <= MAX_NAME_CHARS and id.isprintable()):
        return False
    if _NOT_FOR_CHAT.search(id.rpartition("/")[2].lower()):
        return False
    if lifecycle := string(model.get("lifecycle")):  # where there is one, a date that has passed is only overdue
        return lifecycle != "retired"
    return (_end_of(model) or today) >= today


def _end_of(model: Json) -> str:
    dates = (re.match(r"\d{4}-\d\d-\d\d", string(model.get(field)), re.ASCII) for field in _END_FIELDS)
    return next((date[0] for date in dates if date), "")


def _created(model: Json) -> float:
    if type(created := model.get("created")) is int:
        return created
    try:
        return datetime.fromisoformat(string(model.get("created_at"))).timestamp()
    except (ValueError, OverflowError):
        return 0
