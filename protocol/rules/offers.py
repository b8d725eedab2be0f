"""The rule that an answer of "always" stores for a part: wide enough to be of use, and no wider."""

import re

from ..session.tools import Fetch
from .parts import Part
from .patterns import MAX_CHARACTERS, literal
from .wrappers import UNKNOWN, Words

# fmt: off
_ANY_ARGUMENTS = {  # that no argument turns into something else
    "basename", "cat", "cut", "date", "df", "diff", "dirname", "du", "echo", "false", "grep", "head", "ls", "mkdir",
    "mypy", "nl", "pwd", "pytest", "realpath", "seq", "sleep", "stat", "tail", "test", "tr", "true", "wc", "which",
}
_HAS_SUBCOMMANDS = {
    "apt", "apt-get", "brew", "bun", "bundle", "cargo", "conda", "docker", "dotnet", "gh", "git", "go", "gradle", "hg",
    "just", "kubectl", "make", "mvn", "npm", "pip", "pip3", "pnpm", "poetry", "ruff", "terraform", "uv", "yarn",
}
# fmt: on
_NAMES_ANOTHER = {"compose", "dlx", "exec", "issue", "pip", "pr", "release", "repo", "run", "tool"}  # as in `npm run X`
_SUBCOMMAND = re.compile(r"[a-z][\w:.-]*")


def rule_for(part: Part) -> str | None:
    """None if it is not known what the part does, or the rule would be too long."""
    pattern = _pattern(part)
    rule = f"{part.tools[0]} {pattern}".rstrip()
    return None if pattern is None or UNKNOWN in rule or len(rule) > MAX_CHARACTERS else rule


def _pattern(part: Part) -> str | None:
    if part.unclear:
        return None
    if part.kind == "command":
        kept = _prefix(part.words)
        return " ".join([*map(literal, kept or part.words), *["*"] * bool(kept)])
    if part.kind == "path":
        return literal(part.words[0])
    if part.tools[0] == Fetch.tool_name:
        return "/".join([*part.words[0].split("/")[:3], "*"])
    return ""  # the arguments of other tools seldom come twice


def _prefix(words: Words) -> Words:
    """The words after which any may follow, or none."""
    if words[0] in _ANY_ARGUMENTS:
        return words[:1]
    if (
        re.fullmatch(r"python[\d.]*", words[0])
        and words[1:2] == ("-m",)
        and (module := words[2:] and _prefix(words[2:]))
    ):
        return *words[:2], *module
    length = 2
    while length <= len(words) and words[length - 1] in _NAMES_ANOTHER:
        length += 1
    is_named = len(words) >= length and all(map(_SUBCOMMAND.fullmatch, words[1:length]))
    if words[0] in _HAS_SUBCOMMANDS and is_named and (length == 2 or words[length - 1] not in ("python", "bash", "sh")):
        return words[:length]
    return ()
