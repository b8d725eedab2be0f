"""The settings of package managers, copied for a sandbox without their credentials.

A setting goes if its name suggests a credential or its value looks like one, and so does every comment.
"""

import json
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from .....protocol.settings.environment import without_credentials
from .....protocol.settings.redact import SECRET_NAME
from .....protocol.store.repository import read_small

# fmt: off
_FILES = (
    "/etc/pip.conf", "/etc/xdg/pip/pip.conf", "{HOME}/.pip/pip.conf", "{XDG_CONFIG_HOME}/pip/pip.conf",
    "/etc/uv/uv.toml", "{XDG_CONFIG_HOME}/uv/uv.toml", "{XDG_CONFIG_HOME}/pypoetry/config.toml",
    "/etc/conda/.condarc", "{HOME}/.condarc",
    "/etc/npmrc", "{HOME}/.npmrc", "{HOME}/.yarnrc", "{HOME}/.yarnrc.yml", "{XDG_CONFIG_HOME}/pnpm/rc",
    "{CARGO_HOME}/config.toml", "{XDG_CONFIG_HOME}/go/env", "/etc/gemrc", "{HOME}/.gemrc",
    "/etc/maven/settings.xml", "{HOME}/.m2/settings.xml", "{HOME}/.m2/toolchains.xml",
    "{HOME}/.tool-versions", "{XDG_CONFIG_HOME}/mise/config.toml",
)
# fmt: on
_FILE_VARIABLES = ("NPM_CONFIG_USERCONFIG", "PIP_CONFIG_FILE", "UV_CONFIG_FILE")

_SECRET = re.compile(rf"{SECRET_NAME.pattern}|user|login|header|client.cert|^(env|otp|properties|servers)$", re.I)
_SETTING = re.compile(r"(\s*)((?!\w+://)[^\s=]+?(?:\s*=\s*|:?\s+|:$))?(.*)")  # the indent, any name, and the value
_NEEDED_FILE = re.compile(r"""\b(?:cert|cafile|cainfo|constraint|find-links|ssl_verify)"?\s*[=:]\s*"?(/[^\s",]+)""")


def copies(variables: Mapping[str, str]) -> dict[Path, str]:
    user = variables.get("HOME", "/")
    defaults = {"HOME": user, "XDG_CONFIG_HOME": f"{user}/.config", "CARGO_HOME": f"{user}/.cargo"}
    places = {name: variables.get(name) or default for name, default in defaults.items()}
    names = [*(name.format_map(places) for name in _FILES), *(variables.get(name, "") for name in _FILE_VARIABLES)]
    paths = [Path(os.path.normpath(name)) for name in names if name.startswith("/") and os.path.isfile(name)]
    return {path: _cleaned(read_small(path.resolve()), path.suffix) for path in paths}


def needed_files(text: str) -> list[Path]:
    """Certificates and the like, without which these settings would only make their program fail."""
    return [Path(name) for name in _NEEDED_FILE.findall(text)]


def _cleaned(text: str, suffix: str) -> str:
    try:
        if suffix == ".toml":
            return "".join(f"{pair}\n" for pair in _toml_pairs(tomllib.loads(text)))
        if suffix == ".xml":
            return ElementTree.tostring(_xml(ElementTree.fromstring(text)), "unicode")
    except (ValueError, ElementTree.ParseError, RecursionError):
        return "<settings/>" if suffix == ".xml" else ""
    return "".join(f"{line}\n" for line in _lines(text))


def _lines(text: str) -> Iterator[str]:
    """INI, YAML and their like. The lines that are indented under a setting go with it."""
    dropped_at = None
    for line in text.splitlines():
        indent, name, value = _SETTING.findall(line)[0]
        if line.lstrip()[:1] in ("", "#", ";") or (dropped_at is not None and len(indent) > dropped_at):
            continue
        kept = without_credentials(re.sub(r"\s[#;].*", "", value))
        label = name.rstrip(" =:").rpartition(":")[2]  # npm puts a scope or a registry before a colon
        if kept is None or _SECRET.search(label) or without_credentials(name) != name:
            dropped_at = len(indent)
        else:
            dropped_at = None
            yield indent + name + kept


def _toml_pairs(table: dict[str, Any]) -> list[str]:
    kept = {name: _toml(value) for name, value in table.items() if not _SECRET.search(name)}
    return [f"{json.dumps(name, ensure_ascii=False)} = {value}" for name, value in kept.items() if value]


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(_toml_pairs(value)) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(filter(None, map(_toml, value))) + "]"
    if isinstance(value, str) and (value := without_credentials(value)) is None:
        return ""
    return json.dumps(value, ensure_ascii=False, default=str)


def _xml(element: ElementTree.Element) -> ElementTree.Element:
    kept = ElementTree.Element(element.tag.rpartition("}")[2])
    kept.text = without_credentials(element.text or "")
    kept.extend(child for child in map(_xml, element) if not _SECRET.search(child.tag))
    return kept
