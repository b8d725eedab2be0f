"""Git on the host, with a git directory that Perdure has made.

An agent can write its workspace, and a repository's config can name programs. So git is never pointed at a
repository's own directory for more than reading a ref, and sees none of the user's or the system's configuration.
"""

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path


class GitFailed(Exception):
    """The message says why, without a full stop."""


def git(
    git_dir: Path,
    *arguments: str,
    timeout_s: float,
    input: bytes = b"",
    work_tree: Path | None = None,
    variables: Mapping[str, str] = {},
    holding: Sequence[int] = (),
) -> bytes:
    """Its output. `holding` are locks that are to last as long as git does. Raises GitFailed or TimeoutError."""
    environment = {
        "PATH": os.pathsep.join(folder for folder in os.get_exec_path() if _is_outside(folder, work_tree)),
        "LC_ALL": "C",
        "GIT_DIR": str(git_dir),
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_ATTR_NOSYSTEM": "1",
        "GIT_NO_REPLACE_OBJECTS": "1",
        **({"GIT_WORK_TREE": str(work_tree)} if work_tree else {}),
        **variables,
    }
    try:
        done = subprocess.run(
            ["git", *arguments],
            env=environment,
            cwd=work_tree or git_dir,
            input=input,
            capture_output=True,
            timeout=timeout_s,
            pass_fds=holding,
        )
    except subprocess.TimeoutExpired:
        raise TimeoutError from None
    except OSError as error:
        why = "git is not installed" if error.filename == "git" else f"{error.filename}: {error.strerror}"
        raise GitFailed(why) from error
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().splitlines() or [f"it ended with {done.returncode}"]
        raise GitFailed(f"git {arguments[0]} failed ({said[-1][:300]})")
    return done.stdout


def make_git_dir(folder: Path, config: str) -> None:
    """What `git init` would, at no cost of a process. HEAD comes last, and says that the rest is there."""
    for name in ("objects", "refs", "info"):
        (folder / name).mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / "config").write_text(config)
    (folder / "HEAD").write_text("ref: refs/heads/none\n")


def _is_outside(folder: str, work_tree: Path | None) -> bool:
    """A stack is often started with a project's virtualenv on its PATH, and an agent could put a `git` there."""
    if not folder.startswith("/") or {".venv", "venv", "node_modules"} & set(folder.split("/")):
        return False
    return work_tree is None or work_tree == Path("/") or not Path(folder).is_relative_to(work_tree)
