"""`llama-server`: the user's own if PATH has one, otherwise conda-forge's build in the cache."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from ...protocol.errors import PerdureError
from ...protocol.text import printable
from . import cache

NAME = "llama-server"
INSTALLERS = ("micromamba", "mamba", "conda")
INSTALL_S = 3600
QUOTED_LINES = 8  # of a failed installer's output

# On Linux the solver would otherwise take a CUDA build of several gigabytes. The macOS builds use Metal.
_PACKAGE = "llama.cpp" if sys.platform == "darwin" else "llama.cpp=*=cpu*"
_BY_HAND = (
    "`brew install llama.cpp`"
    if sys.platform == "darwin"
    else "`brew install llama.cpp`, `nix profile install nixpkgs#llama-cpp` or `pixi global install llama.cpp`"
)
_REMEDY = f"Install llama.cpp with {_BY_HAND}, or put a build from https://github.com/ggml-org/llama.cpp on PATH."


def find() -> str | None:
    found = shutil.which(NAME)
    if found is None and os.path.exists(_receipt()):
        found = shutil.which(NAME, path=_prefix() / "bin")
    return found and os.path.abspath(found)  # the server starts in another folder


def installer() -> str:
    for name in INSTALLERS:
        if found := shutil.which(name):
            return found
    raise PerdureError(
        "no_local_model",
        f"The local model needs {NAME}. It is not on PATH, and there is no micromamba, mamba or conda to install it.",
        f"{_REMEDY} To use another provider instead, run `perdure init`.",
    )


def install() -> None:
    """A conda prefix cannot be moved, so it is built in place and counts once it has its receipt."""
    _receipt().unlink(missing_ok=True)
    shutil.rmtree(_prefix(), ignore_errors=True)
    channel = ["--override-channels", "--channel", "conda-forge"]
    _run([installer(), "create", "--yes", "--quiet", "--prefix", str(_prefix()), *channel, _PACKAGE])
    _run([str(_prefix() / "bin" / NAME), "--version"])
    _receipt().touch()


def _prefix() -> Path:
    return cache.folder() / "llama.cpp"


def _receipt() -> Path:
    return _prefix() / ".installed"


def _run(argv: list[str]) -> None:
    try:
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=INSTALL_S
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise PerdureError("no_local_model", f"Could not install {NAME}: {error}.", _REMEDY) from error
    if done.returncode:
        last_lines = printable("\n".join(done.stdout.decode(errors="replace").splitlines()[-QUOTED_LINES:]))
        message = f"Could not install {NAME}: {argv[0]} exited with {done.returncode}.\n{last_lines}"
        raise PerdureError("no_local_model", message.rstrip(), _REMEDY)
