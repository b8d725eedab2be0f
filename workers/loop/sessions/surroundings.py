"""What is looked up on the host at the start of each turn, to brief the model with. It blocks."""

import os
import platform
import shutil
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import NamedTuple

from ....protocol.paths import Home
from ....protocol.settings import Backend, Settings
from ....protocol.store import instructions, skills
from ....protocol.text import one_line, well_formed
from ..decide.briefing import SKILLS, Surroundings, machine_topic, secrets_topic
from . import git_state

# fmt: off
PROGRAMS = (
    "git", "rg", "jq", "make", "cmake", "gcc", "python3", "uv", "node", "npm", "pnpm", "cargo", "go", "java", "mvn",
    "gradle", "ruby", "php", "dotnet", "pdftotext",
)
# fmt: on


class Place(NamedTuple):
    session: str
    workspace: str
    backend: Backend  # that its next call will ask for
    path: str  # the PATH of its commands, or "" for the stack's
    is_first: bool  # briefing


def look(home: Home, settings: Settings, place: Place, now: float) -> Surroundings:
    """A very small model gets its instructions and nothing else."""
    told, notices = instructions.read(home, place.workspace)
    if not os.path.isdir(place.workspace):
        notices.append(
            f"The session's workspace {place.workspace} no longer exists. "
            f"If it has moved, run `perdure sessions move {place.session} FOLDER`."
        )
    if not settings.model.lean:
        skill_list, skill_notices = skills.baseline_block(home, place.workspace)
        told = _facts(settings, place, now) | told | {SKILLS: skill_list}
        notices += skill_notices
    topics = {well_formed(name): well_formed(text) for name, text in told.items() if text}
    return Surroundings(topics, list(map(well_formed, notices)))


def _facts(settings: Settings, place: Place, now: float) -> dict[str, str]:
    backend = place.backend
    if backend == "auto":
        backend = "sandbox" if shutil.which("bwrap") else "host"
    system = "Linux" if backend == "qemu" else _system()
    facts = {
        "date": f"Today is {datetime.fromtimestamp(now):%Y-%m-%d}.",
        "workspace": f"The workspace is {one_line(place.workspace)}. The system is {system}.",
        "machine": machine_topic(backend, settings.machine),
        "secrets": secrets_topic(settings.secrets),
    }
    if place.is_first:
        found = [name for name in PROGRAMS if shutil.which(name, path=place.path or None)]
        facts["programs"] = f"Among the programs on PATH: {', '.join(found)}." if found and backend != "qemu" else ""
        facts["git"] = git_state.describe(place.workspace)
    return facts


@cache
def _system() -> str:
    name = f"{platform.system()} on {platform.machine()}"
    with suppress(OSError):
        return f"{name} ({platform.freedesktop_os_release()['PRETTY_NAME']})"
    return name
