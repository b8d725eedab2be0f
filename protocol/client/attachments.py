"""A file that a person names, read into what a message carries: an image, or text under its name."""

import os
import select
import stat
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import BinaryIO

from ..messages import loop as m
from ..messages.attached import MAX_FILE_BYTES, Attached, attach, refusal
from ..session.records import Attachment

MAX_COMPARED_NAMES = 2000  # of one folder, in search of the name that was meant
WRITER_MS = 1000  # for a named pipe's writer, which may have been started at the same moment

File = str | os.PathLike[str] | Attached


def read_files(files: Iterable[File]) -> tuple[list[m.Picture], list[Attachment]]:
    """Those that have been read already stay as they are. It stops at the first that one message has no room for."""
    pictures: list[m.Picture] = []
    texts: list[Attachment] = []
    for file in files:
        attached = file if isinstance(file, Attached) else read_file(file)
        if isinstance(attached, m.Picture):
            pictures.append(attached)
        else:
            texts.append(attached)
        m.check_attachments(pictures, texts)
    return pictures, texts


def read_file(path: str | os.PathLike[str], folder: str = "") -> Attached:
    """A relative path starts from `folder`. The file is called by the path as it was given."""
    name = os.fsdecode(path)
    place = locate(name, folder)
    try:
        # A plain `open` would wait for ever on a named pipe that has no writer.
        with open(place, "rb", opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK)) as file:
            poll = select.poll()
            poll.register(file, select.POLLIN)
            poll.poll(WRITER_MS)
            os.set_blocking(file.fileno(), True)
            return read_stream(name, file, os.path.realpath(place) if os.path.isfile(place) else "")
    except IsADirectoryError:
        raise refusal(name, "it is a folder", "Attach the files in it, or ask the model to look there.") from None
    except (FileNotFoundError, NotADirectoryError, ValueError):
        meant = nearest_file(name, folder)
        hint = f"Did you mean {meant!r}?" if meant else f"It was looked for at {os.path.abspath(place)[:500]}."
        raise refusal(name, "there is no such file", hint) from None
    except OSError as error:
        raise refusal(name, str(error.strerror).lower(), "Name a file that you can read.") from error


def read_stream(name: str, file: BinaryIO, path: str = "") -> Attached:
    data = file.read(MAX_FILE_BYTES + 1)
    if not data and not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        raise refusal(name, "nothing was written to it", "Check the command that was to write it.")
    return attach(name, data, path)


def locate(name: str, folder: str) -> str:
    return os.path.join(folder, os.path.expanduser(name) if "\0" not in name else name)


def nearest_file(name: str, folder: str = "", cutoff: float = 0.6) -> str | None:
    """The path that was probably meant: each part of `name` that is not there is replaced by its like."""
    from difflib import get_close_matches

    parts = name.split("/")
    for place, part in enumerate(parts):
        parent = locate("/".join([*parts[:place], ""]), folder)
        if part and not os.path.exists(locate("/".join(parts[: place + 1]), folder)):
            known: dict[str, str] = {}
            with suppress(OSError, ValueError), os.scandir(parent or ".") as entries:
                known = {entry.name.lower(): entry.name for entry in islice(entries, MAX_COMPARED_NAMES)}
            same_stem = sorted(one for one in known if os.path.splitext(one)[0] == part.lower())
            if not (close := same_stem or get_close_matches(part.lower(), known, n=1, cutoff=cutoff)):
                return None
            parts[place] = known[close[0]]
    return meant if (meant := "/".join(parts)) != name else None
