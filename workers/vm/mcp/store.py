"""What is kept of MCP servers outside the logs."""

from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import msgspec

from ....protocol.errors import PerdureError, storage_error
from ....protocol.messages.vm import ToolList
from ....protocol.paths import Home, check_name
from ....protocol.settings import Server
from ....protocol.store.disk import LocalDisk, write_whole


class Store:
    """The settings of each session's own servers, which hold credentials, in 0600 files. Every method blocks."""

    def __init__(self, home: Home) -> None:
        self._folder = home.machines / "mcp"
        self._disk = LocalDisk()

    def load(self, uid: str) -> dict[str, Server]:
        path = self._path(uid)
        try:
            return msgspec.json.decode(path.read_bytes(), type=dict[str, Server])
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, RecursionError) as error:
            message = f"Could not read this session's MCP servers from {path}: {error}."
            raise PerdureError(
                "storage", message, "Load the session again in your client, which sends them."
            ) from error

    def save(self, uid: str, servers: dict[str, Server]) -> None:
        try:
            if servers:
                self._disk.make_folder(self._folder)
                self._disk.sync_folder(self._folder.parent)
                write_whole(self._disk, self._path(uid), msgspec.json.encode(servers))
            else:
                self._disk.remove(self._path(uid))
        except OSError as error:
            raise storage_error("keep the settings of the session's MCP servers", error) from error

    def _path(self, uid: str) -> Path:
        return self._folder / f"{check_name(uid, 'session uid')}.json"


class LastListing:
    """The tools of a server that has a login, so that when that expires only the turns that call one have to wait.

    It is only a cache. Both methods block.
    """

    def __init__(self, home: Home, name: str, url: str) -> None:
        self._path = home.machines / "mcp-tools" / f"{sha256(f'{name} {url}'.encode()).hexdigest()[:32]}.json"

    def load(self) -> ToolList | None:
        with suppress(OSError, ValueError, RecursionError):
            return msgspec.json.decode(self._path.read_bytes(), type=ToolList)
        return None

    def save(self, listing: ToolList) -> None:
        disk = LocalDisk()
        with suppress(OSError):
            disk.make_folder(self._path.parent)
            write_whole(disk, self._path, msgspec.json.encode(listing))
