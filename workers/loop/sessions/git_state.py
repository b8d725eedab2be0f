"""The state of a workspace's repository, in a few lines for the model.

`git status` runs whatever the repository's config names as a filter or a monitor, and an agent may have written that.
So it is given the repository's objects and index in a git directory that has no config of the repository's.
"""

import os
import tempfile
from pathlib import Path

from ....protocol.store import repository
from ....protocol.store.git import GitFailed, git, make_git_dir
from ....protocol.store.repository import Repository
from ....protocol.text import one_line

PATIENCE_S = 2.0  # for each command, since a turn is waiting
SHOWN_CHANGES = 15
SHOWN_COMMITS = 3
LINE_CHARACTERS = 120

_CONFIG = "[core]\nrepositoryformatversion = 0\nquotePath = false\n"


def describe(workspace: str) -> str:
    if (found := repository.find(workspace)) is None:
        return "The workspace is in no git repository."
    head = repository.read_small(found.git_dir / "HEAD").strip()
    branch = f"branch {head.removeprefix('ref: refs/heads/')}" if head.startswith("ref:") else "no branch"
    opening = f"When this session began, the git repository {one_line(str(found.top))} was on {_line(branch)}"
    try:
        changes, commits = _look(found)
    except (GitFailed, OSError):
        return f"{opening}."
    shown = changes[:SHOWN_CHANGES] + [f"and {len(changes) - SHOWN_CHANGES} more"] * (len(changes) > SHOWN_CHANGES)
    lines = [f"{opening}, with {'these changes:' if changes else 'nothing uncommitted.'}", *map(_line, shown)]
    return "\n".join([*lines, "Its last commits:" if commits else "It had no commit.", *map(_line, commits)])


def _look(found: Repository) -> tuple[list[str], list[str]]:
    commit = git(found.git_dir, "rev-parse", "--revs-only", "HEAD", timeout_s=PATIENCE_S).decode().strip()
    variables = {
        "GIT_OBJECT_DIRECTORY": str(found.common_dir / "objects"),
        "GIT_INDEX_FILE": str(found.git_dir / "index"),
        "GIT_OPTIONAL_LOCKS": "0",  # the index is only read
    }
    with tempfile.TemporaryDirectory() as folder:
        make_git_dir(own := Path(folder), _CONFIG)
        config = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))
        rules = (repository.read_small(path) for path in (config / "git/ignore", found.common_dir / "info/exclude"))
        (own / "info/exclude").write_bytes(os.fsencode("\n".join(rules)))
        if shallow := repository.read_small(found.common_dir / "shallow"):
            (own / "shallow").write_bytes(os.fsencode(shallow))
        if commit:
            (own / "HEAD").write_text(f"{commit}\n")

        def lines(*arguments: str) -> list[str]:
            said = git(own, *arguments, timeout_s=PATIENCE_S, work_tree=found.top, variables=variables)
            return said.decode(errors="replace").splitlines()

        changes = lines("status", "--porcelain", "--ignore-submodules=all")
        return changes, lines("log", "--format=%h %s", f"-{SHOWN_COMMITS}") if commit else []


def _line(text: str) -> str:
    return one_line(text[:LINE_CHARACTERS])
