"""`init`."""

import os
import re
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import click
import tomli_w
from msgspec import Struct, convert

from ..protocol.errors import PerdureError
from ..protocol.messages.loop import ModelList
from ..protocol.paths import Home
from ..protocol.settings import Model, Settings, config
from ..protocol.settings.endpoints import deployment_of, names_responses, tidy_url
from ..protocol.store.disk import LocalDisk, write_whole
from ..protocol.text import one_line
from ..supervisor.ops import local
from ..supervisor.ops.doctor.trial import offered, one_request
from .common import confirmer, has_terminal, profile, read_secret, say
from .doctor import timeout_option
from .presets import PRESETS, Preset, config_text

KEY_FILE = "model.key"
LISTED = 20  # models to choose from by number


class Choices(Struct):
    """What the options say, and then the answers to what they left open."""

    provider: str | None
    model: str | None
    base_url: str | None
    key_env: str | None
    key_file: str | None
    key_command: str | None
    key: str | None

    @property
    def preset(self) -> Preset:
        return PRESETS[self.provider or ""]

    @property
    def keys(self) -> list[str]:
        return [source for source in (self.key_env, self.key_file, self.key_command, self.key) if source]

    @property
    def url(self) -> str:
        return tidy_url(self.base_url or self.preset.base_url, "--base-url")

    @property
    def variable(self) -> str:
        """That holds the key, if one does. A provider's own is never assumed for a URL that is not the provider's."""
        if self.keys or not self.preset.key_variable:
            return self.key_env or ""
        return self.preset.key_variable if self.url == self.preset.base_url else ""


@click.command()
@click.option("--provider", type=click.Choice(list(PRESETS), case_sensitive=False), help="With it, nothing is asked.")
@click.option("--model", metavar="NAME", help="The model, in place of the provider's usual one.")
@click.option("--base-url", metavar="URL", help="The server, in place of the provider's usual one.")
@click.option("--key-env", metavar="VARIABLE", help="Read the key from this variable. Default: the provider's own.")
@click.option("--key-file", type=click.Path(dir_okay=False), help="Read the key from this file.")
@click.option("--key-command", metavar="COMMAND", help="Get the key from this shell command.")
@click.option("--key-stdin", is_flag=True, help=f"Take the key from stdin, and keep it in {KEY_FILE} in the home.")
@click.option("--force", is_flag=True, help="Replace an existing config.toml, and keep it as a numbered copy.")
@click.option("--no-test", is_flag=True, help="Send no test request, and download nothing.")
@click.option("--yes", is_flag=True, help="Download a local model without asking.")
@timeout_option
def init(
    key_stdin: bool, force: bool, no_test: bool, yes: bool, timeout_s: int, for_editor: bool = False, **options: Any
) -> None:
    """Write a commented config.toml for a provider, and try it with one request.

    On a terminal it asks what it needs; in a script, give --provider. The key itself is never written to config.toml.
    `perdure --profile NAME init` creates a profile. If the request fails, the file stays and the exit code is 1.
    """
    home = Home.find(os.environ, profile(), must_exist=False)
    choices = Choices(**options, key=None)
    interactive = choices.provider is None
    if interactive and not has_terminal():
        remedy = "Run `perdure init`, and add" if for_editor else "Add"
        raise click.UsageError(f"There is no terminal to ask on. {remedy} --provider with one of {', '.join(PRESETS)}.")
    kept = _without_a_model(home) if for_editor else ""
    is_in_the_way = os.path.lexists(home.config) and not (force or kept)
    if is_in_the_way and not (interactive and confirmer(False)(f"Replace {home.config}?")):
        hint = "Edit it, or run the set-up again and replace it." if for_editor else "Edit it, or add --force."
        raise PerdureError("config_exists", f"{home.config} exists, and was left as it is.", hint)
    if key_stdin:
        choices.key = read_secret("Key", "--key-stdin")
    if interactive:
        _ask(choices, for_editor=for_editor)
    _check(choices)
    if choices.preset.provider != "local" and not choices.model:
        choices.model = _choose_model(
            choices, interactive=interactive, offline=no_test and not interactive, timeout_s=timeout_s
        )
    table = _model_table(choices)
    _write(home, f"{kept.rstrip()}\n\n{tomli_w.dumps({'model': table})}" if kept else config_text(table), choices.key)
    settings, sources = config.explain(home, os.environ)
    if overriding := sorted(source for source in sources.values() if source.startswith("PERDURE_MODEL_")):
        say(f"In this shell, the file is overridden by {', '.join(overriding)}.")
    command = f"perdure{f' --profile {profile()}' if profile() else ''}"
    if not no_test:
        try:
            _test(settings, choices.variable, yes=yes, timeout_s=timeout_s)
        except PerdureError as error:
            hint = f"{error.problem.hint}\nThe settings are kept. `{command} doctor` tries them again."
            raise PerdureError(error.problem.type, str(error), hint) from error
    talk = "go back to the editor" if for_editor else f"`{command} chat`"
    say(f"Next: {talk} to talk to it, or `{command} doctor` to check tool calling and the sandbox.")


