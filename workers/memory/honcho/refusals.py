"""What Honcho will not take, and how to tell that from a server that takes nothing.

Honcho checks a whole batch before it stores any of it, so a refused batch can safely be sent again in parts.
"""

import re

from ....protocol.text import one_line

BATCH = 100
MESSAGE_CHARACTERS = 25_000  # unless the server sets MAX_MESSAGE_SIZE
STAND_IN = "[A message was left out here.]"
REASON_CHARACTERS = 200

# Any other status is about the key, the address or the server's health, and so is an error without one.
_REFUSING = (400, 413, 422)
# Honcho counts tokens with tiktoken, which raises an error at the special tokens of o200k_base and cl100k_base.
_SPECIAL_TOKEN = re.compile(r"<(?=\|(?:endoftext|endofprompt|fim_prefix|fim_middle|fim_suffix)\|>)")


def escaped(text: str) -> str:
    """PostgreSQL cannot store NUL. That goes first, since it may stand inside a token."""
    return _SPECIAL_TOKEN.sub("< ", text.replace("\0", ""))


def is_refusal(error: Exception) -> bool:
    return getattr(error, "status", None) in _REFUSING


def reason_of(error: Exception) -> str:
    """Fit for the process log, which holds nobody's words: a validation error repeats its input beside its `msg`."""
    match getattr(error, "message", None):
        case [{"msg": said}, *_] | str(said):
            words = str(said).partition("\n")[0]
        case None:
            words = str(error).partition("\n")[0] or type(error).__name__
        case _:
            words = ""
    if status := getattr(error, "status", 0):
        words = f"HTTP {status}: {words.removeprefix(f'HTTP {status}')}".removesuffix(": ")
    return one_line(words[:REASON_CHARACTERS])
