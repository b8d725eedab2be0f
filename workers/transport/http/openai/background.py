"""Open WebUI asks the chat's model for titles, tags and the like. None of these becomes a turn or reaches a model.

A task is answered where the user's own words, or "none", is a true answer. Any other is refused, and Open WebUI then
does without: it searches for the message itself, makes its own excerpts, or changes no memory.
"""

import json
import re
import textwrap

from ..bodies import invalid
from .request import Chat
from .wrappers import unwrap

TITLE_CHARACTERS = 48
QUERY_CHARACTERS = 400

# What the first line after `### Task:` asks for in each of its templates, and the name that its task header gives it.
_TEMPLATES = {
    "title_generation": r"\btitle\b",
    "tags_generation": r"\btags\b",
    "follow_up_generation": r"\bfollow-up\b|\bsend next\b",
    "query_generation": r"\bsearch queries\b",
    "image_prompt_generation": r"\bimage generation\b",
    "autocomplete_generation": r"\bautocompletion\b",
}
# How the templates that quote no `<chat_history>` begin, as the prompt or as the system message.
_OPENINGS = {
    "context_compaction": "### Task:\nSummarize the conversation history that will be compacted",
    "memory_review": "You are Open WebUI's private memory reviewer",
    "function_calling": "Available Tools: .*\n\nYour task is to choose",
    "emoji_generation": "Your task is to reflect the speaker's likely facial expression",
    "moa_response_generation": "You have been provided with a set of responses from various models",
}
_NONE = {
    "tags_generation": '{"tags": []}',
    "follow_up_generation": '{"follow_ups": []}',
    "autocomplete_generation": '{"text": ""}',
    "function_calling": '{"tool_calls": []}',  # Perdure calls none of a client's tools
    "emoji_generation": "",
}
_SPEAKER = re.compile(r"^(USER|ASSISTANT|SYSTEM|TOOL): ", re.MULTILINE)


def background_answer(chat: Chat) -> str | None:
    """None for a real turn."""
    if not (task := chat.task or _recognise(chat)):
        return None
    if task in _NONE:
        return _NONE[task]
    match task, _quoted_prompts(chat):
        case "title_generation", [first, *_]:
            return json.dumps({"title": _shorten(first, TITLE_CHARACTERS)})
        case "query_generation", [*_, last]:
            return json.dumps({"queries": [_shorten(last, QUERY_CHARACTERS)]})
        case "image_prompt_generation", [*_, last]:
            return json.dumps({"prompt": last})
        case _:
            message = f"Perdure has no answer to Open WebUI's background task {task[:80]!r}."
            raise invalid(message, "Choose another model for that task in Open WebUI's settings.")


def _recognise(chat: Chat) -> str:
    """For a client that sends no task header. A real turn with retrieved text begins with `### Task:` too."""
    if chat.history:
        return ""
    for task, start in _OPENINGS.items():
        if chat.id and (re.match(start, chat.prompt) or re.match(start, chat.system or "")):
            return task
    if chat.stream or not chat.prompt.startswith("### Task:"):
        return ""
    opening = chat.prompt.removeprefix("### Task:").lstrip().partition("\n")[0][:1000]
    if opening.startswith("Respond to the user query"):
        return ""
    quotes_chat = "<chat_history>" in chat.prompt
    if quotes_chat or (chat.id and re.match("Generate|Suggest|Analyze|You are an autocompletion", opening)):
        for task, pattern in _TEMPLATES.items():
            if re.search(pattern, opening):
                return task
    return "unknown" if chat.prompt.rstrip().endswith("</chat_history>") else ""


def _quoted_prompts(chat: Chat) -> list[str]:
    """The user's messages among those that the template quotes."""
    quoted = chat.prompt.rpartition("<chat_history>")[2].partition("</chat_history>")[0]
    parts = _SPEAKER.split(quoted)[1:]
    subjects = (unwrap(text).subject for role, text in zip(parts[::2], parts[1::2], strict=True) if role == "USER")
    return list(filter(None, subjects))


def _shorten(text: str, characters: int) -> str:
    short = textwrap.shorten(text[: 4 * characters], characters, placeholder="…")
    return text[:characters] if short == "…" else short
