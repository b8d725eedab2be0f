"""A workspace in its repository, and how far a link or an import there may lead.

Instructions and skills are read outside the machine, but an agent can write the workspace, and a repository may be a
stranger's. So a path is resolved one name at a time, and remembers who had a say in where it leads:

- only the user: it may lead anywhere;
- the repository: it stays in the repository;
- the workspace: it stays in the workspace, or ends at a Markdown file of the repository. A sandbox hides the
  secrets in the rest of the repository, which must not be read out this way.
"""

import errno
import os
import stat
from typing import NamedTuple

from ..paths import Home
from ..text import decode_saved, one_line, well_formed
from . import repository

MAX_LINKS = 40  # as in Linux


class Resolved(NamedTuple):
    """Paths are strings here, because every turn resolves hundreds and `Path` costs more than the system calls."""

    path: str  # with no link in it
    within: str | None  # the workspace or the repository's top, whichever had a say; None if only the user had


class Project:
    def __init__(self, home: Home, workspace: str) -> None:
        self.workspace = os.path.realpath(workspace)
        self.repository = repository.find(self.workspace)
        self.top = str(self.repository.top) if self.repository else self.workspace
        self.user = Resolved(os.path.realpath(os.path.expanduser("~")), None)
        self.home = Resolved(os.path.realpath(home.root), None)
        is_profile = home.root.parent.name == "profiles"
        self.outer_home = os.path.realpath(home.root.parents[1]) if is_profile else self.home.path

    def folders(self) -> list[Resolved]:
        """From the workspace up to the repository's top."""
        found = [Resolved(self.workspace, self.workspace)]
        while found[-1].path != self.top and found[-1].path != "/":
            found.append(Resolved(os.path.dirname(found[-1].path), self.top))
        return found

    def is_private(self, path: str) -> bool:
        """A sandbox hides Perdure's home, even where the workspace holds it, but not a project kept in there."""
        if is_in(self.top, self.outer_home) and is_in(path, self.top):
            return False
        return is_in(path, self.outer_home)

    def follow(self, folder: Resolved, name: str) -> Resolved:
        """Where `name` leads from `folder`. Raises OSError if nowhere, and ValueError if too far."""
        path, within = folder
        path = "/" if name.startswith("/") else path
        parts = name.split("/")[::-1]
        links = 0
        while parts:
            step = os.path.normpath(os.path.join(path, parts.pop()))
            if is_in(os.path.dirname(step), self.workspace) and not self.is_private(step):
                within = self.workspace
            if not stat.S_ISLNK(os.lstat(step).st_mode):
                path = step
                continue
            if (links := links + 1) > MAX_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            target = os.readlink(step)
            path = "/" if target.startswith("/") else path
            parts += target.split("/")[::-1]
        if within and not is_in(path, self.top):
            raise ValueError(f"it leads outside the {'repository' if self.repository else 'workspace'}")
        if within and self.is_private(path):
            raise ValueError("it leads into Perdure's home")
        return Resolved(path, within)

    def read(self, file: Resolved, max_bytes: int) -> tuple[str, int]:
        """The text of a file's first bytes, and the size of the whole."""
        if file.within and not is_in(file.path, file.within) and not file.path.lower().endswith(".md"):
            raise ValueError("it leads outside the workspace, to a file that is not Markdown")
        fd = _open_beneath(self.top if file.within else os.path.dirname(file.path), file.path)
        try:
            status = os.fstat(fd)
            if not stat.S_ISREG(status.st_mode):
                raise ValueError("it is not a file")
            text = decode_saved(os.read(fd, min(max_bytes, status.st_size)))
        finally:
            os.close(fd)
        if "\0" in text:
            raise ValueError("it is not text; save it as UTF-8")
        return text, status.st_size


def is_in(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def why(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


def safe_line(text: str) -> str:
    """For a sentence with a file's name in it, which may hold any byte."""
    return well_formed(one_line(text))


def _open_beneath(root: str, path: str) -> int:
    """One name at a time, so that a link swapped in since the path was resolved is refused. A pipe does not block."""
    fd = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    for name in filter(None, path.removeprefix(root).split("/")):
        parent = fd
        try:
            fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        finally:
            os.close(parent)
    return fd
