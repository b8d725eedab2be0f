"""Which GGUF file the settings mean, and where it is or will be."""

import os
import re
from pathlib import Path

from ....protocol.errors import PerdureError
from ....protocol.settings import Local
from . import cache

DEFAULT_SIZE = "2.5 GB"
FALLBACK_REPOSITORY = "HuggingFaceTB/SmolLM2-360M-Instruct"
FALLBACK_SIZE = "0.7 GB"
HEADER_BYTES = 1024 * 1024

_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_PART = re.compile(r"-\d{5}-of-(\d{5})\.gguf$")
_TRAINED_WINDOW = re.compile(rb"\.context_length\x04\0\0\0(.{4})", re.DOTALL)  # the key, "uint32", the value


def is_default(local: Local) -> bool:
    return (local.path, local.repository, local.file) == ("", Local().repository, Local().file)


def find(local: Local) -> Path | None:
    """The file to serve, or None if it is still to be fetched."""
    if local.path:
        return Path(os.path.abspath(os.path.expanduser(local.path)))
    paths = [folder_of(local.repository) / name for name in parts(local.file)]
    if all(map(os.path.isfile, paths)):
        return paths[0]
    if is_default(local) and os.path.exists(refusal()) and os.path.isfile(fallback()):
        return fallback()
    return None


def folder_of(repository: str) -> Path:
    if not _REPOSITORY.fullmatch(repository):
        message = f"local.repository is {repository[:200]!r}, which is not the name of a Hugging Face repository."
        raise PerdureError("invalid_settings", message, f"Write it like {Local().repository}.")
    return cache.folder() / "models" / repository


def parts(file: str) -> list[str]:
    """A large model comes as numbered files. llama.cpp is given the first, and finds the others beside it."""
    if not file.lower().endswith(".gguf") or not file.isprintable() or {"", ".", ".."} & set(file.split("/")):
        message = f"local.file is {file[:200]!r}, which is not the name of a GGUF file in a repository."
        raise PerdureError("invalid_settings", message, "For a file on this computer, set local.path instead.")
    if split := _PART.search(file):
        stem = file[: split.start()]
        count = max(int(split[1]), 1)
        return [f"{stem}-{number:05}-of-{split[1]}.gguf" for number in range(1, count + 1)]
    return [file]


def name_of(path: Path) -> str:
    return _PART.sub("", path.name).removesuffix(".gguf")


def fallback() -> Path:
    return cache.folder() / "models" / "SmolLM2-360M-Instruct-Q8_0.gguf"


def refusal() -> Path:
    """While this file exists the hub is not asked for the default model again."""
    return cache.folder() / "default-refused"


def fallback_notice() -> str:
    return (
        f"{FALLBACK_REPOSITORY} stands in for {Local().repository}, which the hub refused. It is tiny: it shows "
        f"that Perdure works, but cannot do real tasks. To have the default tried again, delete {refusal()}"
    )


def trained_window(path: Path) -> int | None:
    """The window that the model was trained for, if its header says. A file that is no model is refused here."""
    hint = "Set local.path to a .gguf file, or remove the setting to have a model downloaded."
    if path.is_relative_to(cache.folder()):
        hint = "Delete it, and it is fetched again."
    try:
        # Without O_NONBLOCK a named pipe would keep us waiting for its writer.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            header = file.read(HEADER_BYTES) or b""
    except OSError as error:
        raise PerdureError("no_local_model", f"Could not read the model {path}: {error.strerror}.", hint) from error
    if not header.startswith(b"GGUF"):
        raise PerdureError("no_local_model", f"The model {path} is not a GGUF file.", hint)
    found = _TRAINED_WINDOW.search(header)
    return int.from_bytes(found[1], "little") if found else None
