"""`python -m tests.reference` writes docs/commands.md from the commands and docs/settings.md from the settings."""

import inspect
import json
from pathlib import Path

import click

from perdure.cli.root import COMMANDS, perdure
from perdure.protocol.routines.routine import Routine
from perdure.protocol.settings import Model
from perdure.protocol.settings.endpoints import DEFAULTS
from perdure.protocol.settings.schema import keys, sections

DOCS = Path(__file__).parent.parent / "docs"
NOTICE = "<!-- Written by `make docs` from {}. Edit that, not this page. -->"
SOURCES = "protocol/settings/__init__.py, protocol/routines/routine.py and tests/reference.py"

SETTINGS_RULES = f"""\
Settings come from `config.toml` in the home (`$PERDURE_HOME`, by default `~/.perdure`) and from the environment.
`perdure init` writes the file, and `perdure config show` gives each value with its source. An unknown key is an error
that names its line and the nearest known key.

## The file

It is TOML of up to 1 MiB, in UTF-8, Windows-1252, or UTF-16 with a mark. A path may start with `~` or `$HOME`;
a relative one starts at the home. `--profile NAME` reads `profiles/NAME/config.toml` instead, and inherits nothing
from the home's own file. Only in the settings of [an MCP server](mcp.md) is `${{VAR}}` taken from the environment.

## The environment

Key `b` of section `[a]` is overridden by `PERDURE_A_B`, and key `url` of `[mcp.my-server]` by
`PERDURE_MCP_MY_SERVER_URL`. An empty variable counts as unset, and a relative path starts at the current folder.

| Type | Written as |
|---|---|
| True or false | `true`, `yes`, `on`, `1` or `false`, `no`, `off`, `0`, in any case |
| A list | JSON, or items separated by commas. Paths may be separated by `:`, and `args` are split as a shell would |
| A table | JSON |

A stack keeps the environment that started it. When a client's settings differ, an idle on-demand stack is restarted
with them. Otherwise the client says so, and its deny and ask rules, and its stricter approval or back end, hold for
its turn.

## Which model is used

The first of these families that has a URL or a key wins whole. So a key goes only to its own family's URL, and it is
never sent across a redirect.

| Family | Provider | With no URL |
|---|---|---|
| `model.base_url`, `model.api_key`, `model.api_key_file`, `model.api_key_command` | `model.provider`, else `openai` \
| That provider's, as below |
| `OPENAI_COMPAT_BASE_URL`, `OPENAI_COMPAT_API_KEY`, `OPENAI_COMPAT_MODEL` | `openai`, with `probe` off | An error |
| `OPENAI_BASE_URL`, `OPENAI_API_KEY` | `openai` | `{DEFAULTS["openai"][0]}` |
| `ANTHROPIC_BASE_URL`, `ANTHROPIC_API_KEY`, `ANTHROPIC_AUTH_TOKEN` | `anthropic` | `{DEFAULTS["anthropic"][0]}` |
| None of them | `local` | |

If `model.provider` is set, families of another provider are passed over. With no `model.name`, OpenAI is asked for
`{DEFAULTS["openai"][1]}`, Anthropic for `{DEFAULTS["anthropic"][1]}` and any other server for `default`.
A URL may have a trailing slash, the whole route or no `/v1`, and one on this host may lack `http://`.
`ANTHROPIC_AUTH_TOKEN` is a gateway's bearer token, and counts only beside `ANTHROPIC_BASE_URL`."""

ROUTINE_RULES = """\
`routines/NAME.toml` in the home is [a routine](routines.md), and is read like `config.toml`. It needs a `prompt`, a
`workspace` or a `session` that exists, and one of `cron`, `every`, `at` and `webhook`. A limit that it leaves out comes
from `[routines]`."""


def commands_page():
    root = click.Context(perdure, info_name="perdure", **perdure.context_settings)
    parts = ["# Commands", NOTICE.format("the commands in cli/"), *_about(root)]
    for title, commands in COMMANDS.items():
        rows = [(f"[`{name}`](#perdure-{name})", summary) for name, (_, summary) in commands.items()]
        parts.append(_table((title, ""), rows))
    return "\n\n".join([*parts, *_subcommands(root, level=2)]) + "\n"


def settings_page():
    parts = ["# Settings", NOTICE.format(SOURCES), SETTINGS_RULES]
    for name, kind, named in sections():
        parts.append(f"## [{name}{'.NAME' * named}]")
        if named and kind is Model:
            parts.append("More models, for `--model NAME` and `model.fallback`. Each takes the keys of `[model]`.")
        else:
            parts.append(_keys(kind))
    parts += ["## A routine's file", ROUTINE_RULES, _keys(Routine)]
    return "\n\n".join(parts) + "\n"


PAGES = {"commands.md": commands_page, "settings.md": settings_page}


def _subcommands(parent, level):
    for name in parent.command.list_commands(parent):
        command = parent.command.get_command(parent, name)
        if not command.hidden:
            context = click.Context(command, parent, name)
            yield f"{'#' * level} {context.command_path}"
            yield from _about(context)
            if isinstance(command, click.Group):
                yield from _subcommands(context, level + 1)


def _about(context):
    command = context.command
    yield f"```\n{' '.join([context.command_path, *command.collect_usage_pieces(context)])}\n```"
    for paragraph in inspect.cleandoc(command.help).split("\n\n"):
        yield f"```{paragraph[1:]}\n```" if paragraph.startswith("\b") else paragraph
    records = filter(None, (parameter.get_help_record(context) for parameter in command.params))
    if rows := [(f"`{name}`", " ".join(meaning.split())) for name, meaning in records if meaning]:
        yield _table(("Option", "Meaning"), rows)


def _keys(kind):
    rows = [_setting(key, getattr(kind(), key.name)) for key in keys(kind).values()]
    return _table(("Key", "Value", "Default", "Meaning"), rows)


def _setting(key, default):
    kind = key.expected().replace("text", "path") if key.is_path else key.expected()
    shown = "" if default in (None, "", (), {}) else f"`{json.dumps(default)}`"
    return f"`{key.name}`", kind + ", secret" * key.secret, shown, key.meta.description


def _table(header, rows):
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def main():
    for name, text in {name: page() for name, page in PAGES.items()}.items():
        (DOCS / name).write_text(text)
        print(f"wrote docs/{name}")


if __name__ == "__main__":
    main()
