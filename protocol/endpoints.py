"""Which model server the settings mean. A family of settings wins whole, so a key goes only to its own URL."""

import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from .concealing import conceal
from .errors import PerdureError

# The families after `model.*`, in order: the prefix of their variables, and their provider.
_FAMILIES = (("OPENAI_COMPAT", "openai"), ("OPENAI", "openai"), ("ANTHROPIC", "anthropic"))
_FIELDS = {"BASE_URL": "base_url", "API_KEY": "api_key"}
FAMILY_VARIABLES = (*(f"{prefix}_{field}" for prefix, _ in _FAMILIES for field in _FIELDS), "OPENAI_COMPAT_MODEL")

_OWN = ("base_url", "api_key", "api_key_file", "api_key_command")
DEFAULTS = {  # each provider's URL and model
    "openai": ("https://api.openai.com/v1", "gpt-5-mini"),
    "anthropic": ("https://api.anthropic.com/v1", "claude-sonnet-4-5"),
}


def choose_endpoints(tree: dict[str, Any], sources: dict[str, str], environ: Mapping[str, str]) -> None:
    """Complete `[model]` and each `[models.NAME]` in place."""
    tables = {"model": tree.setdefault("model", {})}
    tables |= {f"models.{name}": table for name, table in tree.get("models", {}).items()}
    for where, model in tables.items():
        if own := next((field for field in _OWN if model.get(field)), None):
            model.setdefault("provider", "openai")
            sources.setdefault(f"{where}.provider", f"implied by {where}.{own}")
        else:
            _take_family(model, where, sources, environ)
        if model.get("provider", "local") == "local":
            if where != "model":
                raise PerdureError("invalid_settings", f"[{where}] names no server.", "Give it a base_url or a key.")
            continue
        url, name = DEFAULTS[model["provider"]]
        model["base_url"] = tidy_url(model.get("base_url") or url, sources.get(f"{where}.base_url", where))
        model["name"] = model.get("name") or (name if model["base_url"] == url else "default")


def _take_family(model: dict[str, Any], where: str, sources: dict[str, str], environ: Mapping[str, str]) -> None:
    for prefix, provider in _FAMILIES:
        fields = _FIELDS | ({"MODEL": "name"} if prefix == "OPENAI_COMPAT" and where == "model" else {})
        given = {field: name for end, field in fields.items() if environ.get(name := f"{prefix}_{end}", "").strip()}
        if model.get("provider", provider) != provider or not given.keys() & _FIELDS.values():
            continue
        if prefix == "OPENAI_COMPAT" and "base_url" not in given:
            message = "OPENAI_COMPAT_API_KEY is set and OPENAI_COMPAT_BASE_URL is not, so the key has nowhere to go."
            raise PerdureError("invalid_settings", message, "Set the URL too, or unset the key.")
        for field, name in given.items():
            if not environ[name].strip().isprintable():
                raise PerdureError("invalid_settings", f"{name} holds characters that are not text.", "Set it again.")
            model[field], sources[f"{where}.{field}"] = environ[name].strip(), name
        model["provider"] = provider
        sources.setdefault(f"{where}.provider", implied := f"implied by {next(iter(given.values()))}")
        if prefix == "OPENAI_COMPAT" and "probe" not in model:
            model["probe"], sources[f"{where}.probe"] = False, implied
        return


def tidy_url(url: str, source: str) -> str:
    """Take a URL as people paste it: with a trailing slash, the whole route, no `/v1`, or a bare host and port."""
    if url.startswith(("unix:///", "unix://~/")):
        return f"unix://{os.path.expanduser(url.removeprefix('unix://'))}"
    if re.match(r"(localhost|127\.[\d.]+|0\.0\.0\.0|\[::1\])(:|/|$)", url):
        url = f"http://{url}"
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not re.search(r"\s", url)
    except ValueError:
        valid = False
    if not valid:
        message = f"The model's URL {conceal(url[:1000])[:200]!r} ({source}) cannot be used."
        raise PerdureError("invalid_settings", message, "Write it as https://host/v1 or unix:///path/to/socket.")
    path = re.sub(r"(/chat/completions|/messages|/models)?/*$", "", parts.path, count=1)
    return parts._replace(path=path if re.search(r"/v\d", path) else f"{path}/v1").geturl()
