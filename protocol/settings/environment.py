"""Which variables commands see. It is an allow-list, so that no credential gets in by being forgotten."""

import re
from collections.abc import Iterable, Mapping

from .redact import conceal

# fmt: off
OF_THE_STACK = {"HOME", "LOGNAME", "SHELL", "TMPDIR", "USER"}
TOOLCHAIN_FOLDERS = {
    "ANDROID_HOME", "CONDA_PREFIX", "DOTNET_ROOT", "GOROOT", "GRADLE_HOME", "JAVA_HOME", "MAVEN_HOME", "VIRTUAL_ENV",
}
CERTIFICATES = {
    "CARGO_HTTP_CAINFO", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "PIP_CERT", "REQUESTS_CA_BUNDLE",
    "SSL_CERT_DIR", "SSL_CERT_FILE",
}
# Nothing that loads code into any program, as LD_PRELOAD and PYTHONPATH do: bubblewrap and MCP servers get these too.
OF_A_TERMINAL = TOOLCHAIN_FOLDERS | CERTIFICATES | {  # and the locale's. None is a secret, so they can be logged
    "LANG", "LANGUAGE", "PATH", "TZ", "XDG_CONFIG_HOME",
    "ASDF_DATA_DIR", "ASDF_DIR", "CARGO_HOME", "CONDA_DEFAULT_ENV", "GEM_HOME", "GEM_PATH", "GOPATH", "GOTOOLCHAIN",
    "NVM_DIR", "PYENV_ROOT", "PYENV_VERSION", "RBENV_ROOT", "RBENV_VERSION", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN",
    "VOLTA_HOME",
    "CC", "CFLAGS", "CPPFLAGS", "CXX", "CXXFLAGS", "GOFLAGS", "LDFLAGS", "NODE_ENV", "PKG_CONFIG_PATH", "RUSTFLAGS",
    "EMAIL", "GIT_AUTHOR_EMAIL", "GIT_AUTHOR_NAME", "GIT_COMMITTER_EMAIL", "GIT_COMMITTER_NAME", "GIT_CONFIG_GLOBAL",
    "GIT_CONFIG_NOSYSTEM", "GIT_CONFIG_SYSTEM",
    "COREPACK_NPM_REGISTRY", "GOINSECURE", "GONOPROXY", "GONOSUMDB", "GOPRIVATE", "GOPROXY", "GOSUMDB",
    "NPM_CONFIG_REGISTRY", "NPM_CONFIG_USERCONFIG", "npm_config_registry", "PIP_CONFIG_FILE", "PIP_CONSTRAINT",
    "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "PIP_INDEX_URL", "PIP_NO_INDEX", "PIP_TRUSTED_HOST", "UV_CONFIG_FILE",
    "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX_URL", "UV_INDEX", "UV_INDEX_URL", "UV_NATIVE_TLS", "UV_PYTHON",
    "YARN_NPM_REGISTRY_SERVER", "YARN_REGISTRY",
}
# fmt: on

_USER_IN_URL = re.compile(r"(?<=://)[^\s/]*@|^[^\s/]+:[^\s/]+@")


def of_terminal(environ: Mapping[str, str], more: Iterable[str]) -> dict[str, str]:
    """What a client sends with a prompt. `more` is `machine.env`, which cannot let Perdure's own variables in.

    A registry's address loses its credentials, unless `more` names it.
    """
    named = {name for name in more if not name.startswith("PERDURE_")}
    found = {}
    for name, value in sorted(environ.items()):
        if name in named:
            found[name] = value
        elif name in OF_A_TERMINAL or name.startswith("LC_"):
            kept = without_credentials(value) if "://" in value else value
            if kept is not None:
                found[name] = kept
    return found


def without_credentials(value: str) -> str | None:
    """With no user or password in its URLs. None if what is left still seems to hold a secret."""
    value = _USER_IN_URL.sub("", value)
    return value if conceal(value) == value else None
