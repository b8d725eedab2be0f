"""A file's bytes as a message carries them: an image, or text under its name."""

import hashlib

from ..errors import PerdureError
from ..session.records import Attachment
from ..text import decode_saved, well_formed
from .loop import MAX_IMAGE_BYTES, MAX_PROMPT_BYTES, Picture, picture_type

MAX_FILE_BYTES = max(MAX_PROMPT_BYTES, MAX_IMAGE_BYTES)

Attached = Picture | Attachment


def attach(name: str, data: bytes, path: str = "") -> Attached:
    """`path` is its real one, if it is a file of this host."""
    if data.startswith(b"%PDF-"):
        raise refusal(name, "it is a PDF", "Attach its text, as `pdftotext` writes it, or its pages as images.")
    check_size(name, len(data))
    if mime := picture_type(data):
        return Picture(mime, data)
    if "\0" in (text := decode_saved(data)):
        hint = "Save text as UTF-8, and an image as PNG, JPEG, GIF or WebP."
        raise refusal(name, "it is binary, and no image that a model takes", hint)
    stamps = {well_formed(path): hashlib.sha256(data).hexdigest()[:16]} if path else {}  # as `read_file` would
    return Attachment(well_formed(name), text, stamps)


def check_size(name: str, size_bytes: int) -> None:
    if size_bytes > MAX_FILE_BYTES:
        hint = "Attach a part of it or a smaller image, or name it in the prompt for the model to read."
        raise refusal(name, f"it is over the limit of {MAX_FILE_BYTES >> 20} MiB", hint, "too_large")


def refusal(name: str, why: str, hint: str, type: str = "invalid_request") -> PerdureError:
    return PerdureError(type, f"Could not attach {well_formed(name)[:200]!r}: {why}.", well_formed(hint))
