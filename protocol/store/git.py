"""The one way in which Perdure runs git on the host.

An agent can write its workspace, and a repository's config can name programs. So git sees none of the user's or the
system's configuration, and is pointed at a repository's own directory only to read a ref or to list names.
"""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

# Not the stack's own, which often has a project's virtualenv on it.
SYSTEM_PATH = "/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin:/home/linuxbrew/.linuxbrew/bin"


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
        "PATH": SYSTEM_PATH,
        "LC_ALL": "C",
        "GIT_DIR": str(git_dir),
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_ATTR_NOSYSTEM": "1",
        "GIT_NO_REPLACE_OBJECTS": "1",
        "GIT_ALLOW_PROTOCOL": "",  # or a partial clone would fetch what it lacks, through a command in its config
        **({"GIT_WORK_TREE": str(work_tree)} if work_tree else {}),
        **variables,
    }
    try:
        done = subprocess.run(
            ["git", "-c", "core.fsmonitor=", *arguments],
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
        why = (
            "git is not installed in /usr/bin or /usr/local/bin"
            if error.filename == "git"
            else f"{error.filename}: {error.strerror}"
        )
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
