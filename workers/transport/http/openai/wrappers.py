"""What Open WebUI puts before a user's words: retrieved text while the message is new, and a list of its files.

The model gets the message whole. This is for what goes by the words alone, such as a title or a comparison.
"""

import re

from msgspec import Struct

_FILES = re.compile(r"^<attached_files>\n((?:<file .*/>\n)+)</attached_files>$", re.MULTILINE)
_FILE_NAME = re.compile(r' name="([^"]*)"/>$', re.MULTILINE)


class Unwrapped(Struct, frozen=True):
    words: str
    files: str  # a tag a line

    @property
    def subject(self) -> str:
        """A file may be sent without a word."""
        return self.words or ", ".join(_FILE_NAME.findall(self.files))


def unwrap(prompt: str) -> Unwrapped:
    listed = _FILES.search(prompt)
    words = _FILES.sub("", _after_retrieved_text(prompt), count=1)
    return Unwrapped(words.strip(), listed[1] if listed else "")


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
