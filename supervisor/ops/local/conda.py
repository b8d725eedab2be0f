"""Programs from conda-forge, installed with py-rattler, which needs no conda.

That package is 85 MB and is needed once. So unless the `local` extra has it here, it goes into a throwaway
environment, which is removed together with the downloads.
"""

import shutil
import subprocess
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from ....protocol import system
from ....protocol.errors import PerdureError
from ....protocol.text import printable

RATTLER = "py-rattler>=0.30,<0.31"  # as in pyproject.toml; its interface changes between minor versions
STEP_S = 3600
QUOTED_LINES = 8  # of a failed step's output


def install(spec: str, prefix: Path, say: Callable[[str], None]) -> None:
    """Replace `prefix` with the package that `spec` names and all that it needs. Raises `install_failed`."""
    scratch = prefix.with_name(f"{prefix.name}.downloads")
    for leftover in (prefix, scratch):
        shutil.rmtree(leftover, ignore_errors=True)
    try:
        python = sys.executable if find_spec("rattler") else _with_rattler(scratch / "venv", say)
        script = str(Path(__file__).with_name("rattler_script.py"))
        run("py-rattler", [python, "-P", script, spec, str(prefix), str(scratch)], shows_progress=True)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def run(what: str, argv: list[str], *, shows_progress: bool = False) -> None:
    """With `shows_progress` its stderr is the user's. It dies with this process, which holds the cache's lock."""
    try:
        done = subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if shows_progress else subprocess.STDOUT,
            timeout=STEP_S,
            preexec_fn=system.die_with_parent,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise PerdureError("install_failed", f"{what} did not finish: {error}.") from error
    if done.returncode:
        last_lines = printable("\n".join(done.stdout.decode(errors="replace").splitlines()[-QUOTED_LINES:]))
        raise PerdureError("install_failed", f"{what} exited with {done.returncode}.\n{last_lines}".rstrip())


def _with_rattler(venv: Path, say: Callable[[str], None]) -> str:
    """An environment of its own also has pip, which one made by pipx or uv may lack."""
    say("Fetching the installer, py-rattler, with pip.")
    run("python -m venv", [sys.executable, "-m", "venv", str(venv)])
    python = str(venv / "bin" / "python")
    run("pip", [python, "-m", "pip", "install", "--quiet", "--no-cache-dir", "--only-binary", ":all:", RATTLER])
    return python
