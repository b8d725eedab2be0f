"""A model's key: from the settings, a file or a command."""

import asyncio
import contextlib
import os
import signal
import tempfile
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import Mapping

from .....protocol import settings
from .....protocol.errors import Problem
from .....protocol.settings.config import MAX_KEY_BYTES, checked_key, key_in
from .....protocol.text import decode_saved
from ..interface import ModelError
from .failures import quote

COMMAND_S = 30.0
MAX_SECRETS = 32  # the newest; a key that was replaced this often has long expired


class Key:
    """Read at first use and kept until it is forgotten. Requests that come together share one reading."""

    def __init__(self, config: settings.Model, environ: Mapping[str, str], command_s: float = COMMAND_S) -> None:
        self.secrets: tuple[str, ...] = tuple(filter(None, [config.api_key.strip()]))
        self._config = config
        self._environ = environ
        self._command_s = command_s
        self._reading: asyncio.Task[str | Problem] | None = None

    def forget(self) -> None:
        if self._reading and self._reading.done():
            self._reading = None

    async def close(self) -> None:
        if self._reading and self._reading.cancel():
            await asyncio.wait([self._reading])

    async def get(self) -> str:
        reading = self._reading = self._reading or asyncio.create_task(self._read())
        key = reading.result() if reading.done() else await asyncio.shield(reading)
        if isinstance(key, Problem):
            self.forget()
            raise ModelError("auth", key, missing_key="unreadable")
        return key

    async def _read(self) -> str | Problem:
        config = self._config
        if (source := config.key_source) is None:
            return ""
        try:
            if source == "api_key":
                key = checked_key(config.api_key.strip())
            elif source == "api_key_file":
                key = key_in(
                    await asyncio.wait_for(asyncio.to_thread(_read_file, config.api_key_file), self._command_s)
                )
            else:
                key = key_in(await self._run(config.api_key_command))
        except TimeoutError:
            return _problem(source, f"it took over {self._command_s:g} s")
        except OSError as error:
            return _problem(source, f"{error.filename}: {error.strerror}")
        except ValueError as error:
            return _problem(source, str(error))
        if key not in self.secrets:
            self.secrets = (*self.secrets, key)[-MAX_SECRETS:]
        return key

    async def _run(self, command: str) -> str:
        # Not a pipe, which an agent that the command leaves running (gpg's, ssh's) would hold open.
        with tempfile.TemporaryFile() as complaints:
            process = await asyncio.create_subprocess_shell(
                command, stdin=DEVNULL, stdout=PIPE, stderr=complaints, env=self._environ, start_new_session=True
            )
            assert process.stdout
            try:
                async with asyncio.timeout(self._command_s):
                    printed = await _tail(process.stdout)
                    status = await process.wait()
            except (TimeoutError, asyncio.CancelledError):
                with contextlib.suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
                    await asyncio.wait_for(process.wait(), 1)
                raise
            if status:
                complaints.seek(0)
                reason = quote(complaints.read(MAX_KEY_BYTES)) or "no message"
                raise ValueError(f"it exited with status {status}: {reason}")
        return decode_saved(printed)


def _read_file(path: str) -> str:
    with open(os.path.expanduser(path), "rb") as file:
        return decode_saved(file.read(MAX_KEY_BYTES + 1))


async def _tail(stream: asyncio.StreamReader) -> bytes:
    data = b""
    while chunk := await stream.read(MAX_KEY_BYTES):
        data = (data + chunk)[-MAX_KEY_BYTES - 1 :]
    return data


def _problem(source: str, reason: str) -> Problem:
    message = quote(f"Could not get a key from `model.{source}`: {reason}.")
    return Problem("auth_mismatch", message, f"Make `model.{source}` give the key alone, on one line.")
