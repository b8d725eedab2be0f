"""Mirroring finished turns to a Honcho server."""
