"""The channels: whether each has its token and its workspace, and how the running stack finds it. Nothing is sent."""

import os
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from importlib.util import find_spec

from ....protocol.errors import PerdureError
from ....protocol.messages.channels import ChannelHealth, ChannelSurvey, SurveyChannels
from ....protocol.paths import Home
from ....protocol.settings import Channel, Settings, config
from ....protocol.text import counted, span
from ....protocol.views.channels import read_health
from ....protocol.wire import control
from ....protocol.wire.blocking import Client
from .findings import Finding

CHECK = "channels"
ANSWER_S = 5.0


def examine(home: Home, settings: Settings) -> Iterator[Finding]:
    stored = read_health(home, settings)
    for health in (_survey(home) or stored) if stored else ():
        channel = settings.channels.get(health.name)
        faults = [*(_faults_of_settings(home, health.name, channel) if channel else ()), *_faults(health)]
        well = f"{health.name} is {health.state}, with {counted(health.backlog, 'message')} to send."
        yield from faults or [Finding(CHECK, "ok", well)]


def _survey(home: Home) -> list[ChannelHealth] | None:
    with suppress(PerdureError):  # the check of the stack reports that
        if control.ask(home, control.Inspect()):
            with closing((client := Client(home, "transport")).link):
                return client.call(SurveyChannels(), ChannelSurvey, ANSWER_S).channels
    return None


def _faults_of_settings(home: Home, name: str, channel: Channel) -> Iterator[Finding]:
    edit = f"Correct that under [channels.{name}] in {home.config}."
    try:
        config.token_of(channel)
    except PerdureError as error:
        yield Finding(CHECK, "failed", f"{name} has no token. {error}", error.problem.hint)
    if not channel.hears and not find_spec("apprise"):
        yield Finding(CHECK, "failed", f"{name} needs Apprise.", "Install Perdure with its `apprise` extra.")
    if channel.workspace and not os.path.isdir(channel.workspace):
        yield Finding(CHECK, "failed", f"The workspace {channel.workspace} of {name} is not a folder.", edit)
    if channel.hears and not channel.allow:
        remedy = "Put your id there. `perdure channel list` shows it once you have written to the bot."
        yield Finding(CHECK, "warning", f"{name} hears nobody, since its `allow` is empty.", remedy)


def _faults(health: ChannelHealth) -> Iterator[Finding]:
    name = health.name
    waited = f", the oldest for {span(time.time() - health.waiting_since)}" if health.waiting_since else ""
    backlog = f" Waiting to be sent: {counted(health.backlog, 'message')}{waited}." if health.backlog else ""
    if health.state == "failing":
        remedy = (
            f"`perdure channel test {name}` tries it."
            if health.kind
            else f"Add [channels.{name}] again, or drop them with `perdure channel remove {name}`."
        )
        yield Finding(CHECK, "failed", f"{name} is failing. {health.reason}{backlog}", remedy)
    elif health.state == "stopped":
        message = f"No stack runs {name}, so it neither listens nor sends.{backlog}"
        yield Finding(CHECK, "warning", message, "`perdure up` starts one, and `perdure service install` at each boot.")
