"""The `qemu` back end: the guest in a virtual machine, with a copy of the workspace."""

from .backend import Qemu

__all__ = ["Qemu"]
