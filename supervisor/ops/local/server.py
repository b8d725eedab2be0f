"""How `llama-server` is run. Nothing here uses the network."""

from pathlib import Path

from msgspec.structs import replace

from ....protocol.errors import PerdureError
from ....protocol.settings import Settings
from . import models, program

DEFAULT_WINDOW_TOKENS = 16384  # the whole window is allocated at the start, so a model's own may not fit in memory

# The fallback's own template drops tools. It calls them best without sampling, which in turn lets it repeat itself
# until something stops it.
_FALLBACK_ARGS = ("--chat-template-file", str(Path(__file__).with_name("tools.jinja")), "--temp", "0", "-n", "512")

# The loop must know where the server is and what it serves, so these have one source each.
_RESERVED = {
    "--host": "To use a server on a port, start it yourself and set model.base_url.",
    "--port": "To use a server on a port, start it yourself and set model.base_url.",
    "--ctx-size": "Set model.context_tokens instead.",
    "-c": "Set model.context_tokens instead.",
    "--model": "Set local.path instead.",
    "-m": "Set local.path instead.",
}


def is_ready(settings: Settings) -> bool:
    """Whether the program and the model are at hand. If not, `prepare` fetches them or says what is wrong."""
    try:
        command(settings, "")
    except PerdureError:
        return False
    return True


def command(settings: Settings, socket: str) -> tuple[list[str], Settings]:
    """The arguments of a server on `socket`, a name that ends in `.sock`, and the settings that describe it."""
    check_arguments(settings.local.args)
    server = program.find()
    path = models.find(settings.local)
    if server is None or path is None:
        message = f"The local provider has no {'model' if server else program.NAME} yet."
        raise PerdureError("no_local_model", message, "Run `perdure up` in a terminal to fetch it.")
    trained = models.trained_window(path)
    window = settings.model.context_tokens or DEFAULT_WINDOW_TOKENS
    window = min(window, trained or window)  # as the server itself does
    small = path == models.fallback()
    name = settings.model.name or models.name_of(path)
    argv = [server, "--model", str(path), "--alias", name, "--host", socket, "--ctx-size", str(window), "--jinja"]
    argv += ["--parallel", "1"]  # slots would share one window, and overflow each other
    argv += [*(_FALLBACK_ARGS if small else ()), *settings.local.args]
    model = replace(settings.model, name=name, context_tokens=window, lean=settings.model.lean or small)
    return argv, replace(settings, model=model)


def check_arguments(arguments: tuple[str, ...]) -> None:
    for argument in arguments:
        if hint := _RESERVED.get(argument.partition("=")[0]):
            raise PerdureError("invalid_settings", f"local.args holds {argument}, which Perdure sets itself.", hint)
