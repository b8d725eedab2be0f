"""Skills: folders with a SKILL.md, listed in a session's baseline and read when the model asks.

They are read outside the machine, and the machine can write the workspace. So nothing here follows a link out of a
workspace, or blocks on what is not a file.
"""

import json
import os
import re
import stat
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ..errors import PerdureError
from ..paths import Home
from ..text import decode_saved, one_line, well_formed

WORKSPACE_FOLDERS = (".perdure/skills", ".agents/skills", ".claude/skills", "skills")
MAX_SKILLS = 200
MAX_FILE_BYTES = 128 * 1024
MAX_FRONT_MATTER_CHARACTERS = 16_000
MAX_NAME_CHARACTERS = 64
MAX_DESCRIPTION_CHARACTERS = 1024
MAX_LISTED_FILES = 100
BLOCK_CHARACTERS = 16_000

_HEADING = "# Skills\nWhen a task matches one of these, first read it with the `skill` tool."
_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
_PROSE_WITH_COLON = re.compile(r"^(description:)[ \t]+(\w.*:(?: .*)?)$", re.MULTILINE)


class Skill(NamedTuple):
    name: str
    description: str
    folder: Path  # with its links resolved
    workspace: Path | None  # that it lies in, resolved too; None for one of the home


def discover(home: Home, workspace: str) -> tuple[list[Skill], list[str]]:
    """The usable skills by name, and a notice for each other one. The workspace's hide the home's of the same name."""
    root = Path(os.path.realpath(workspace))
    places = [*((root / name, root) for name in WORKSPACE_FOLDERS), (home.root / "skills", None)]
    folders = [(folder, within) for place, within in places for folder in _skill_folders(place)]
    skills: dict[str, Skill] = {}
    notices = [f"Only the first {MAX_SKILLS} of {len(folders)} skills were read."] if len(folders) > MAX_SKILLS else []
    for folder, within in folders[:MAX_SKILLS]:
        try:
            skill = _load(folder, within)
            skills.setdefault(skill.name, skill)
        except (OSError, ValueError) as error:
            notices.append(well_formed(one_line(f"The skill {folder / 'SKILL.md'} is left out: {_why(error)}.")))
    return [skills[name] for name in sorted(skills)], notices


def readable_folders(home: Home, workspace: str) -> list[Path]:
    """Where skills lie outside the workspace. A sandbox may read these, so that their scripts run in it."""
    return [home.root / "skills"]


def baseline_block(home: Home, workspace: str) -> tuple[str, list[str]]:
    """The list of skills for a new session's system prompt ("" for none), and notices for the user."""
    try:
        skills, notices = discover(home, workspace)
    except ValueError:  # not a path
        return "", []
    if not skills:
        return "", notices
    lines = [_HEADING]
    room = BLOCK_CHARACTERS
    for skill in skills:
        line = f"- {skill.name}: {json.dumps(skill.description, ensure_ascii=False)}"
        room -= len(line)
        lines.append(line if room >= 0 else f"- {skill.name}")
    if room < 0:
        notices.append(f"The skills' descriptions exceed {BLOCK_CHARACTERS} characters; the last are listed by name.")
    return "\n".join(lines), notices


def read(home: Home, workspace: str, name: str, file: str = "") -> str:
    """A skill's SKILL.md with the names of its other files, or one of those."""
    skills, _ = discover(home, workspace)
    skill = next((skill for skill in skills if skill.name == name.strip()), None)
    if skill is None:
        known = ", ".join(skill.name for skill in skills) or "none"
        raise PerdureError("no_such_skill", f"There is no skill {name[:80]!r}.", f"The skills are: {known}.")
    try:
        text = _text(skill.folder, file or "SKILL.md", skill.workspace)
    except (OSError, ValueError) as error:
        message = f"Could not read {file[:200]!r} of the skill {skill.name}: {_why(error)}."
        raise PerdureError("invalid_request", message, "Name a text file in its folder.") from error
    if file or not (others := _other_files(skill.folder)):
        return text
    return well_formed(f"{text.rstrip()}\n\nOther files of this skill, in {skill.folder}: {', '.join(others)}")


def _skill_folders(place: Path) -> list[Path]:
    try:
        return [place / name for name in sorted(os.listdir(place)) if os.path.lexists(place / name / "SKILL.md")]
    except OSError:
        return []


def _load(folder: Path, workspace: Path | None) -> Skill:
    real = Path(os.path.realpath(folder))
    if workspace and not real.is_relative_to(workspace):
        raise ValueError("it is a link out of the workspace; link it into the home's `skills` folder instead")
    found = _FRONT_MATTER.match(_text(real, "SKILL.md", workspace)[:MAX_FRONT_MATTER_CHARACTERS])
    if not found:
        raise ValueError("it must begin with front matter: `---`, `name: ...`, `description: ...`, `---`, a line each")
    name, description = _describe(found[1])
    name = name or well_formed(folder.name)
    if len(name) > MAX_NAME_CHARACTERS or not name.isprintable():
        raise ValueError(f"the name in its front matter must be at most {MAX_NAME_CHARACTERS} printable characters")
    return Skill(name, description[:MAX_DESCRIPTION_CHARACTERS], real, workspace)


@lru_cache(maxsize=MAX_SKILLS)
def _describe(front_matter: str) -> tuple[str, str]:
    import yaml  # most sessions have no skills

    # "description: Use when: ..." is not YAML, but other agents accept it, so published skills have it.
    source = _PROSE_WITH_COLON.sub(r"\1 >-\n \2", front_matter.replace("\u00a0", " "))
    try:
        fields = yaml.load(source, yaml.BaseLoader)  # which builds only strings, lists and dicts
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"its front matter is not valid YAML ({getattr(error, 'problem', 'unreadable')})") from error
    fields = fields if isinstance(fields, dict) else {}
    name = fields.get("name", "")
    description = fields.get("description")
    if not (isinstance(name, str) and isinstance(description, str) and description.strip()):
        raise ValueError("its front matter needs a `name` and a `description`, both as text")
    return well_formed(" ".join(name.split())), well_formed(" ".join(description.split()))


def _text(folder: Path, file: str, workspace: Path | None) -> str:
    path = Path(os.path.realpath(folder / file))
    if workspace is None and file == "SKILL.md":
        folder = path.parent  # the operator's own link, as a manager of dotfiles makes them
    if not path.is_relative_to(folder):
        raise ValueError("it lies outside the skill's folder")
    with open(_open_beneath(workspace or folder, path), "rb") as opened:
        data = opened.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"it is larger than {MAX_FILE_BYTES // 1024} KiB")
    if "\0" in (text := decode_saved(data)):
        raise ValueError("it is not text")
    return text


def _open_beneath(root: Path, path: Path) -> int:
    """Open a resolved path one name at a time, so that a link swapped in since then is refused."""
    fd = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    for name in path.relative_to(root).parts:
        parent = fd
        try:
            fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        finally:
            os.close(parent)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise ValueError("it is not a file")
    return fd


def _other_files(folder: Path) -> list[str]:
    found: list[str] = []
    for visited, (parent, folders, files) in enumerate(os.walk(folder)):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += (os.path.relpath(f"{parent}/{name}", folder) for name in sorted(files) if not name.startswith("."))
        if max(len(found), visited) > MAX_LISTED_FILES:
            break
    return [name for name in found if name != "SKILL.md"][:MAX_LISTED_FILES]


def _why(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
