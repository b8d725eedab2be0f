"""When a machine has blocked something, the result says so and names the setting that lifts it."""

import re

from msgspec.structs import replace

from ...protocol.messages.calls import Invocation, Outcome
from ...protocol.session.tools import TOOLS
from .backends.base import Spec

_NETWORK = re.compile(
    r"network is unreachable|name resolution|could not resolve|couldn't resolve|name or service not known|EAI_AGAIN"
    r"|ENOTFOUND|ENETUNREACH|connection refused|ECONNREFUSED|failed to connect|couldn't connect|temporary failure resol"
    r"|unable to resolve|bad address|no such host|dial tcp|no matching distribution",
    re.IGNORECASE,
)
_READ_ONLY = re.compile(r"read-only file system|EROFS|\.git/config.*busy", re.IGNORECASE)
_MISSING = re.compile(r"no such file or directory|not found|ENOENT|bad interpreter|not a git repository", re.IGNORECASE)
_MEMORY = re.compile(r"MemoryError|cannot allocate|out of memory|bad_alloc|memory exhausted", re.IGNORECASE)
_PROCESSES = re.compile(r"fork: .*temporarily unavailable|can't start new thread|cannot fork", re.IGNORECASE)
_PATH = re.compile(r"(?<![\w./])/[\w.@+-][\w./@+-]{0,300}")

MAX_PATHS = 50


def explained(spec: Spec, call: Invocation, outcome: Outcome, hidden: bool = False) -> Outcome:
    """`hidden` is whether a path that the call missed lies where the machine shows nothing of the host."""
    if outcome.status == "ok" and TOOLS[call.name].kind != "execute":  # a command that failed is a call that is ok
        return outcome
    text = outcome.text
    settings = spec.settings
    hints = []
    if not settings.network and _NETWORK.search(text):
        hints.append("This machine has no network, and its localhost is its own. machine.network = true gives it one.")
    if spec.backend == "sandbox" and _READ_ONLY.search(text):
        hints.append(
            "Only the workspace can be changed, apart from .git/hooks and .git/config. "
            'machine.backend = "host" lifts that.'
        )
    if hidden:
        hints.append("Of the user's files, only the workspace is here. machine.read_paths adds folders to read.")
    if _MEMORY.search(text):
        hints.append(f"Memory is limited to {settings.memory_mb} MB by machine.memory_mb.")
    if _PROCESSES.search(text):
        hints.append(f"Processes are limited to {settings.processes} by machine.processes.")
    return noted(outcome, hints)


def noted(outcome: Outcome, notes: list[str]) -> Outcome:
    lines = [outcome.text.rstrip("\n"), *(f"[{note}]" for note in notes)]
    return replace(outcome, text="\n".join(lines)) if notes else outcome


def missed_paths(text: str) -> list[str]:
    """The absolute paths on the lines that say that something is not there."""
    lines = [line for line in text.splitlines() if _MISSING.search(line)]
    return [path for line in lines[:MAX_PATHS] for path in _PATH.findall(line)][:MAX_PATHS]
