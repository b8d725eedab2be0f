"""A message as a command line gives it: an argument or stdin, the files of `--file`, and the schema of `--schema`."""

import fcntl
import json
import os
import select
import stat
import sys
import termios
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click

from ..protocol.client.attachments import File, read_files, read_stream
from ..protocol.errors import PerdureError
from ..protocol.messages import loop as m
from ..protocol.messages.attached import Attached
from ..protocol.session.output import schema_text
from ..protocol.text import decode_saved, one_line, well_formed
from .common import say

MAX_SCHEMA_FILE_BYTES = 4 * 1024 * 1024  # far more than any schema that is accepted, however it is indented
STDIN_NAMES = ("-", "/dev/stdin", "/dev/fd/0")

file_option = click.option(
    "--file",
    "paths",
    type=click.Path(readable=False),
    metavar="PATH",
    multiple=True,
    help="Attach a text file or an image; - is stdin. It can be repeated.",
)


def read_prompt(argument: str, paths: Sequence[str], *, attaches: bool = True) -> tuple[str, list[Attached]]:
    """Whatever is wrong with it is raised here, before there is a session for it."""
    stdin_uses = (argument == "-") + sum(path in STDIN_NAMES for path in paths)
    if stdin_uses > 1:
        raise click.UsageError("Stdin can be read only once: give - either as the text or to one --file.")
    if attaches and not stdin_uses and _stdin_may_hold_something():
        say("Stdin is not read. To attach what is piped in, add `--file -`.")
    content = well_formed(argument)
    if argument == "-":
        data = sys.stdin.buffer.read(m.MAX_PROMPT_BYTES + 1) if sys.stdin else b""
        m.check_prompt_size(len(data))
        content = decode_saved(data)
    pictures, texts = read_files(map(_file, paths))
    m.check_prompt(content, pictures, texts)
    return content, [*pictures, *texts]


def read_schema(argument: str) -> dict[str, Any]:
    """From a file, or from the argument itself if that is JSON."""
    try:
        if argument.lstrip().startswith("{"):
            text = argument
        else:
            with open(os.path.expanduser(argument), "rb") as file:
                text = decode_saved(file.read(MAX_SCHEMA_FILE_BYTES))
        schema: dict[str, Any] = json.loads(text)
    except OSError as error:
        message = f"Could not read the schema {argument}: {error.strerror}."
        raise PerdureError("invalid_schema", message, "Name a file that holds a JSON Schema.") from None
    except (ValueError, RecursionError) as error:
        message = f"The schema {one_line(argument)[:200]} is not JSON: {error}."
        hint = "JSON has straight double quotes, no comments, and no comma before a closing bracket."
        raise PerdureError("invalid_schema", message, hint) from None
    schema_text(schema)
    return schema


def _file(path: str) -> File:
    if path not in STDIN_NAMES:
        return path
    if not sys.stdin:
        raise click.UsageError("Stdin is closed, so there is nothing for `--file -` to attach.")
    return read_stream("stdin", sys.stdin.buffer)


def _stdin_may_hold_something() -> bool:
    """It neither waits nor reads: the pipe may never be written, or belong to a `while read` loop around us."""
    with suppress(OSError):
        status = os.fstat(0)
        if stat.S_ISREG(status.st_mode):
            return status.st_size > os.lseek(0, 0, os.SEEK_CUR)
        if stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode):
            is_ready = bool(select.select([0], [], [], 0)[0])  # with no bytes to read, that means its end
            return not is_ready or any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    return False
