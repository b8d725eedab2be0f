"""What a snapshot leaves out besides that which the workspace's own `.gitignore` files name."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from ....protocol.store import repository

# They can be made again, and are large. The last are drafts of Perdure's own.
ALWAYS = ("node_modules/", ".venv/", "__pycache__/", ".mypy_cache/", ".pytest_cache/", ".ruff_cache/", ".perdure-*")


def ignore_rules(workspace: Path, private: Path) -> str:
    rules = [*ALWAYS, *_inherited(workspace)]
    if private.is_relative_to(workspace):
        rules.append("/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", str(private.relative_to(workspace))))
    return "".join(f"{rule}\n" for rule in rules)


def _inherited(workspace: Path) -> Iterator[str]:
    """The repository's rules from above the workspace, as far as they can be said from within it."""
    if (found := repository.find(workspace)) is None:
        return
    above = [folder for folder in reversed(workspace.parents) if folder.is_relative_to(found.top)]
    files = [(found.top, found.common_dir / "info/exclude"), *((folder, folder / ".gitignore") for folder in above)]
    for base, file in files:
        prefix = f"{os.path.relpath(workspace, base)}/".removeprefix("./")
        for line in repository.read_small(file).splitlines():
            sign = "!" * line.startswith("!")
            rule = line.removeprefix("!").removeprefix("**/")
            if rule.strip("*/") and ("/" not in rule.rstrip("/") or line.removeprefix("!").startswith("**/")):
                yield line
            elif (rest := rule.removeprefix("/")).startswith(prefix) and rest.removeprefix(prefix).strip("*/"):
                yield f"{sign}/{rest.removeprefix(prefix)}"
