"""What Perdure's processes agree on: the wire, the session log and its fold, settings, paths and errors."""
