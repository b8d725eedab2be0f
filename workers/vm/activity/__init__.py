"""Activity files: what the agent did on each machine, in `machines/activity/`.

They are derived from the session logs, in one place. So every verb is recorded whoever runs it, in the log's order,
once, and with secrets already masked; and a file that could not be written for a while is caught up later.
"""

from .recorder import Recorder

__all__ = ["Recorder"]
