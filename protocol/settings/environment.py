"""Which variables commands see. It is an allow-list, so that no credential gets in by being forgotten."""

from collections.abc import Iterable, Mapping

# fmt: off
OF_THE_STACK = {"HOME", "LOGNAME", "SHELL", "TMPDIR", "USER"}
OF_A_TERMINAL = {  # and the locale's. None is a secret, so they can be logged
    "LANG", "LANGUAGE", "PATH", "TZ",
    "ASDF_DATA_DIR", "ASDF_DIR", "CARGO_HOME", "CONDA_PREFIX", "GOROOT", "JAVA_HOME", "NVM_DIR", "PYENV_ROOT",
    "PYENV_VERSION", "RBENV_ROOT", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "VIRTUAL_ENV", "VOLTA_HOME",
}
# fmt: on


def of_terminal(environ: Mapping[str, str], more: Iterable[str]) -> dict[str, str]:
    """What a client sends with a prompt. `more` is `machine.env`, which cannot let Perdure's own variables in."""
    names = OF_A_TERMINAL | {name for name in more if not name.startswith("PERDURE_")}
    return {name: value for name, value in sorted(environ.items()) if name in names or name.startswith("LC_")}
