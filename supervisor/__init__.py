"""Keeps the workers running. `ops` holds what acts on a whole home."""

from .. import protocol as protocol  # it finds the released name `perdure.supervisor.launch`
