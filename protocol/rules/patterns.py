"""One rule, `TOOL` or `TOOL PATTERN`, and the parts that it matches.

A rule that allows is read narrowly, and one that denies or asks widely, so that a doubt never lets more through.
"""

import re
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from ..session.tools import TOOLS
from .parts import Part, Place, is_in_workspace, kind_of, resolve
from .wrappers import UNKNOWN, Words, name_of

MAX_CHARACTERS = 1000
MAX_LEADING_OPTIONS = 16  # that are looked past, for a subcommand

_TOOL = re.compile(r"[A-Za-z0-9_*-]+")
_PIECE = re.compile(r"""'([^']*)'|"([^"]*)"|\\(.)|(\s+)|([^\s'"\\]+)|(.)""", re.DOTALL)
_SHORT_OPTIONS = re.compile(r"-[A-Za-z]+")


class Rule(NamedTuple):
    text: str
    tool: str  # this and the words are patterns for `fnmatch`
    words: Words  # none for the whole tool

    def covers(self, part: Part, place: Place) -> bool:
        """As an allow rule. What the shell has yet to expand is matched only by a * that stands for any words."""
        if part.unclear or not self._is_for(part):
            return False
        if not self.words:
            return True
        if part.kind == "command":
            return _match_words(self._open_ended, part.words)
        (subject,) = part.words
        if part.kind == "text":
            return self._matches_text(subject)
        pattern = self._path(place)
        is_same_side = is_in_workspace(pattern) == is_in_workspace(subject)
        return UNKNOWN not in subject and ((is_same_side and fnmatchcase(subject, pattern)) or self._holds(part, place))

    def catches(self, part: Part, place: Place) -> bool:
        """As a deny or ask rule."""
        if not self._is_for(part):
            return False
        if not self.words or not part.words:
            return not self.words
        words = tuple(word.replace(UNKNOWN, "") for word in part.words)
        if part.kind == "command":
            named = (name_of(words[0]), *words[1:])
            return any(self._matches_text(" ".join(one)) for one in (words, named)) or self._matches_loosely(named)
        if part.kind == "text":
            return self._matches_text(words[0])
        pattern = self._path(place)
        forms = pattern, f"*/{pattern}", f"{pattern}/*", f"*/{pattern}/*"
        return any(fnmatchcase(words[0], form) for form in forms) or self._holds(part, place)

    def doubt_about(self, part: Part) -> str:
        """Why a deny or ask rule cannot tell whether it catches the part, or ""."""
        if part.kind != "command" or not self._is_for(part) or part.unclear:
            return part.unclear if self._is_for(part) else ""
        if len(self.words) < 2 or len(part.words) < 2 or not part.words[1].startswith(UNKNOWN):
            return ""
        names_subcommand = self.words[1][:1].isalpha() and fnmatchcase(name_of(part.words[0]), self.words[0])
        return f"what follows {name_of(part.words[0])} is only known when it runs" if names_subcommand else ""

    @property
    def _open_ended(self) -> Words:
        """A * at the very end goes on over further words."""
        return (*self.words, "*") if self.words[-1].endswith("*") else self.words

    def _path(self, place: Place) -> str:
        """A folder, with its slash, stands for all that is in it."""
        pattern = " ".join(self.words)
        return resolve(pattern + "*" * pattern.endswith("/"), "", place)

    def _is_for(self, part: Part) -> bool:
        return any(fnmatchcase(tool, self.tool) for tool in part.tools)

    def _holds(self, part: Part, place: Place) -> bool:
        """Whether the pattern is an absolute path, and matches that of a file in the workspace."""
        pattern = self._path(place)
        whole = f"{place.workspace.rstrip('/')}/{part.words[0]}"
        return pattern.startswith("/") and is_in_workspace(part.words[0]) and fnmatchcase(whole, pattern)

    def _matches_text(self, text: str) -> bool:
        pattern = " ".join(self.words)
        return any(fnmatchcase(text, form) for form in (pattern, pattern.removesuffix(" *")))

    def _matches_loosely(self, words: Words) -> bool:
        """Options count in any place and order: `git push -f *` catches `git -C app push origin -uf`."""
        given = _options(words)
        if not all(any(fnmatchcase(one, wanted) for one in given) for wanted in _options(self.words)):
            return False
        for start in range(1, min(len(words), MAX_LEADING_OPTIONS) + 1):
            if _match_words(_operands(self._open_ended), (words[0], *_operands(words[start:]))):
                return True
            if not any(word.startswith("-") for word in words[start - 1 : start + 1]):  # no option, nor its value
                break
        return False


@lru_cache(maxsize=4096)
def parse(text: str) -> Rule:
    """Quotes keep words together, and make a * plain. Raises ValueError, whose message completes "it ..."."""
    tool, pattern = (*text.split(maxsplit=1), "", "")[:2]
    if len(text) > MAX_CHARACTERS or "\0" in text:
        raise ValueError(f"is over {MAX_CHARACTERS} characters long, or holds a NUL")
    if not _TOOL.fullmatch(tool):
        raise ValueError("does not begin with the name of a tool and a space")
    words = [""]
    for piece in _PIECE.finditer(pattern.strip()):
        *quoted, space, bare, stray = piece.groups()
        if stray:
            raise ValueError("has a quote that is not closed, or ends in a backslash")
        if bare and kind_of(tool) == "command" and (operator := re.search(r"[|&;<>`]|\$\(|:\*$", bare)):
            raise ValueError(_misspelling(operator[0]))
        if space:
            words.append("")
        else:
            words[-1] += re.sub(r"[?\[]" if bare else r"[*?\[]", r"[\g<0>]", bare or "".join(filter(None, quoted)))
    return Rule(text, tool, tuple(words) if pattern else ())


def check(text: str) -> None:
    """For a rule that a person wrote. One that could never match would guard nothing, and say nothing."""
    tool = parse(text).tool
    if tool not in TOOLS and "__" not in tool and "*" not in tool:
        raise ValueError(f"begins with {tool[:80]!r}, which is neither a built-in tool nor SERVER__TOOL")


def literal(word: str) -> str:
    """As a rule has to spell it."""
    if re.fullmatch(r"[^\s'\"\\*|&;<>`$]+", word):
        return word
    return "'" + word.replace("'", "'\\''") + "'"


def _misspelling(operator: str) -> str:
    if operator == ":*":
        return "ends in :*, where ' *' stands for any more words (write :** for a name that goes on after a colon)"
    return f"has a {operator}, but each part of a command is judged alone, so each needs a rule of its own"


def _match_words(pattern: Words, words: Words) -> bool:
    """A * that stands alone matches any number of words, and any other stays within its word."""
    places = {0}  # how many of the words the pattern so far can have taken
    for wanted in pattern:
        if wanted == "*":
            places = set(range(min(places), len(words) + 1))
        else:
            places = {n + 1 for n in places if n < len(words) and _match_word(wanted, words[n])}
        if not places:
            return False
    return len(words) in places


def _match_word(pattern: str, word: str) -> bool:
    return fnmatchcase(word, pattern) and (UNKNOWN not in word or pattern.endswith("=*"))


def _options(words: Words) -> set[str]:
    found = set()
    for word in words[1:]:
        if _SHORT_OPTIONS.fullmatch(word):
            found |= {f"-{letter}" for letter in word[1:]}
        elif word.startswith("-"):
            found.add(word)
    return found


def _operands(words: Words) -> Words:
    return tuple(word for word in words if not word.startswith("-"))
