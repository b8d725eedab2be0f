"""Requests about the transport worker's HTTP side."""

from ..wire.frames import Message


class Locate(Message, frozen=True):
    """-> Address, or the error `http_off`

    Only the worker knows: a stack keeps the environment that started it, and a port that was taken is not moved to.
    """


class Address(Message, frozen=True):
    url: str
    token: str
