"""Model servers behind the `Model` interface: one attempt at a request, and a classified failure if it goes wrong."""

from .remote import Providers

__all__ = ["Providers"]
