"""Skills: folders with a SKILL.md, listed to the model and read when it asks. `project` says where links may lead."""

import json
import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ..errors import PerdureError
from ..paths import Home
from ..text import well_formed
from . import front_matter
from .project import Project, Resolved, is_in, safe_line, why

WORKSPACE_FOLDERS = (".perdure/skills", ".agents/skills", ".claude/skills", "skills")
USER_FOLDERS = (".agents/skills", ".claude/skills")
MAX_SKILLS = 200
MAX_CATEGORY_DEPTH = 4
MAX_SEARCHED_FOLDERS = 1000  # in each place
MAX_FOLDER_ENTRIES = 10_000
MAX_FILE_BYTES = 128 * 1024
MAX_FRONT_MATTER_CHARACTERS = 16_000
MAX_NAME_CHARACTERS = 64
MAX_DESCRIPTION_CHARACTERS = 1024
MAX_LISTED_FILES = 100
BLOCK_CHARACTERS = 16_000

_HEADING = "# Skills\nWhen a task matches one of these, first read it with the `skill` tool."
_MANUAL = "Manual only. Never pick it yourself; read it when the user asks for it by name."
_GENERATED = ("node_modules", "__pycache__", "venv")
_OWN_FOLDER = re.compile(r"\$\{CLAUDE_SKILL_DIR\}|\$CLAUDE_SKILL_DIR\b|\{baseDir\}")  # which other agents fill in

_parse = lru_cache(maxsize=2 * MAX_SKILLS)(front_matter.parse)


class Skill(NamedTuple):
    name: str
    description: str
    folder: Path  # with its links resolved
    workspace: Path | None  # or the repository, whichever it came with, resolved too; None for one of the user's own
    is_manual: bool = False
    file: str = "SKILL.md"  # as the folder spells it


class _Found(NamedTuple):
    """A folder with a SKILL.md."""

    folder: Resolved
    place: str  # as it is named, like ~/.agents/skills
    relative: str  # to the place
    file: str
    has_agents_folder: bool


def discover(home: Home, workspace: str) -> tuple[list[Skill], list[str]]:
    """The usable skills by name, and a notice for each other one. The nearer hides another of the same name."""
    return _discover(Project(home, workspace))


def baseline_block(home: Home, workspace: str) -> tuple[str, list[str]]:
    """The list of skills that the model is told ("" for none), and notices for the user."""
    try:
        skills, notices = discover(home, workspace)
    except ValueError:  # not a path
        return "", []
    if not skills:
        return "", notices
    lines = {}
    room = BLOCK_CHARACTERS
    for skill in sorted(skills, key=lambda skill: skill.workspace is None):  # the project's get their room first
        line = f"- {skill.name}: {json.dumps(_MANUAL if skill.is_manual else skill.description, ensure_ascii=False)}"
        room -= len(line)
        lines[skill.name] = line if room >= 0 or skill.is_manual else f"- {skill.name}"
    if room < 0:
        notices.append(f"The skills' descriptions exceed {BLOCK_CHARACTERS} characters; the last are listed by name.")
    return "\n".join([_HEADING, *(lines[skill.name] for skill in skills)]), notices


def read(home: Home, workspace: str, name: str, file: str = "") -> str:
    """A skill's SKILL.md with its folder and the names of its other files, or one of those."""
    project = Project(home, workspace)
    skill = _named(_discover(project)[0], name)
    folder = Resolved(str(skill.folder), str(skill.workspace) if skill.workspace else None)
    is_main = file.lower() in ("", "skill.md", "./skill.md")
    try:
        found = project.follow(folder, skill.file if is_main else file)
        if not (is_main or is_in(found.path, folder.path) or _is_in_any(found.path, _link_targets(project, folder))):
            raise ValueError("it lies outside the skill's folder")
        text = _text(project, found)
    except (OSError, ValueError) as error:
        message = f"Could not read {file[:200]!r} of the skill {skill.name}: {why(error)}."
        raise PerdureError("invalid_request", message, "Name a text file in its folder.") from error
    if not is_main:
        return text
    text = _OWN_FOLDER.sub(lambda _: folder.path, text)
    if others := [name for name in _files(folder.path, MAX_LISTED_FILES) if name != skill.file]:
        text = f"{text.rstrip()}\n\nOther files of this skill, in {folder.path}: {', '.join(others)}"
    return well_formed(text)


