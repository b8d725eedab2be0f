"""The hosts that a person has allowed a machine's running calls and jobs.

They are in a file, which the vm worker writes and the proxy reads, so they hold through the death of either. Nothing
tells one process of a machine from another, so while a call has a host, all of them have.
"""

from pathlib import Path

import msgspec


def hosts(path: Path) -> list[str]:
    return sorted({host for granted in _read(path).values() for host in granted})


def change(path: Path, call: str, granted: list[str]) -> None:
    """With no hosts, the call's are taken back. Raises OSError."""
    before = _read(path)
    if before.get(call, []) == granted:
        return
    draft = path.with_suffix(".grants-draft")
    try:
        draft.write_bytes(msgspec.json.encode({id: some for id, some in (before | {call: granted}).items() if some}))
        draft.rename(path)
    except OSError:
        if granted:
            raise
        path.unlink(missing_ok=True)  # on a full disk, rather too few than too many


def _read(path: Path) -> dict[str, list[str]]:
    try:
        return msgspec.json.decode(path.read_bytes(), type=dict[str, list[str]])
    except (OSError, ValueError):
        return {}
