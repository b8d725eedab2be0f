"""A call as the parts that rules are matched against. A command has many, and most other calls have one."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from typing import Literal, NamedTuple
from urllib.parse import unquote, urlsplit

from ..session.records import Call
from ..session.tools import TOOLS, EditFile, Fetch, ReadFile, Run, WriteFile, arguments_of, subject_of
from . import shell
from .hosts import DEFAULT_PORTS, Host
from .wrappers import UNKNOWN, Words

MAX_FOLDERS = 16  # that one command may be in. The latest are kept, and the rest count as unknown

Kind = Literal["command", "path", "text"]

_NO_FILES = ("/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr")
_DOES_NOTHING = re.compile(r"true|false|:|set( [-+][euxo]+| pipefail)+|test [^(`]*")
# Any other variable may change what an allowed program runs, as PATH and GIT_SSH_COMMAND do.
_HARMLESS_VARIABLE = re.compile(
    r"CI|COLUMNS|DEBUG|FORCE_COLOR|LANG|LC_[A-Z]+|NO_COLOR|NODE_ENV|PYTHON(DONTWRITEBYTECODE|HASHSEED|UNBUFFERED)"
    r"|RUST_(BACKTRACE|LOG)|TERM|TZ|(?!npm_|.*_proxy$)[a-z_][a-z0-9_]*"
)


class Place(NamedTuple):
    workspace: str
    home: str = "~"  # the user's


class Part(NamedTuple):
    tools: tuple[str, ...]  # whose rules hold for it. The first is the one that it counts as
    kind: Kind
    words: Words  # for a path, one word: from the workspace if it lies there, and otherwise absolute
    is_free: bool = False  # it needs no allow rule
    unclear: str = ""  # why it could be anything

    @property
    def is_whole_command(self) -> bool:
        """Each command has one such part, which only a rule for the whole tool meets."""
        return not self.words and not self.unclear

    def __str__(self) -> str:
        words = (shlex.quote(one) if self.kind == "command" and UNKNOWN not in one else one for one in self.words)
        return " ".join((self.tools[0], *words)).replace(UNKNOWN, "").rstrip()


def kind_of(tool: str) -> Kind:
    """What a rule's pattern describes."""
    first = next(iter(TOOLS[tool].tool.parameters["properties"]), "") if tool in TOOLS else ""
    return "command" if first == "command" else "path" if first == "path" else "text"


def parts_of(call: Call, place: Place) -> list[Part]:
    """For a call whose arguments can be used."""
    arguments = arguments_of(call)
    match kind_of(call.name):
        case "command":
            parts = list(dict.fromkeys(_of_command(call.name, arguments["command"], arguments.get("cwd", ""), place)))
            if all(part.is_free for part in parts):  # then they are all that a rule could allow it by
                return [part._replace(is_free=not part.words) for part in parts]
            return parts
        case "path":
            path = (resolve(arguments["path"], place.workspace, place),)
            if call.name != EditFile.tool_name:
                return [Part((call.name,), "path", path)]
            shows_lines = Part((ReadFile.tool_name,), "path", path, is_free=True)
            return [Part((WriteFile.tool_name, call.name), "path", path), shows_lines]
        case "text" if call.name == Fetch.tool_name:
            return [Part((call.name,), "text", (_plain_url(arguments["url"].strip()),))]
        case "text":
            return [Part((call.name,), "text", (subject_of(call),))]


def resolve(path: str, folder: str, place: Place) -> str:
    """By its spelling alone, so links are not followed."""
    if path == "~" or path.startswith("~/"):
        path = place.home + path[1:]
    if path.startswith((UNKNOWN, "~")):  # in a variable, or in another user's home
        return path
    if folder.startswith((UNKNOWN, "~")) and not path.startswith("/"):
        return f"{folder}/{path}"
    whole = posixpath.normpath(re.sub("^/+", "/", posixpath.join(place.workspace, folder, path)))
    inside = posixpath.relpath(whole, place.workspace)
    return whole if f"{inside}/".startswith(("../", "~")) else inside


def is_in_workspace(path: str) -> bool:
    return not path.startswith(("/", "~")) and UNKNOWN not in path


def _plain_url(url: str) -> str:
    """One spelling for all that lead to the same page."""
    try:
        host = Host.of_url(url)
    except ValueError:
        return url
    scheme, _, path, query, _ = urlsplit(url)
    site = f"{scheme}://{host}".removesuffix(f":{DEFAULT_PORTS[scheme]}")
    path = "/".join(unquote(name).replace("/", "%2F") for name in path.split("/"))
    plain = posixpath.normpath("/" + path.lstrip("/"))
    if path.endswith("/") and plain != "/":
        plain += "/"
    return f"{site}{plain}?{query}" if query else site + plain


def _of_command(tool: str, command: str, cwd: str, place: Place) -> Iterator[Part]:
    """A `cd` may fail or be in a subshell, so a file is judged in each folder that the command may be in."""
    tools = tuple(dict.fromkeys((Run.tool_name, tool)))
    folders = [resolve(cwd, place.workspace, place)]
    if not is_in_workspace(folders[0]):
        yield Part(tools, "command", ("cd", folders[0]))
    for effect in shell.effects(command):
        match effect:
            case shell.Program(words) if words[0] in ("cd", "pushd", "popd"):
                named = [word for word in words[1:] if not word.startswith("-")]
                reached = [resolve(named[0] if len(named) == 1 else UNKNOWN, folder, place) for folder in folders]
                folders = list(dict.fromkeys(reached + folders))
                if len(folders) > MAX_FOLDERS:
                    folders[MAX_FOLDERS:] = [UNKNOWN]
                yield Part(tools, "command", words, is_free=all(map(is_in_workspace, reached)))
            case shell.Program(words, only_wraps):
                yield Part(
                    tools, "command", words, is_free=only_wraps or bool(_DOES_NOTHING.fullmatch(" ".join(words)))
                )
            case shell.Assignment(name, value):
                runs_as_number = bool(re.search(r"\$\(|`", value.partition("[")[2]))  # as in $((name))
                is_free = bool(_HARMLESS_VARIABLE.fullmatch(name)) and not runs_as_number
                yield Part(tools, "command", (f"{name}={value}",), is_free)
            case shell.Redirection(written, writes):
                for path in (resolve(written, folder, place) for folder in folders if written not in _NO_FILES):
                    name = WriteFile.tool_name if writes else ReadFile.tool_name
                    yield Part((name,), "path", (path,), is_free=not writes and is_in_workspace(path))
            case shell.Unclear(why):
                yield Part(tools, "command", (), unclear=why)
    yield Part(tools, "command", (), is_free=True)
