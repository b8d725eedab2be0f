"""Snapshots of workspaces, from which a turn's changes are shown and taken back."""

from .service import Snapshots

__all__ = ["Snapshots"]
