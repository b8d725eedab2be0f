"""The instructions that a project and its user keep for agents: AGENTS.md, its relatives, and what they import.

Files are read from the workspace outwards, and imports last, so that the nearest are the last to lose their room. The
model gets them the other way round. No paragraph names an absolute path of the project, which may be moved.
"""

import os
import re
from collections import deque
from typing import NamedTuple

from ..paths import Home
from .project import Project, Resolved, is_in, safe_line, why

LONG_LINE_CHARACTERS = 2000
MAX_AGENTS_BYTES = 64 * 1024
MAX_TOTAL_BYTES = 128 * 1024
MAX_IMPORT_DEPTH = 5
MAX_MENTIONS = 500

# A folder gives the files of the first of these rows in which one has text.
_AGENTS_NAMES = (("AGENTS.override.md",), ("AGENTS.md", "agents.md", "Agents.md", "AGENTS.MD"))
_PROJECT_NAMES = (*_AGENTS_NAMES, ("CLAUDE.md", "claude.md", "Claude.md", ".claude/CLAUDE.md", "CLAUDE.local.md"))

_SUBFOLDERS = (
    "A subfolder may have its own AGENTS.md or CLAUDE.md. Before you change a file in one, look for these in the "
    "folders that lead to it. Where instructions differ, the nearest holds."
)
# A block of code, a span of code, or (in the group) what follows an @ that begins a word.
_MENTION = re.compile(
    r"^[ \t]*(?P<fence>`{3,}+(?![^\n]*`)|~{3,}+).*?(?:^[ \t]*(?P=fence)|\Z)"
    r"|`[^`\n]+`"
    r"|(?<![^\s(*])@(?P<name>(?:\\ |[^\s`#])+)",
    re.DOTALL | re.MULTILINE,
)


class _File(NamedTuple):
    path: str  # as it was named
    title: str  # what the model knows it as
    position: tuple[int, ...]  # in the prompt: its folder's, its own, and one more for each import that led to it


def read(home: Home, workspace: str) -> tuple[dict[str, str], list[str]]:
    """What the model is told of each file, by its path and the most general first, and notices for the user."""
    try:
        project = Project(home, workspace)
    except ValueError:  # not a path
        return {}, []
    reader = _Reader(project)
    is_project = bool(project.repository)
    folders = project.folders()
    for height, folder in enumerate(folders):
        title = f"The repository's {'../' * height}" if height else "The workspace's "
        is_project |= reader.add_folder(folder, "", _PROJECT_NAMES, title, -height)
    if not reader.add_folder(project.home, "", _AGENTS_NAMES, "The user's own ", -len(folders)):
        reader.add_folder(project.user, ".agents/", _AGENTS_NAMES, "The user's own ", -len(folders))
    reader.add_imports()
    # To search the subfolders at every turn would cost too much, so the model is told to look.
    told = {f"{project.workspace}/*/AGENTS.md": _SUBFOLDERS} if is_project else {}
    for text, file in sorted(reader.texts.items(), key=lambda item: item[1].position):
        told[safe_line(file.path)] = f"{safe_line(file.title)} says:\n\n{text}"
    return told, [safe_line(notice) for notice in dict.fromkeys(reader.notices)]


class _Reader:
    def __init__(self, project: Project) -> None:
        self.texts: dict[str, _File] = {}
        self.notices: list[str] = []
        self._project = project
        self._room_bytes = MAX_TOTAL_BYTES
        self._has_text: dict[str, bool] = {}  # of each file that was read, by its resolved path
        self._importers: deque[tuple[_File, Resolved, str]] = deque()

    def add_folder(
        self, folder: Resolved, prefix: str, names: tuple[tuple[str, ...], ...], title: str, position: int
    ) -> bool:
        """Whether it has instructions."""
        for row in names:
            found = False
            for index, name in enumerate(row):
                if os.path.lexists(path := os.path.join(folder.path, prefix + name)):
                    found |= self._add(folder, prefix + name, _File(path, title + name, (position, index)))
            if found:
                return True
        return False

    def add_imports(self) -> None:
        mentions = 0
        while self._importers:
            importer, folder, text = self._importers.popleft()
            for name in _mentions(text):
                if (mentions := mentions + 1) > MAX_MENTIONS:
                    self.notices.append(f"Only the first {MAX_MENTIONS} @ words in the instructions can be imports.")
                    return
                target = self._project.user.path + name[1:] if name.startswith("~/") else name
                path = os.path.normpath(os.path.join(folder.path, target))
                if not os.path.isfile(path) and not name.lower().endswith(".md"):
                    continue  # a person, a package or a decorator
                if len(importer.position) - 1 > MAX_IMPORT_DEPTH:
                    self.notices.append(f"{path} was left out: imports go only {MAX_IMPORT_DEPTH} deep.")
                    continue
                shown = os.path.relpath(path, self._project.workspace) if is_in(path, self._project.top) else path
                self._add(folder, target, _File(path, f"The imported file {shown}", (*importer.position, mentions)))

    def _add(self, folder: Resolved, name: str, file: _File) -> bool:
        """Whether the file has text, even if another has brought the same already."""
        limit = min(MAX_AGENTS_BYTES, self._room_bytes)
        try:
            found = self._project.follow(folder, name)
            if found.path in self._has_text:
                return self._has_text[found.path]
            text, size = self._project.read(found, limit)
        except (OSError, ValueError) as error:
            self.notices.append(f"{file.path} was left out: {why(error)}.")
            return False
        if size > limit:
            self.notices.append(_too_long(file.path, limit))
            if (line_end := text.rfind("\n", -LONG_LINE_CHARACTERS)) > 0:  # half an instruction may say its opposite
                text = text[:line_end]
        text = text.strip()
        if text and text not in self.texts:
            self.texts[text] = file
            self._room_bytes -= min(size, limit)
        self._importers.append((file, found._replace(path=os.path.dirname(found.path)), text))
        self._has_text[found.path] = bool(text) or size > limit
        return self._has_text[found.path]


def _mentions(text: str) -> list[str]:
    found = [match["name"] for match in _MENTION.finditer(text) if match["name"]] if "@" in text else []
    return list(dict.fromkeys(name.rstrip(".,;:!?)*").replace("\\ ", " ") for name in found))


def _too_long(path: str, limit: int) -> str:
    if limit == MAX_AGENTS_BYTES:
        return f"Only the first {limit >> 10} KiB of {path} are given to the model."
    fate = "cut short" if limit else "left out"
    return f"{path} was {fate}: all instructions together may have {MAX_TOTAL_BYTES >> 10} KiB. Shorten some."