def readable_folders(home: Home, workspace: str) -> list[Path]:
    """Where skills lie outside the workspace. A sandbox may read these, so that their scripts run in it.

    Where the user's link names a single file, that file is listed, and not the folder around it.
    """
    project = Project(home, workspace)
    wanted: list[str] = []
    for base, name in _places(project):
        with suppress(OSError, ValueError):
            place = project.follow(base, name)
            folders = [found.folder for found in _search(project, base, name, [])][:MAX_SKILLS]
            if place.within is None or folders:
                wanted += [one.path for one in (place, *folders) if one.within != project.workspace]
            if place.within is None and _may_show(project, place.path):
                wanted.append(os.path.join(base.path, name))  # skills spell out ~/.claude/skills, link or not
            for folder in folders:
                wanted += _link_targets(project, folder)
    outermost: list[str] = []
    for path in sorted(set(wanted)):
        if _may_show(project, path) and not _is_in_any(path, outermost):
            outermost.append(path)
    return [Path(path) for path in outermost]


def _may_show(project: Project, path: str) -> bool:
    if project.is_private(path):
        return _is_in_any(path, [f"{project.home.path}/skills", f"{project.outer_home}/skills"])
    holds_too_much = any(is_in(inner, path) for inner in (project.user.path, project.home.path, project.workspace))
    return not holds_too_much and not is_in(path, project.workspace)


def _link_targets(project: Project, folder: Resolved) -> list[str]:
    """Where the links inside one of the user's own skills lead.

    They may have come with a download, so they reach a hidden part of $HOME, like ~/.ssh, only if it holds skills.
    """
    targets = []
    for name in _files(folder.path, MAX_SEARCHED_FOLDERS) if folder.within is None else ():
        with suppress(OSError, ValueError):
            path, within = project.follow(folder, name)
            is_hidden = path.startswith(f"{project.user.path}/.") and "/skills/" not in path
            is_plain = os.path.isfile(path) or os.path.isdir(path)
            if not (within or is_hidden or is_in(path, folder.path)) and is_plain and _may_show(project, path):
                targets.append(path)
    return targets


def _is_in_any(path: str, folders: list[str]) -> bool:
    return any(is_in(path, folder) for folder in folders)


def _places(project: Project) -> list[tuple[Resolved, str]]:
    """Those that exist, the nearest first."""
    own = [(project.home, "skills"), *((project.user, name) for name in USER_FOLDERS)]
    places = [*((folder, name) for folder in project.folders() for name in WORKSPACE_FOLDERS), *own]
    # Where the workspace is $HOME, one path is named twice, and is the user's.
    by_path = {os.path.join(base.path, name): (base, name) for base, name in places}
    return [place for path, place in by_path.items() if os.path.lexists(path)]


def _discover(project: Project) -> tuple[list[Skill], list[str]]:
    notices: list[str] = []
    folders: dict[str, _Found] = {}
    for base, name in _places(project):
        for found in _search(project, base, name, notices):
            folders.setdefault(found.folder.path, found)
    if len(folders) > MAX_SKILLS:
        notices.append(f"Only the first {MAX_SKILLS} of {len(folders)} skills were read.")
    skills: dict[str, Skill] = {}
    places: dict[str, str] = {}
    for found in islice(folders.values(), MAX_SKILLS):
        try:
            skill = _load(project, found)
            if places.get(skill.name) == found.place:  # two categories have one name, and neither is nearer
                if (name := safe_line(found.relative)) in skills:
                    raise ValueError(f"the skill in {skills[name].folder} has its name; rename one")
                skill = skill._replace(name=name)
            skills.setdefault(skill.name, skill)
            places.setdefault(skill.name, found.place)
        except (OSError, ValueError) as error:
            notices.append(f"The skill {found.place}/{found.relative}/{found.file} is left out: {why(error)}.")
    return [skills[name] for name in sorted(skills)], [safe_line(notice) for notice in notices]


