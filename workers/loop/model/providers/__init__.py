"""Model servers behind the `Model` interface: one attempt at a request, and a classified failure if it goes wrong."""

from .provider import Providers

__all__ = ["Providers"]
