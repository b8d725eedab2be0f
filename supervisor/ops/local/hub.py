"""Files from Hugging Face. The library draws the progress bar, and gives a file its name only when it is whole."""

import errno
import os
from collections.abc import Iterable
from pathlib import Path

from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url
from huggingface_hub.errors import HfHubHTTPError

from ....protocol.errors import PerdureError
from ....protocol.text import clip, one_line
from . import cache, models

# Any other failure may pass, and so is no reason to settle for a lesser model.
REFUSALS = (401, 403, 404, 410, 451)
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EFBIG)
QUOTED_CHARACTERS = 300


class Refused(PerdureError):
    """The hub answered that it will not give this file."""


def fetch(repository: str, files: Iterable[str]) -> Path:
    """Download what is missing of `files`, and return their folder. The caller is the cache's only writer."""
    folder = models.folder_of(repository)
    endpoint = os.environ.get("HF_ENDPOINT") or None
    for leftover in folder.glob(".cache/**/*.incomplete"):  # of a download that was killed
        leftover.unlink()
    for file in files:
        if not (folder / file).is_file():
            try:
                # Asked first, since a download retries an unreachable hub for half a minute before it says so.
                get_hf_file_metadata(hf_hub_url(repository, file, endpoint=endpoint), endpoint=endpoint)
                hf_hub_download(repository, file, local_dir=folder, endpoint=endpoint)
            except Exception as error:  # its transports (HTTP, and Xet in Rust) have no error class in common
                if isinstance(error, OSError) and error.errno in _DISK_ERRORS:
                    raise
                raise _explain(error, f"{file} of {repository}") from error
            cache.sync(folder / file)
    return folder


def _explain(error: Exception, what: str) -> PerdureError:
    cause = error.__cause__ or error  # the library wraps most failures in "cannot find the files in the cache"
    for link in (error, cause):
        if isinstance(link, HfHubHTTPError) and link.response.status_code in REFUSALS:
            return Refused(
                "no_local_model",
                f"Hugging Face refused {what} (HTTP {link.response.status_code}).",
                "Check local.repository and local.file. A private or gated repository needs HF_TOKEN.",
            )
    return PerdureError(
        "no_local_model",
        f"Could not download {what}: {one_line(clip(str(cause).strip() or repr(cause), QUOTED_CHARACTERS))}",
        "Check the connection and try again, name a mirror in HF_ENDPOINT, or set local.path to a GGUF file.",
    )
