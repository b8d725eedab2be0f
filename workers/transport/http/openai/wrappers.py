"""What Open WebUI puts before a user's words: retrieved text while the message is new, and a list of its files.

The model gets the message whole. This is for what goes by the words alone, such as a title or a comparison.
"""

import re
from zlib import crc32

from msgspec import Struct

_FILES = re.compile(r"^<attached_files>\n((?:<file .*/>\n)+)</attached_files>$", re.MULTILINE)
_FILE_NAME = re.compile(r' name="([^"]*)"/>$', re.MULTILINE)


class Unwrapped(Struct, frozen=True):
    words: str
    files: str  # a tag a line
    doubtful: int = 0  # a checksum of what was left out, where that may be the user's own text after all

    @property
    def subject(self) -> str:
        """A file may be sent without a word."""
        return self.words or ", ".join(_FILE_NAME.findall(self.files))


def unwrap(prompt: str) -> Unwrapped:
    listed = _FILES.search(prompt)
    rest = _after_retrieved_text(prompt)
    is_doubtful = rest != prompt and not prompt.startswith("### Task:")
    doubtful = crc32(prompt.rpartition("</source>")[0].encode()) if is_doubtful else 0
    return Unwrapped(_FILES.sub("", rest, count=1).strip(), listed[1] if listed else "", doubtful)


def _after_retrieved_text(prompt: str) -> str:
    """An operator can rewrite the template, though not the `source` tags that fill it. Earlier ones quote the query."""
    if prompt.startswith("### Task:") and "</context>" in prompt:
        rest = prompt.rpartition("</context>")[2]
    elif "<source id=" in prompt and "</source>" in prompt:
        rest = prompt.rpartition("</source>")[2].lstrip().removeprefix("</context>")
    else:
        return prompt
    if rest.lstrip().startswith("<user_query>"):
        return rest.partition("<user_query>")[2].partition("</user_query>")[0]
    return rest