def _without_a_model(home: Home) -> str:
    """The text of a config.toml that lacks only that, as after `perdure mcp add`. Otherwise ""."""
    with suppress(PerdureError):
        text, tables = config.read(home.config)
        return "" if "model" in tables else text
    return ""


def _test(settings: Settings, key_variable: str, *, yes: bool, timeout_s: int) -> None:
    model = settings.model
    if key_variable and not (os.environ.get(key_variable) or model.api_key or model.api_key_file):
        hint = "Export it, or run `init` again with --force and --key-stdin or --key-file."
        raise PerdureError("auth_mismatch", f"The key is to come from {key_variable}, which is not set.", hint)
    if model.provider == "local" and not local.is_ready(settings):
        local.prepare(settings, confirmer(yes), say)
    say("Sending one request.", dim=True)
    for finding in one_request(settings, timeout_s):
        if finding.status == "failed":
            raise PerdureError("test_failed", finding.message, finding.remedy)
        say(f"{finding.message} {finding.remedy}".rstrip())


def _ask(choices: Choices, *, for_editor: bool) -> None:
    for number, (name, preset) in enumerate(PRESETS.items(), 1):
        say(f"{number:2}  {name:11} {preset.title}")
    at_hand = next((name for name, preset in PRESETS.items() if os.environ.get(preset.key_variable)), None)
    choices.provider = click.prompt("Provider", at_hand, value_proc=_provider, err=True)
    preset = choices.preset
    if preset.provider == "local":
        return
    if not (choices.base_url or preset.key_variable):
        choices.base_url = click.prompt("URL", preset.base_url, value_proc=_url, err=True)
    if not choices.keys:
        _ask_for_key(choices, for_editor=for_editor)


def _ask_for_key(choices: Choices, *, for_editor: bool) -> None:
    """An editor's terminal has the variables of the user's shell, and the agent that the editor starts may not."""
    variable = choices.variable
    question = f"Keep the key in ${variable} in a private file?" if for_editor else f"Use the key in ${variable}?"
    if os.environ.get(variable) and click.confirm(question, True, err=True):
        choices.key = os.environ[variable].strip() if for_editor else None
        return
    otherwise = f"to use ${variable}" if variable else "for none"
    say(f"Paste the key to keep it in a private file, or press Enter {otherwise}.")
    choices.key = click.prompt("Key (not shown)", "", hide_input=True, show_default=False, err=True).strip()


def _provider(answer: str) -> str:
    answers = {name: name for name in PRESETS} | {str(number): name for number, name in enumerate(PRESETS, 1)}
    if name := answers.get(answer.strip().lower()):
        return name
    raise click.BadParameter(f"Type a number from 1 to {len(PRESETS)}, or a name.")


def _url(answer: str) -> str:
    try:
        tidy_url(answer.strip(), "as typed")
    except PerdureError as error:
        raise click.BadParameter(f"{error} {error.problem.hint}") from error
    return answer.strip()


def _choose_model(choices: Choices, *, interactive: bool, offline: bool, timeout_s: int) -> str:
    """Where the options name none: the usual one, unless the server's own list or the user says otherwise."""
    if deployment := deployment_of(choices.url):
        return deployment
    usual = choices.preset.model
    hosted = choices.preset.key_variable and choices.url == choices.preset.base_url
    served = ModelList() if offline or (hosted and not interactive) else _served(choices, usual, timeout_s)
    if interactive:
        return _pick(served, usual)
    if len(served.names) == 1 and not served.listed:
        say(f"The server has one model, {served.names[0]}.")
        return served.names[0]
    if not usual and (offline or served.names):
        names = f": {', '.join(served.names[:LISTED])}" if served.names else ""
        raise click.UsageError(f"{choices.provider} has no usual model. Add --model with one that it serves{names}.")
    return usual or "default"


