"""The `sandbox` back end: the guest inside bubblewrap, with the root that `mounts` plans."""

from .backend import Sandbox

__all__ = ["Sandbox"]
