"""The providers that `init` knows, and the config.toml that it writes."""

import json
import textwrap
from typing import NamedTuple

from ..protocol.settings import Provider, Settings
from ..protocol.settings.endpoints import DEFAULTS
from ..protocol.settings.schema import flatten


class Preset(NamedTuple):
    title: str
    provider: Provider
    base_url: str = ""
    model: str = ""
    key_variable: str = ""  # in which its users keep their key; "" for a server of one's own


PRESETS = {
    "openai": Preset("OpenAI", "openai", *DEFAULTS["openai"], "OPENAI_API_KEY"),
    "anthropic": Preset("Anthropic", "anthropic", *DEFAULTS["anthropic"], "ANTHROPIC_API_KEY"),
    "openrouter": Preset(
        "OpenRouter", "openai", "https://openrouter.ai/api/v1", "openai/gpt-6.1-terra", "OPENROUTER_API_KEY"
    ),
    "deepseek": Preset("DeepSeek", "openai", "https://api.deepseek.com/v1", "deepseek-flash", "DEEPSEEK_API_KEY"),
    "gemini": Preset(
        "Google Gemini",
        "openai",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "gemini-flash-latest",
        "GEMINI_API_KEY",
    ),
    "ollama": Preset("Your Ollama server", "openai", "http://127.0.0.1:11434/v1", "qwen3"),
    "llama.cpp": Preset("Your llama-server", "openai", "http://127.0.0.1:8080/v1", "default"),
    "vllm": Preset("Your vLLM, or any OpenAI-compatible server", "openai", "http://127.0.0.1:8000/v1"),
    "local": Preset("A model that Perdure downloads and serves", "local"),
}

_HEAD = """\
# Perdure's settings. A valid edit applies from the next turn.
# Key b of section [a] is overridden by the variable PERDURE_A_B.
# `perdure config show` lists every setting with its source, and `perdure doctor` tries them.
"""
_FOOT = """
# An MCP server for every session:
# [mcp.NAME]
# command = "npx"
# args = ["-y", "@modelcontextprotocol/server-everything"]
"""
# What is worth a newcomer's look. These are written as comments, at their defaults.
_OFFERED = (
    *("model.context_tokens", "model.effort"),
    *("machine.backend", "machine.network", "machine.read_paths", "tools.approval"),
    *("limits.max_rounds", "limits.session_usd", "limits.day_usd", "http.port"),
)
_OFFERED_LOCAL = ("local.path", "local.repository", "local.file")


def config_text(model: dict[str, str]) -> str:
    """A commented config.toml with these keys in `[model]`."""
    chosen = {f"model.{key}": value for key, value in model.items() if value}
    offered = _OFFERED + _OFFERED_LOCAL if model["provider"] == "local" else _OFFERED
    sections: dict[str, list[str]] = {}
    for name, key, default in flatten(Settings()):
        if name in chosen or name in offered:
            meaning = textwrap.fill(key.meta.description or "", 100, initial_indent="# ", subsequent_indent="# ")
            line = f"{key.name} = {_toml(chosen[name])}" if name in chosen else f"# {key.name} = {_toml(default)}"
            sections.setdefault(name.partition(".")[0], []).append(f"{meaning}\n{line}\n")
    return _HEAD + "".join(f"\n[{section}]\n" + "\n".join(entries) for section, entries in sections.items()) + _FOOT


def _toml(value: object) -> str:
    """For printable text, numbers, booleans and lists of them, JSON is TOML."""
    if isinstance(value, str) and '"' in value and "'" not in value:
        return f"'{value}'"
    return json.dumps(value, ensure_ascii=False)
