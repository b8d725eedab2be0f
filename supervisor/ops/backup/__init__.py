"""A home as one archive, taken while it runs, and a home made from such an archive."""

from .archive import Summary
from .archiver import back_up
from .destination import dated_path, drop_older, whole_file
from .restorer import Restored, restore

__all__ = ["Restored", "Summary", "back_up", "dated_path", "drop_older", "restore", "whole_file"]
