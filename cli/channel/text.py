"""Channels in words, for `channel` and `status`."""

import os
from collections.abc import Iterator

from ...protocol.errors import PerdureError
from ...protocol.messages.channels import ChannelHealth, ChannelTried, Stranger
from ...protocol.paths import Home
from ...protocol.settings import config
from ...protocol.text import counted, one_line, span

HEADER = ("CHANNEL", "STATE", "KIND", "BACKLOG", "WAITED", "QUESTIONS", "SENT", "ACCOUNT")
FIGURES = ("BACKLOG", "WAITED", "QUESTIONS", "SENT")


def row(health: ChannelHealth, now: float) -> list[str]:
    waited = span(now - health.waiting_since) if health.waiting_since else "-"
    figures = [str(health.backlog), waited, str(health.questions), str(health.sent)]
    return [health.name, health.state, health.kind or "-", *figures, health.account or "-"]


def remarks(channels: list[ChannelHealth]) -> Iterator[str]:
    for one in channels:
        if one.reason:
            yield one_line(f"{one.name} is failing. {one.reason}")
        if one.dropped:
            yield f"{one.name} has given up {counted(one.dropped, 'message')}. `perdure logs transport` says why."
        if one.strangers:
            yield f"{one.name} ignored, since they are not in `allow`: {', '.join(map(who, one.strangers))}."


def ignored_edit(home: Home) -> Iterator[str]:
    """Or somebody who was just taken out of `allow` would seem to be shut out."""
    try:
        config.load(home, os.environ)
    except PerdureError as error:
        yield one_line(f"The stack goes by its earlier settings, `allow` included. {error} {error.problem.hint}")


def who(stranger: Stranger) -> str:
    name = "" if stranger.name == stranger.id else f" {stranger.name!r}"
    return one_line(f"{stranger.id}{name} in chat {stranger.chat}")


def sent(tried: ChannelTried) -> str:
    to = f"to {tried.chat}, as {tried.account}" if tried.chat else f"through {tried.account}"
    return one_line(f"Sent a test message {to}.")