def _served(choices: Choices, name: str, timeout_s: int) -> ModelList:
    say("Asking the server for its models.", dim=True)
    table = _model_table(choices) | {"name": name}
    if choices.key:  # its file is not written yet
        table |= {"api_key": choices.key, "api_key_file": ""}
    return offered(convert(table, Model), timeout_s)


def _pick(served: ModelList, usual: str) -> str:
    first = [usual] if served.listed else []
    names = [*first, *(name for name in served.names if name not in (*first, f"{usual}:latest"))]
    for number, name in enumerate(names[:LISTED], 1):
        say(f"{number:2}  {one_line(name)}")
    if len(names) > LISTED:
        say(f"It has {len(names) - LISTED} older ones, which you can type by name.", dim=True)
    elif not names:
        say("The server gave no list of models, so type a name.", dim=True)
    return str(click.prompt("Model", names[0] if names else usual or None, value_proc=partial(_model, names), err=True))


def _model(names: list[str], answer: str) -> str:
    numbered = {str(number): name for number, name in enumerate(names[:LISTED], 1)}
    answer = answer.strip()
    if not answer or not answer.isprintable() or (answer.isdecimal() and answer not in (*numbered, *names)):
        raise click.BadParameter(f"Type {f'a number from 1 to {len(numbered)}, or ' if names else ''}a name.")
    return numbered.get(answer, answer)


def _check(choices: Choices) -> None:
    if not all(text.isprintable() for text in (choices.model or "", choices.base_url or "", *choices.keys)):
        raise click.UsageError("The model, the URL and the key must each be one line of text.")
    if choices.preset.provider == "local" and (choices.model or choices.base_url or choices.keys):
        raise click.UsageError("The local provider takes no model, URL or key. [local] in config.toml has its own.")


def _model_table(choices: Choices) -> dict[str, str]:
    provider = choices.preset.provider
    if provider == "local":
        return {"provider": "local"}
    api = {"api": "responses"} if provider == "openai" and names_responses(choices.base_url or "") else {}
    return {"provider": provider, "base_url": choices.url, "name": choices.model or ""} | api | _key_source(choices)


def _key_source(choices: Choices) -> dict[str, str]:
    if len(choices.keys) > 1:
        raise click.UsageError("Give only one of --key-env, --key-file, --key-command and --key-stdin.")
    if choices.key or choices.key_file:
        return {"api_key_file": os.path.abspath(os.path.expanduser(choices.key_file)) if choices.key_file else KEY_FILE}
    if choices.key_command:
        return {"api_key_command": choices.key_command}
    variable = choices.variable
    if not re.fullmatch(r"([A-Z_][A-Z0-9_]*)?", variable):
        raise click.UsageError("--key-env takes the name of a variable, such as OPENAI_API_KEY, and not its value.")
    # A command, and not the variable's own family, so that the file alone says where this key goes.
    return {"api_key_command": variable and f'echo "${{{variable}:?is not set}}"'}


def _write(home: Home, text: str, key: str | None) -> None:
    try:
        for folder in (*(home.root.parents[1::-1] if profile() else ()), home.root):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if key:
            _replace(home.root / KEY_FILE, f"{key}\n")
        _replace(home.config, text)
    except OSError as error:
        message = f"Could not write {error.filename or home.config}: {error.strerror}."
        raise PerdureError("storage", message, "Set PERDURE_HOME to a folder that you can write.") from error


def _replace(path: Path, text: str) -> None:
    """Private from its first byte. What it replaces is kept, and a link stays a link."""
    disk = LocalDisk()
    data = text.encode()
    if path.exists() and (old := path.read_bytes()) != data:
        copy = next(copy for number in count(1) if not os.path.lexists(copy := Path(f"{path}.{number}")))
        write_whole(disk, copy, old)
        say(f"Kept the old {path.name} as {copy.name}.")
    write_whole(disk, Path(os.path.realpath(path)), data)
    say(f"Wrote {path}.")
