"""Which model server the settings mean. A family of settings wins whole, so a key goes only to its own URL."""

import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import SplitResult, quote, unquote, urlsplit

from ..errors import PerdureError
from .redact import conceal

# The families after `model.*`, in order: the prefix of their variables, and their provider.
_FAMILIES = (("OPENAI_COMPAT", "openai"), ("OPENAI", "openai"), ("ANTHROPIC", "anthropic"))
_FIELDS = {"BASE_URL": "base_url", "API_KEY": "api_key"}
_BEARER = "ANTHROPIC_AUTH_TOKEN"  # a gateway's token, as Anthropic's own clients take it
FAMILY_VARIABLES = (
    *(f"{prefix}_{field}" for prefix, _ in _FAMILIES for field in _FIELDS),
    "OPENAI_COMPAT_MODEL",
    _BEARER,
)

_OWN = ("base_url", "api_key", "api_key_file", "api_key_command")
DEFAULTS = {  # each provider's URL and model
    "openai": ("https://api.openai.com/v1", "gpt-6.1-terra"),
    "anthropic": ("https://api.anthropic.com/v1", "claude-sonnet-5-5"),
}

_AZURE_HOSTS = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")
_DEPLOYMENT = re.compile(r"(?<=/openai)/deployments/([^/]+)$")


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
        _complete(model, where, sources)


def _complete(model: dict[str, Any], where: str, sources: dict[str, str]) -> None:
    usual_url, usual_name = DEFAULTS[model["provider"]]
    typed = model.get("base_url") or usual_url
    url = tidy_url(typed, sources.get(f"{where}.base_url", where))
    parts = urlsplit(url)
    if not model.get("name"):
        model["name"] = usual_name if url == usual_url else deployment_of(url) or "default"
    if model["provider"] == "anthropic":
        if model.get("api") == "responses":
            message = (
                f"{where}.api ({sources[f'{where}.api']}) names a format of OpenAI's, and the provider is anthropic."
            )
            raise PerdureError("invalid_settings", message, f"Remove it, or set {where}.provider to openai.")
    elif "api" not in model and (names_responses(typed) or f".{parts.hostname}".endswith(".api.openai.com")):
        model["api"] = "responses"
        sources[f"{where}.api"] = f"implied by {where}.base_url"
    if _is_dated(parts):
        # Azure serves chat completions under a deployment, and responses beside the deployments.
        path = _DEPLOYMENT.sub("", parts.path) if model.get("api") == "responses" else parts.path
        if path.endswith("/openai") and model.get("api") != "responses":
            path += f"/deployments/{quote(model['name'], safe='')}"
        url = parts._replace(path=path).geturl()
    model["base_url"] = url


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
            model[field] = environ[name].strip()
            sources[f"{where}.{field}"] = name
        model["provider"] = provider
        sources.setdefault(f"{where}.provider", implied := f"implied by {next(iter(given.values()))}")
        if provider == "anthropic" and "base_url" in given and (token := environ.get(_BEARER, "").strip()):
            model["headers"] = {"Authorization": f"Bearer {token}"} | model.get("headers", {})
            sources.setdefault(f"{where}.headers", _BEARER)
        if prefix == "OPENAI_COMPAT" and "probe" not in model:
            model["probe"] = False
            sources[f"{where}.probe"] = implied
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
    path = re.sub(r"(/chat/completions|/responses|/messages)?/*$", "", parts.path, count=1)
    if _is_dated(parts._replace(path=path)):
        return parts._replace(path=path).geturl()
    path = path.removesuffix("/models")
    if not path and (parts.hostname or "").endswith(_AZURE_HOSTS):
        return parts._replace(path="/openai" if "api-version=" in parts.query else "/openai/v1").geturl()
    return parts._replace(path=path if re.search(r"/v\d", path) else f"{path}/v1").geturl()


def names_responses(typed: str) -> bool:
    """Whether a URL was pasted with the route of the Responses API."""
    return typed.partition("?")[0].rstrip("/").endswith("/responses")


def deployment_of(url: str) -> str:
    """The Azure deployment that a tidy URL names, or ""."""
    found = _DEPLOYMENT.search(urlsplit(url).path)
    return unquote(found[1]) if found else ""


def is_azure(url: str) -> bool:
    """Also behind a gateway with a name of its own, where the form of the URL tells."""
    parts = urlsplit(url)
    return (parts.hostname or "").endswith(_AZURE_HOSTS) or _is_dated(parts)


def _is_dated(url: SplitResult) -> bool:
    """Azure's older URLs have their version in the query, and none in the path."""
    versioned = "api-version=" in url.query and url.path.endswith(("/openai", "/models")) and "/v1" not in url.path
    return versioned or bool(_DEPLOYMENT.search(url.path))
