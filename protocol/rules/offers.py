"""The rule that an answer of "always" stores for a part: wide enough to be of use, and no wider."""

import re

from ..session.tools import Fetch
from .parts import Part
from .patterns import MAX_CHARACTERS, literal
from .wrappers import UNKNOWN, Words, name_of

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
_MAY_DESTROY = {"branch", "checkout", "clean", "reset", "restore", "rm", "stash", "tag"}  # by one more option
_CLIENTS = {"mysql", "psql", "redis-cli", "sqlite3", "ssh"}
_PYTHON = re.compile(r"python[\d.]*")
_INTERPRETER = re.compile(rf"{_PYTHON.pattern}|node|deno|ruby|perl|php|lua|Rscript")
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
        if _takes_orders(part.words):
            return None
        kept = _prefix(part.words)
        return " ".join([*map(literal, kept), "*"] if kept else map(literal, part.words))
    if part.kind == "path":
        return literal(part.words[0])
    if part.tools[0] == Fetch.tool_name:
        return "/".join([*part.words[0].split("/")[:3], "*"])
    return ""  # the arguments of other tools seldom come twice


def _takes_orders(words: Words) -> bool:
    """Whether what it does is in its input, which a rule cannot name."""
    name = name_of(words[0])
    return name in _CLIENTS or bool(_INTERPRETER.fullmatch(name) and all(word[:1] == "-" for word in words[1:]))


def _prefix(words: Words) -> Words:
    """The words after which any may follow, or none."""
    if words[0] in _ANY_ARGUMENTS:
        return words[:1]
    if _PYTHON.fullmatch(words[0]) and words[1:2] == ("-m",) and (module := words[2:] and _prefix(words[2:])):
        return *words[:2], *module
    length = 2
    while length <= len(words) and words[length - 1] in _NAMES_ANOTHER:
        length += 1
    is_named = len(words) >= length and all(map(_SUBCOMMAND.fullmatch, words[1:length]))
    if words[0] not in _HAS_SUBCOMMANDS or not is_named:
        return ()
    last = words[length - 1]
    return () if last in (*_MAY_DESTROY, "bash", "sh") or _INTERPRETER.fullmatch(last) else words[:length]


def to_refuse(rules: list[str]) -> list[str]:
    """Those for an answer of "never": the one that it must be meant for, if that is plain."""
    notable = [rule for rule in rules if rule.removeprefix("run ").removesuffix(" *") not in _ANY_ARGUMENTS] or rules
    return notable if len(notable) == 1 else []
