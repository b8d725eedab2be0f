"""What the model is told of its surroundings, and which variables its commands get.

Each topic is a paragraph. The model hears of one again only when it has changed, so none may hold a time of day or
anything else that differs between two turns for no good reason.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ....protocol.session import records as r
from ....protocol.session.state import State, Turn
from ....protocol.settings import Backend, Machine, Secret
from ....protocol.settings.environment import of_terminal
from ....protocol.settings.redact import secrets_in

SKILLS = "skills"
MAX_HOSTS = 30  # that the model is told of
AT_START = ("programs", "git")  # the model's own work changes these, so they are told once

WATCHED = "A person is following this turn, and can answer a question that you end it with."
UNWATCHED = (
    "Nobody is watching this turn, and no question will be answered soon. Decide sensibly, finish what you can, and "
    "say in your answer what you assumed and what is left."
)
SHAPE = (
    "A program reads the answer that ends this turn. Make any calls that you need first. Then answer with one JSON "
    "value and nothing else. It must fit this JSON Schema:\n{schema}"
)
_KEPT = "Only what is in the workspace reaches the user."
_MACHINES = {
    "host": "Commands run directly on the user's computer, as the user, with no sandbox.",
    "sandbox": (
        "Commands run in a sandbox, with the system's programs, the user's toolchains and the settings of package "
        "managers, but no root, no credentials and none of the user's other files. /tmp and ~ are its own memory. "
        f"{_KEPT} The rest of a repository around the workspace is read-only. Git can commit under the user's name, "
        "but its config and hooks are read-only, so `remote add`, `push -u` and `submodule update` are for the user."
    ),
    "qemu": f"Commands run as root in a Debian VM, on a copy of the workspace that is kept in step. {_KEPT}",
}


class Surroundings(NamedTuple):
    """What was found on the host, for the model and for the user."""

    topics: dict[str, str] = {}
    notices: list[str] = []


def machine_topic(backend: Backend, machine: Machine) -> str:
    if backend == "host":
        return _MACHINES[backend]
    if machine.network:
        return f"{_MACHINES[backend]} It has a network."
    reach = f"only {_some(machine.allow_hosts)}, through HTTPS_PROXY" if machine.allow_hosts else "no network"
    return f"{_MACHINES[backend]} It reaches {reach}. For another host, run has hosts, which asks the user."


def secrets_topic(secrets: Mapping[str, Secret]) -> str:
    listed = "; ".join(f"${name} for {_some(secret.hosts)}" for name, secret in secrets.items())
    return listed and (
        f"Commands have placeholders for secrets: {listed}. In a header or as a password, one becomes the real secret "
        "on its way to those hosts over HTTPS. Git uses it there by itself."
    )


def _some(hosts: Sequence[str]) -> str:
    return ", ".join(hosts[:MAX_HOSTS]) + " and others" * (len(hosts) > MAX_HOSTS)


def records(state: State, turn: Turn, found: Surroundings, *, lean: bool) -> list[r.AnyRecord]:
    """What is new. A session of format 1 has its instructions and skills in its `start` record."""
    start = state.start
    assert start
    known = state.history.topics
    topics = {name: text for name, text in found.topics.items() if name in known or text not in start.system}
    if not lean and not start.parent:
        topics = {"watching": UNWATCHED if turn.user.unattended else WATCHED} | topics
    if turn.user.schema:
        topics["answering in JSON"] = SHAPE.format(schema=turn.user.schema)
    changed = {name: text for name, text in topics.items() if known.get(name) != text}
    changed |= {name: "" for name in known if name not in topics and name not in AT_START}
    notices = [] if start.parent else found.notices
    if not changed and notices == state.notices:
        return []
    news = [r.Notice(text=text) for text in notices if text not in state.notices]
    return [*news, r.Briefing(topics=changed, notices=notices)]


def environment_of(sent: Mapping[str, str], own: Mapping[str, str], machine: Machine) -> tuple[dict[str, str], str]:
    """The terminal's variables that can be logged, and a notice if commands will get the stack's value of another."""
    allowed = of_terminal(sent, machine.env)
    kept = {name: value for name, value in allowed.items() if not secrets_in(name, value)}
    if not (others := [name for name in allowed if name not in kept and own.get(name) != allowed[name]]):
        return kept, ""
    return kept, (
        f"Commands get the stack's {', '.join(others)} and not this terminal's, since a credential is not logged. "
        "`perdure down` lets the stack start with yours."
    )
