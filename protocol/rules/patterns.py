"""One rule, `TOOL` or `TOOL PATTERN`, and the parts that it matches.

A rule that allows is read narrowly, and one that denies or asks widely, so that a doubt never lets more through.
"""

import re
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from ..session.tools import TOOLS, Fetch
from .parts import Part, Place, is_in_workspace, kind_of, resolve
from .wrappers import UNKNOWN, Words, name_of

MAX_CHARACTERS = 1000
MAX_LEADING_OPTIONS = 16  # that are looked past, for a subcommand

_ANY_WORD = f"{UNKNOWN}{UNKNOWN}any"  # may be a name that a rule has, such as a subcommand or a branch
_ANYWHERE = ("{}", "*/{}", "{}/*", "*/{}/*")
_TOOL = re.compile(r"[A-Za-z0-9_*-]+")
_PIECE = re.compile(r"""'([^']*)'|"([^"]*)"|\\(.)|(\s+)|([^\s'"\\]+)|(.)""", re.DOTALL)
_SHORT_OPTIONS = re.compile(r"-[A-Za-z]{1,4}")  # a longer one is a word, as in `find -delete`, or has a value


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
        return UNKNOWN not in subject and any(_names(pattern, subject, place) for pattern in self._paths(place))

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
        return any(
            _names(pattern, words[0], place) or any(fnmatchcase(words[0], form.format(pattern)) for form in _ANYWHERE)
            for pattern in self._paths(place)
        )

    def doubt_about(self, part: Part) -> str:
        """Why a deny or ask rule cannot tell whether it catches the part, or ""."""
        if part.kind != "command" or not self._is_for(part):
            return ""
        if part.unclear or not self.words or not part.words:
            return part.unclear
        # What follows an option is most likely its value, as in `git -C $folder status`.
        words = [name_of(part.words[0])]
        for before, word in pairwise(part.words):
            words.append(_ANY_WORD if word.startswith(UNKNOWN) and not before.startswith("-") else word)
        is_possible = _ANY_WORD in words and self._matches_loosely(tuple(words))
        return f"an argument of {words[0]} is only known when it runs" if is_possible else ""

    @property
    def _open_ended(self) -> Words:
        """A * at the very end goes on over further words."""
        return (*self.words, "*") if self.words[-1].endswith("*") else self.words

    def _paths(self, place: Place) -> set[str]:
        """A folder, with its slash, stands for all that is in it, and `**/` may be no folder."""
        pattern = re.sub(r"^\$(HOME|\{HOME\})(?=/)", "~", " ".join(self.words))
        pattern = f"{pattern}*" if pattern.endswith("/") else pattern
        return {resolve(one, "", place) for one in (pattern, pattern.replace("**/", ""))}

    def _is_for(self, part: Part) -> bool:
        return any(fnmatchcase(tool, self.tool) for tool in part.tools)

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
    _, tool, words = parse(text)
    if tool not in TOOLS and "__" not in tool and "*" not in tool:
        raise ValueError(f"begins with {tool[:80]!r}, which is neither a built-in tool nor SERVER__TOOL")
    if kind_of(tool) == "path" and re.search(r"\{[^{}]*,[^{}]*\}", text):
        raise ValueError("has {a,b}, but each of those needs a rule of its own")
    if tool == Fetch.tool_name and words and not re.match(r"\*|http[s*]?://[^/]*(/|\*$)", words[0]):
        raise ValueError("is not for whole URLs, as `fetch https://example.com/*` is")


def literal(word: str) -> str:
    """As a rule has to spell it."""
    if re.fullmatch(r"[^\s'\"\\*|&;<>`$]+", word):
        return word
    return "'" + word.replace("'", "'\\''") + "'"


def _misspelling(operator: str) -> str:
    if operator == ":*":
        return "ends in :*, where ' *' stands for any more words (write :** for a name that goes on after a colon)"
    return f"has a {operator}, but each part of a command is judged alone, so each needs a rule of its own"


def _names(pattern: str, path: str, place: Place) -> bool:
    """A relative pattern is only for what lies in the workspace."""
    if is_in_workspace(pattern):
        return is_in_workspace(path) and fnmatchcase(path, pattern)
    return fnmatchcase(f"{place.workspace.rstrip('/')}/{path}" if is_in_workspace(path) else path, pattern)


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
    if word == _ANY_WORD:
        return pattern.strip("*")[:1].isalpha()
    return fnmatchcase(word, pattern) and (UNKNOWN not in word or pattern.endswith("=*"))


def _options(words: Words) -> set[str]:
    found = set()
    for word in words[1:]:
        if _SHORT_OPTIONS.fullmatch(word) and words[0] != "find":
            found |= {f"-{letter}" for letter in word[1:]}
        elif word.startswith("-"):
            found.add(word)
    return found


def _operands(words: Words) -> Words:
    return tuple(word for word in words if not word.startswith("-"))