def _search(project: Project, base: Resolved, name: str, notices: list[str]) -> Iterator[_Found]:
    """The skills of one place, the shallowest first. A folder that is no skill is a category."""
    place = os.path.join(base.path, name)
    queue: deque[tuple[Resolved, str, tuple[str, ...]]] = deque([(base, name, ())])
    seen = set()
    for _ in range(MAX_SEARCHED_FOLDERS):
        if not queue:
            return
        parent, name, parts = queue.popleft()
        try:
            if (folder := project.follow(parent, name)) in seen:
                continue
            seen.add(folder)
            with os.scandir(folder.path) as listing:
                entries = {entry.name: entry for entry in islice(listing, MAX_FOLDER_ENTRIES)}
        except (OSError, ValueError) as error:
            if not os.path.isfile(os.path.join(parent.path, name)):
                hint = " Link it into ~/.agents/skills instead." if isinstance(error, ValueError) else ""
                notices.append(f"The skills in {os.path.join(place, *parts)} are left out: {why(error)}.{hint}")
            continue
        if parts and (file := min((one for one in entries if one.lower() == "skill.md"), default="")):
            yield _Found(folder, place, "/".join(parts), file, "agents" in entries)
        elif not parts or (len(parts) <= MAX_CATEGORY_DEPTH and not _is_clutter(name)):
            children = sorted(one for one, entry in entries.items() if entry.is_symlink() or entry.is_dir())
            queue += ((folder, child, (*parts, child)) for child in children[: MAX_SEARCHED_FOLDERS + 1 - len(queue)])
    if queue:
        notices.append(f"Only the first {MAX_SEARCHED_FOLDERS} folders in {place} were searched for skills.")


def _load(project: Project, found: _Found) -> Skill:
    text = _text(project, project.follow(found.folder, found.file))
    name, description, is_manual = _parse(text[:MAX_FRONT_MATTER_CHARACTERS])
    if not description:
        raise ValueError("it has neither a `description` nor any text")
    if not (0 < len(name) <= MAX_NAME_CHARACTERS and name.isprintable()):
        name = safe_line(os.path.basename(found.relative))[:MAX_NAME_CHARACTERS]
    if found.has_agents_folder:
        with suppress(OSError, ValueError):  # where Codex keeps this setting
            settings = _text(project, project.follow(found.folder, "agents/openai.yaml"))
            is_manual |= front_matter.says_manual(settings[:MAX_FRONT_MATTER_CHARACTERS])
    path, within = found.folder
    description = well_formed(description[:MAX_DESCRIPTION_CHARACTERS])
    return Skill(name, description, Path(path), Path(within) if within else None, is_manual, found.file)


def _named(skills: list[Skill], name: str) -> Skill:
    """Users type /name or $name, and know a skill by its folder too."""
    by_name = {skill.folder.name.casefold(): skill for skill in skills}
    by_name |= {skill.name.casefold(): skill for skill in skills} | {skill.name: skill for skill in skills}
    wanted = name[:200].strip().lstrip("/$")
    if skill := by_name.get(name) or by_name.get(wanted) or by_name.get(wanted.casefold()):
        return skill
    from difflib import get_close_matches

    close = get_close_matches(re.split("[/:]", wanted.casefold())[-1], by_name, n=1)
    nearest = f"The nearest is {by_name[close[0]].name}. " if close else ""
    known = ", ".join(skill.name + " (manual only)" * skill.is_manual for skill in skills) or "none"
    raise PerdureError("no_such_skill", f"There is no skill {name[:80]!r}.", f"{nearest}The skills are: {known}.")


def _text(project: Project, file: Resolved) -> str:
    text, size = project.read(file, MAX_FILE_BYTES)
    if size > MAX_FILE_BYTES:
        raise ValueError(f"it is larger than {MAX_FILE_BYTES // 1024} KiB")
    return text


def _files(folder: str, limit: int) -> list[str]:
    """A folder that is a link or clutter is named, but not entered."""
    found: list[str] = []
    for parent, folders, files in islice(os.walk(folder), limit):
        closed = [name for name in folders if _is_clutter(name) or os.path.islink(f"{parent}/{name}")]
        folders[:] = sorted(set(folders) - set(closed))
        names = sorted([*files, *(f"{name}/" for name in closed)])
        found += (f"{parent}/{name}".removeprefix(f"{folder}/") for name in names)
        if len(found) >= limit:
            break
    return found[:limit]


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name in _GENERATED
