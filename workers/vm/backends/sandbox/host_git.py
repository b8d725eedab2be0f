"""The two questions that git is asked on the host for a sandbox."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from .....protocol.store.git import GitFailed, git
from .....protocol.store.repository import Repository

GIT_S = 10.0


def settings(config: str) -> list[tuple[str, str]]:
    """The keys and values in the text of a config file, with no include followed."""
    said = _ask(Path("/"), "config", "--null", "--list", "--no-includes", "--file", "-", text=config)
    parts = (entry.partition("\n") for entry in said)
    return [(key, value if has_value else "true") for key, has_value, value in parts]


def ignored(found: Repository) -> list[str]:
    """By the user's own rules too. A folder that is ignored as a whole stands for all that is in it."""
    listing = "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
    return _ask(found.git_dir, *listing, work_tree=found.top, variables={"HOME": os.path.expanduser("~")})


def _ask(
    git_dir: Path, *arguments: str, text: str = "", work_tree: Path | None = None, variables: Mapping[str, str] = {}
) -> list[str]:
    with suppress(GitFailed, TimeoutError):
        given = os.fsencode(text)
        said = git(git_dir, *arguments, timeout_s=GIT_S, input=given, work_tree=work_tree, variables=variables)
        return os.fsdecode(said).split("\0")[:-1]
    return []
