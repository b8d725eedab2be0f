"""The files that are written for one sandbox, to stand in for the host's."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ...guest.shell import SHELL
from ..base import Spec
from . import git_settings, package_settings
from .mounts import FILES
from .remount import EMPTY
from .toolchains import is_agents_own

# One user and one group exist inside, so no others are named, and the user is never root. Programs that see root or
# a `tty` group try to change owners, fail, and exit: tar and xterm do.
UID = os.getuid() or 1000
GID = os.getgid() or 1000


class Written(NamedTuple):
    copies: dict[Path, Path]  # for a path inside, what to mount there
    needed: set[Path]  # files of the host that they name


def write(folder: Path, spec: Spec, variables: Mapping[str, str]) -> Written:
    """Writing them again changes them in a running sandbox too."""
    workspace = Path(os.path.realpath(spec.owner.workspace))
    user = variables.get("USER") or "user"
    texts = git_settings.copies(variables, workspace, FILES) | {
        Path(EMPTY).name: "",
        "passwd": f"{user}:x:{UID}:{GID}::{variables.get('HOME', '/tmp')}:{SHELL}\n",
        "group": f"{user}:x:{GID}:\n",
    }
    copies = {FILES: folder} | {Path("/etc", name): folder / name for name in ("passwd", "group", "gitconfig")}
    needed: set[Path] = set()
    for path, text in package_settings.copies(variables).items():
        if not (is_agents_own(path, workspace) or any(map(path.is_relative_to, spec.settings.read_paths))):
            name = hashlib.sha256(bytes(path)).hexdigest()[:16]
            texts[name] = text
            copies[path] = folder / name
            needed.update(one for one in package_settings.needed_files(text) if not is_agents_own(one, workspace))
    folder.mkdir(exist_ok=True)
    for name, text in texts.items():
        if not (path := folder / name).exists() or path.read_bytes() != os.fsencode(text):
            path.write_bytes(os.fsencode(text))  # in place, since a mount holds on to a file and not to its name
    return Written(copies, needed)
