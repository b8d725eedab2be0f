"""When a machine has blocked something, the result says so and names the setting that lifts it."""

import os
import re

from msgspec.structs import replace

from ...protocol.messages.calls import Invocation, Outcome
from ...protocol.session.tools import TOOLS
from ...protocol.store import repository
from .backends.base import Spec

_NETWORK = re.compile(
    r"network is unreachable|name resolution|could not resolve|couldn't resolve|name or service not known|EAI_AGAIN"
    r"|ENOTFOUND|ENETUNREACH|connection refused|ECONNREFUSED|failed to connect|couldn't connect|temporary failure resol"
    r"|unable to resolve|bad address|no such host|dial tcp|no matching distribution",
    re.IGNORECASE,
)
_UNREACHED = re.compile(
    r"name resolution|could not resolve|network is unreachable|EAI_AGAIN|ENETUNREACH", re.IGNORECASE
)
_SSH = re.compile(r"^ssh: (could not resolve|connect to host)|cannot run ssh|ssh: (command )?not found", re.I | re.M)
_READ_ONLY = re.compile(r"read-only file system|EROFS", re.IGNORECASE)
_GIT_GUARD = re.compile(
    r"could not (write|lock) config file|\.git\b.{0,300}(resource busy|read-only file system)", re.IGNORECASE
)
_HALF_CHECKOUT = re.compile(r"^(error|warning): unable to (unlink|create file) .{0,300}Read-only file", re.MULTILINE)
_SIGNING = re.compile(r"failed to sign the data|user\.signingkey|couldn't load public key", re.IGNORECASE)
_CREDENTIALS = re.compile(
    r"\bE40[13]\b|ENEEDAUTH|\b40[13]\b.{0,20}(unauthori[sz]ed|forbidden|error)|(error|status|code|got):? 40[13]\b"
    r"|could not read username|authentication (failed|required)|permission denied \(publickey|^User for .*:"
    r"|host key verification failed|no token found",
    re.IGNORECASE | re.MULTILINE,
)
_SNAP = re.compile(r"snap-confine|snapd\.socket|/snap/bin/")
_MISSING = re.compile(
    r"no such file or directory|not ?found|ENOENT|bad interpreter|not a git repository|does not exist|invalid path"
    r"|(cannot|can't|could not|couldn't|unable to) (open|find|load|locate)",
    re.IGNORECASE,
)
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
    if not settings.network and _SSH.search(text):
        hints.append("SSH cannot leave this machine, and the user's keys are not here. Use the https:// address.")
    elif not settings.network and _NETWORK.search(text) and "network" not in outcome.facts:
        hints.append(
            "This machine's localhost is its own, and it has no DNS. Only a program that honours HTTPS_PROXY gets out "
            "(Node's fetch does from 22.21, Java with -Dhttps.proxyHost and -Dhttps.proxyPort), to the hosts that are "
            "allowed: run asks for one, or for a port of the user's localhost, with hosts. machine.network = true "
            "gives it the whole network."
        )
    if settings.network and _UNREACHED.search(text):
        hints.append("If the user's network needs a proxy, machine.env passes on variables such as HTTPS_PROXY.")
    if spec.backend == "sandbox":
        hints += _of_a_sandbox(spec, text, is_online=settings.network or "reached" in outcome.facts.get("network", ()))
    if hidden:
        hints.append("Of the user's files, only the workspace is here. machine.read_paths adds folders to read.")
    if _MEMORY.search(text):
        hints.append(f"Memory is limited to {settings.memory_mb} MB by machine.memory_mb.")
    if _PROCESSES.search(text):
        hints.append(f"Processes are limited to {settings.processes} by machine.processes.")
    return noted(outcome, hints)


def _of_a_sandbox(spec: Spec, text: str, *, is_online: bool) -> list[str]:
    hints = []
    if _GIT_GUARD.search(text):
        hints.append(
            "Git's config (.git/config) and hooks are read-only here, in worktrees and submodules too. "
            'Use `git -c NAME=VALUE`, or ask the user to make the change. machine.backend = "host" lifts that.'
        )
    elif _READ_ONLY.search(text):
        hints.append('Only the workspace can be changed. machine.backend = "host" lifts that.')
    if _HALF_CHECKOUT.search(text):
        hints.append(
            "Git could not update files outside the workspace, and now takes them for changed: do not commit them. "
            "To undo a checkout, `git add` them and check out the last branch. To stash, use `git stash -- .`."
        )
    workspace = spec.owner.workspace
    if "not a git repository" in text and os.path.lexists(f"{workspace}/.git") and not repository.find(workspace):
        hints.append(
            "The workspace's .git names a repository that does not name it back, so that is not here. The user can "
            'run `git worktree repair` in the workspace, or if it is no worktree, `git config core.worktree "$PWD"`.'
        )
    if _SIGNING.search(text):
        hints.append("The user's signing keys are not here. `--no-gpg-sign` commits without; tell the user if you do.")
    if is_online and _CREDENTIALS.search(text):
        hints.append(
            "The user's credentials for git and package registries are not here. "
            "A [secrets.NAME] table lets commands use a token unseen, and machine.read_paths shows a file such as "
            "~/.npmrc whole."
        )
    if _SNAP.search(text):
        hints.append("A snap's launcher cannot work here. Run the program itself, from /snap/NAME/current.")
    return hints


def noted(outcome: Outcome, notes: list[str]) -> Outcome:
    lines = [outcome.text.rstrip("\n"), *(f"[{note}]" for note in notes)]
    return replace(outcome, text="\n".join(lines)) if notes else outcome


def missed_paths(text: str) -> list[str]:
    """The absolute paths on the lines that say that something is not there."""
    lines = [line for line in text.splitlines() if _MISSING.search(line)]
    return [path for line in lines[:MAX_PATHS] for path in _PATH.findall(line)][:MAX_PATHS]
