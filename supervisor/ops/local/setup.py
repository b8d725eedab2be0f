"""Getting what the local provider lacks, in the client's foreground, where the user can be asked and can watch."""

import shlex
import shutil
import sys
from collections.abc import Callable
from importlib.util import find_spec

from ....protocol.errors import PerdureError
from ....protocol.settings import Local, Settings
from . import cache, models, program, server

Confirm = Callable[[str], bool]
Say = Callable[[str], None]


def prepare(settings: Settings, confirm: Confirm, say: Say) -> None:
    """Make `is_ready` true, or raise. The network is not touched until `confirm` has said yes."""
    local = settings.local
    server.check_arguments(local.args)
    if lacking := _lacking(local):
        _ask(confirm, " and ".join(lacking))
        with cache.writing(say):  # whoever held it before may have done some of the work, so look again
            if program.find() is None:
                say("Installing llama.cpp from conda-forge.")
                program.install(say)
            if models.find(local) is None:
                _fetch_model(local, confirm, say)
    server.command(settings, "")


def _lacking(local: Local) -> list[str]:
    """What is to be downloaded. Whatever would make that futile is raised now."""
    lacking = []
    if path := models.find(local):
        models.trained_window(path)
    else:
        size = f" ({models.DEFAULT_SIZE})" if models.is_default(local) else ""
        lacking.append(f"{local.file}{size} from {local.repository} on Hugging Face")
    if program.find() is None:
        lacking.append("llama.cpp from conda-forge")
    return lacking


def _ask(confirm: Confirm, what: str) -> None:
    if not confirm(f"Download {what} into {cache.folder()}?"):
        raise PerdureError(
            "no_local_model",
            f"The local model needs {what}, and the download was not allowed.",
            "Allow it with --yes. Or choose another provider: run `perdure init`, set model.base_url and model.name "
            "in config.toml, or export OPENAI_API_KEY or ANTHROPIC_API_KEY.",
        )


def _fetch_model(local: Local, confirm: Confirm, say: Say) -> None:
    from . import hub

    say(f"Fetching {local.file} from {local.repository}.")
    try:
        hub.fetch(local.repository, models.parts(local.file))
    except hub.Refused as refused:
        if not models.is_default(local):
            raise
        say(refused.problem.message)
        if not models.fallback().is_file():
            _make_fallback(confirm, say)
        models.refusal().write_text(f"{refused.problem.message}\nDelete this file to have it tried again.\n")
        say(models.fallback_notice())


def _make_fallback(confirm: Confirm, say: Say) -> None:
    if not (find_spec("gguf") and find_spec("numpy")):
        raise PerdureError(
            "no_local_model",
            f"{models.FALLBACK_REPOSITORY} could stand in, but converting it needs the `convert` extra.",
            f"Install that with `{shlex.quote(sys.executable)} -m pip install gguf numpy`, and try again.",
        )
    from . import convert, hub

    _ask(confirm, f"the much smaller {models.FALLBACK_REPOSITORY} ({models.FALLBACK_SIZE})")
    say(f"Fetching {models.FALLBACK_REPOSITORY} instead.")
    source = hub.fetch(models.FALLBACK_REPOSITORY, convert.FILES)
    say("Converting it for llama.cpp.")
    draft = models.fallback().with_suffix(".draft")
    try:
        convert.to_gguf(source, draft)
    except (ValueError, KeyError) as error:
        message = f"Could not convert the download in {source}: {error!r}."
        raise PerdureError("no_local_model", message, "Delete that folder, and try again.") from error
    cache.sync(draft)
    draft.rename(models.fallback())
    shutil.rmtree(source)
