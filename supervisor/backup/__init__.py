"""A home as one archive, taken while it runs, and a home made from such an archive."""

from .archive import Summary
from .destination import dated_path, drop_older, whole_file
from .restoring import Restored, restore
from .snapshot import back_up

__all__ = ["Restored", "Summary", "back_up", "dated_path", "drop_older", "restore", "whole_file"]
