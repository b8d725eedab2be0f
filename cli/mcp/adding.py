"""`mcp add` and `mcp remove`, which edit config.toml. Neither starts a stack; one that runs follows the file."""

import os
import re
import shlex
import shutil
from pathlib import Path
from typing import BinaryIO

import click

from ...protocol.errors import PerdureError
from ...protocol.paths import Home, current_folder
from ...protocol.settings import Server, config
from ...protocol.settings.mcp import forms
from ...protocol.settings.mcp.variables import UNSET, read_server
from ...protocol.settings.schema import Given
from ...protocol.text import one_line
from .. import config_file
from ..common import emit_json, json_option, pass_home, say
from . import server_file

MAX_NAME = 100

_ADDRESS = re.compile(r"\w+://|[\w.-]+:\d|(\w[\w-]*\.)+[a-z]{2,}/")  # or what is meant as one
_URL = re.compile(r"https?://[^/\s]+\S*", re.IGNORECASE)


class _Add(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["has dashes"] = "--" in args
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            raise click.UsageError(
                f"{error.message} If it is the server's own, put -- before its command.", ctx
            ) from None


@click.command(cls=_Add)
@click.argument("name", required=False)
@click.argument("words", nargs=-1, metavar="[URL | -- COMMAND [ARGS]...]")
@click.option("--env", "-e", metavar="KEY=VALUE", multiple=True, help="A variable for its program.")
@click.option(
    "--cwd",
    type=click.Path(exists=True, file_okay=False),
    help="The folder that its program starts in, if not the home.",
)
@click.option("--header", "-H", metavar="'KEY: VALUE'", multiple=True, help="A header to send to its URL.")
@click.option("--file", type=click.File("rb"), help="A README's JSON block, or another client's settings. - is stdin.")
@json_option
@pass_home
def add(
    home: Home,
    name: str | None,
    words: tuple[str, ...],
    env: tuple[str, ...],
    cwd: str | None,
    header: tuple[str, ...],
    file: BinaryIO | None,
    as_json: bool,
) -> None:
    """Add a server to config.toml, by its URL or its command, or add those of a file.

    With --file, NAME picks one of several servers, or renames the only one. A ${VAR} is written as it is, and taken
    from the environment of the stack, so put it in single quotes.
    """
    notes: list[str] = []
    if file is None:
        if not (name and words) or words[0].startswith("-"):
            raise click.UsageError("Give a NAME and a URL, a NAME and a command after --, or --file.")
        if words[1:] and (env or cwd or header) and not click.get_current_context().meta["has dashes"]:
            raise click.UsageError("It is not clear which options are the server's own. Put -- before its command.")
        label = "the command line"
        found: forms.Servers = {name: (("mcp", name), _table(words, env, cwd, header))}
    else:
        if words or env or cwd or header:
            raise click.UsageError("--file takes only a NAME beside it. Put the rest in the file.")
        label = "stdin" if file.name == "<stdin>" else file.name
        if file.isatty():
            say("Paste the block, then press Ctrl-D on an empty line.")
        found = _chosen(server_file.read(file.read(server_file.MAX_BYTES + 1), label, notes), name, label)
    tables = {name: _own_table(place, table, label, notes) for name, (place, table) in found.items()}
    with config_file.editing(home):
        if taken := sorted(tables.keys() & config.load(home, os.environ).mcp.keys()):
            hint = f"Use another NAME, or run `perdure mcp remove {shlex.quote(taken[0])}` first. Nothing was added."
            raise PerdureError("server_exists", f"There is already an MCP server {taken[0]!r}.", hint)
        config_file.save(home.config, config_file.with_tables(home, config.read(home.config)[0], "mcp", tables))
    if as_json:
        emit_json({"added": list(tables), "file": str(home.config), "notes": notes})
        return
    say(f"Added {', '.join(f'[mcp.{name}]' for name in tables)} to {home.config}.")
    for note in notes:
        say(note)
    say(
        f"`perdure mcp test {shlex.quote(*tables)}` tries it."
        if len(tables) == 1
        else "`perdure mcp test NAME` tries each."
    )


@click.command()
@click.argument("name")
@json_option
@pass_home
def remove(home: Home, name: str, as_json: bool) -> None:
    """Take a server out of config.toml. Its rules stay, and so does its login until `mcp logout URL`."""
    with config_file.editing(home):
        text, tables = config.read(home.config)  # unchecked, since this very server may be what is wrong with them
        servers = forms.servers_in(tables, lambda _: str(home.config))
        if name not in servers:
            hint = one_line(f"It has {', '.join(servers) or 'none'}.")
            raise PerdureError("no_such_server", f"There is no MCP server {name[:MAX_NAME]!r} in {home.config}.", hint)
        config_file.save(home.config, config_file.without_table(home, text, servers[name][0]))
    if as_json:
        emit_json({"removed": name, "file": str(home.config)})
    else:
        say(f"Removed {name} from {home.config}.")


def _table(words: tuple[str, ...], env: tuple[str, ...], cwd: str | None, headers: tuple[str, ...]) -> forms.Table:
    if words[0].lstrip().startswith("{"):
        raise click.UsageError("Give JSON in a file, or on stdin with --file -.")
    if any(re.fullmatch(r"[^:]*:\s*(Bearer\s*)?", header) for header in headers):
        raise click.UsageError("A --header has no value. A ${VAR} needs single quotes, or the shell takes it.")
    if len(words) == 1 and (headers or (_ADDRESS.match(words[0]) and not os.path.exists(words[0]))):
        if env or cwd:
            raise click.UsageError("--env and --cwd are for a command. A URL takes --header.")
        return {"url": words[0], "headers": _pairs(headers, ":", "--header", "'KEY: VALUE'")}
    if headers or _URL.match(words[0]):
        raise click.UsageError("A URL stands alone, with any --header. A command takes --env, and goes after --.")
    return {"command": words[0], "args": list(words[1:]), "env": _pairs(env, "=", "--env", "KEY=VALUE"), "cwd": cwd}


def _pairs(given: tuple[str, ...], separator: str, option: str, form: str) -> dict[str, str]:
    """An error does not quote the value, which may be a credential."""
    pairs = [text.partition(separator) for text in given]
    if not all(re.fullmatch(r"[\w.-]+", key.strip()) and found for key, found, _ in pairs):
        raise click.BadParameter(f"Write each as {form}.", param_hint=option)
    return {key.strip(): value.strip() if separator == ":" else value for key, _, value in pairs}


def _chosen(found: forms.Servers, name: str | None, label: str) -> forms.Servers:
    if name is None and "" in found:
        raise click.UsageError(f"The server in {label} has no name. Give one, as in `perdure mcp add NAME --file`.")
    if name is None:
        return found
    if name in found:
        return {name: found[name]}
    if len(found) > 1:
        raise PerdureError("no_such_server", f"{label} has no server {name!r}.", f"It has {', '.join(found)}.")
    ((place, table),) = found.values()
    return {name: ((*place[:-1], name), table)}


def _own_table(place: forms.Place, table: forms.Table, label: str, notes: list[str]) -> forms.Table:
    """Checked, and under Perdure's keys."""
    name = place[-1]
    if not (0 < len(name.strip()) <= MAX_NAME and name.isprintable()) or "://" in name:
        hint = f"Use up to {MAX_NAME} characters, best of all letters, digits and '-'."
        raise PerdureError("invalid_request", f"{name[:MAX_NAME]!r} is not a name for a server.", hint)
    settings = forms.translate(place, table, lambda _: label, Path(current_folder()), notes.append)
    settings = [given for given in settings if given.value not in ("", [], {})]
    server = read_server(settings, os.environ)
    if bool(server.command) == bool(server.url):
        raise PerdureError("invalid_settings", f"{name!r} in {label} needs either command or url.", "Give exactly one.")
    if server.url and not (_URL.fullmatch(server.url) or "url" in server.filled.written):
        raise PerdureError("invalid_settings", f"The url of {name!r} is no address.", "Begin it with http(s)://.")
    if problem := server.filled.problem:
        if problem.type != UNSET:
            raise PerdureError.of(problem)
        notes.append(str(problem))
    elif server.command and not shutil.which(server.command, path=server.env.get("PATH")):
        program = server.filled.written.get("command", server.command)
        notes.append(f"The program {program} was not found. Install it, or give its whole path.")
    return _to_write(settings, server, notes)


def _to_write(settings: list[Given], server: Server, notes: list[str]) -> forms.Table:
    """With its variables unfilled, and with paths that mean the same in any folder."""
    own = {}
    for given in settings:
        if (key := given.key.name) in server.filled.written:
            own[key] = server.filled.written[key]
        else:
            own[key] = given.value if key == "command" and server.cwd else given.parsed()  # which starts at the cwd
    if "args" in own and not server.cwd:
        own["args"] = [_from_any_folder(argument, notes) for argument in own["args"]]
    return own


def _from_any_folder(argument: str, notes: list[str]) -> str:
    """A bare word stays, even if a folder here has that name: it is likelier a package or a subcommand."""
    if os.path.isabs(argument) or not re.search(r"[./]", argument) or not os.path.exists(argument):
        return argument
    notes.append(f"A server starts in the home, so {argument} was written as {os.path.abspath(argument)}.")
    return os.path.abspath(argument)
