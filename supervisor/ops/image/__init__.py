"""Builds the VM image from Debian's packages. It holds nothing of Perdure that an upgrade would change."""

from .builder import build

__all__ = ["build"]
