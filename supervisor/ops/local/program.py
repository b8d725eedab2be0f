"""`llama-server`: the user's own if PATH has one, otherwise conda-forge's build in the cache."""

import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from ....protocol.errors import PerdureError
from . import cache, conda

NAME = "llama-server"

# On Linux the solver would otherwise take a CUDA build of several gigabytes. The macOS builds use Metal.
_PACKAGE = "llama.cpp" if sys.platform == "darwin" else "llama.cpp * cpu*"
_BY_HAND = (
    "`brew install llama.cpp`"
    if sys.platform == "darwin"
    else "`brew install llama.cpp`, `nix profile install nixpkgs#llama-cpp` or `pixi global install llama.cpp`"
)
_REMEDY = (
    "Check the connection and try again, or name a mirror in CONDA_CHANNEL_ALIAS. Or install llama.cpp with "
    f"{_BY_HAND}, or put a build from https://github.com/ggml-org/llama.cpp on PATH."
)


def find() -> str | None:
    found = shutil.which(NAME)
    if found is None and os.path.exists(_receipt()):
        found = shutil.which(NAME, path=_prefix() / "bin")
    return found and os.path.abspath(found)  # the server starts in another folder


def install(say: Callable[[str], None]) -> None:
    """A conda prefix cannot be moved, so it is built in place and counts once it has its receipt."""
    _receipt().unlink(missing_ok=True)
    try:
        conda.install(_PACKAGE, _prefix(), say)
        conda.run(NAME, [str(_prefix() / "bin" / NAME), "--version"])
    except PerdureError as error:
        raise PerdureError("no_local_model", f"Could not install {NAME}: {error}", _REMEDY) from error
    _receipt().touch()


def _prefix() -> Path:
    return cache.folder() / "llama.cpp"


def _receipt() -> Path:
    return _prefix() / ".installed"
