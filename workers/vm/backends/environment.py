"""The environment of a guest: an allow-list, so that no credential gets in by being forgotten."""

import os
from collections.abc import Iterable

# fmt: off
ALLOWED = {
    "HOME", "LANG", "LANGUAGE", "LOGNAME", "PATH", "SHELL", "TMPDIR", "TZ", "USER",
    "ASDF_DATA_DIR", "ASDF_DIR", "CARGO_HOME", "CONDA_PREFIX", "GOROOT", "JAVA_HOME", "NVM_DIR", "PYENV_ROOT",
    "PYENV_VERSION", "RBENV_ROOT", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "VIRTUAL_ENV", "VOLTA_HOME",
}
# fmt: on
# Nobody is there to page or to answer a prompt.
UNATTENDED = {"TERM": "dumb", "PAGER": "cat", "GIT_PAGER": "cat", "GIT_EDITOR": "true", "GIT_TERMINAL_PROMPT": "0"}


def allowed(more: Iterable[str]) -> dict[str, str]:
    """`more` is `machine.env`. Perdure's own variables stay out even if it names them."""
    names = ALLOWED | {name for name in more if not name.startswith("PERDURE_")}
    kept = {name: value for name, value in os.environ.items() if name in names or name.startswith("LC_")}
    return {"PATH": os.defpath, "LANG": "C.UTF-8"} | kept
