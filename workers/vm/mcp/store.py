"""The settings of each session's own servers. They hold credentials, so they lie in 0600 files outside the log."""

from pathlib import Path

import msgspec

from ....protocol.errors import PerdureError, storage_error
from ....protocol.paths import check_name
from ....protocol.settings import Server
from ....protocol.store.disk import LocalDisk, write_whole


class Store:
    """Every method blocks."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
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
