"""Open WebUI asks the chat's model for titles, tags and the like. They are answered here, and no model is asked."""

import json
import re
import textwrap

from ..bodies import invalid
from .request import Chat

TITLE_CHARACTERS = 48

# What the first line of each of its templates asks for, and the name that its task header gives it.
_TEMPLATES = {
    "title_generation": r"\btitle\b",
    "tags_generation": r"\btags\b",
    "follow_up_generation": r"\bfollow-up\b",
    "query_generation": r"\bsearch queries\b",
    "image_prompt_generation": r"\bimage generation\b",
    "autocomplete_generation": r"\bautocompletion\b",
}
_NOTHING = {
    "tags_generation": '{"tags": []}',
    "follow_up_generation": '{"follow_ups": []}',
    "autocomplete_generation": '{"text": ""}',
    "function_calling": '{"tool_calls": []}',
    "emoji_generation": "",
}


def background_answer(chat: Chat) -> str | None:
    """None for a real turn."""
    task = chat.task or _recognise(chat)
    match task:
        case "":
            return None
        case "title_generation":
            return json.dumps({"title": _shorten(_asked(chat, 0), TITLE_CHARACTERS) or "New chat"})
        case "query_generation":
            return json.dumps({"queries": [query] if (query := _shorten(_asked(chat, -1), 400)) else []})
        case "image_prompt_generation":
            return json.dumps({"prompt": _asked(chat, -1)})
        case "moa_response_generation":
            raise invalid("Perdure does not merge the answers of other models.", "Choose another model for that.")
        case _:
            return _NOTHING.get(task, "{}")


def _recognise(chat: Chat) -> str:
    """For a client that sends no task header. A real turn with retrieved text begins with `### Task:` too."""
    if chat.stream or chat.history or not chat.prompt.startswith("### Task:"):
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


def _asked(chat: Chat, which: int) -> str:
    """The first line of one of the user's messages, which the template quotes."""
    lines: list[str] = re.findall(r"^USER: (.*)", chat.prompt.rpartition("<chat_history>")[2], re.MULTILINE)
    return lines[which] if lines else ""


def _shorten(text: str, characters: int) -> str:
    short = textwrap.shorten(text[: 4 * characters], characters, placeholder="…")
    return text[:characters] if short == "…" else short
