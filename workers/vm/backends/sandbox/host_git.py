"""The two questions that git is asked on the host. Neither may start a program that a workspace names."""

import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

GIT_S = 10.0


def settings(config: str, workspace: Path) -> list[tuple[str, str]]:
    """The keys and values in the text of a config file, with no include followed."""
    said = _git(workspace, "config", "--null", "--list", "--no-includes", "--file", "-", text=config)
    parts = (entry.partition("\n") for entry in said)
    return [(key, value if has_value else "true") for key, has_value, value in parts]


def ignored(top: Path, workspace: Path) -> list[str]:
    """A folder that is ignored as a whole stands for all that is in it."""
    place = "-C", str(top), f"--work-tree={top}"
    listing = "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
    return _git(workspace, *place, "-c", "core.fsmonitor=", *listing)


def _git(workspace: Path, *arguments: str, text: str = "") -> list[str]:
    folders = f"{os.defpath}:{os.environ.get('PATH', '')}".split(":")
    trusted = [one for one in folders if one.startswith("/") and not Path(one).resolve().is_relative_to(workspace)]
    # With no protocol allowed, a partial clone cannot fetch what it lacks through a command in its config.
    variables = {"HOME": os.path.expanduser("~"), "GIT_ALLOW_PROTOCOL": ""}
    with suppress(OSError, subprocess.TimeoutExpired):
        if git := shutil.which("git", path=":".join(trusted)):
            done = subprocess.run(
                [git, *arguments], input=os.fsencode(text), env=variables, cwd="/", capture_output=True, timeout=GIT_S
            )
            return os.fsdecode(done.stdout).split("\0")[:-1]
    return []
