"""The provider `local`: llama.cpp's server and a model for it, found or fetched, and how the two are run.

Only `prepare` uses the network, and only it loads the libraries for that.
"""

from .server import command, is_ready
from .setup import prepare

__all__ = ["command", "is_ready", "prepare"]
