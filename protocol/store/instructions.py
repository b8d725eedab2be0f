"""The instructions that a project and its user keep for agents."""

from pathlib import Path

from ..paths import Home
from ..text import decode_saved

LONG_LINE_CHARACTERS = 2000
MAX_AGENTS_BYTES = 64 * 1024


def read(home: Home, workspace: str) -> tuple[dict[str, str], list[str]]:
    """What the model is told of each file, by its path and the most general first, and notices for the user."""
    text, notices = _instructions(Path(workspace))
    return ({f"{workspace}/AGENTS.md": text} if text else {}), notices


def _instructions(workspace: Path) -> tuple[str, list[str]]:
    path = workspace / "AGENTS.md"
    try:
        if not path.is_file():
            return "", []
        # An agent in a sandbox can make links, and must not get a file from outside read to it this way.
        if not path.resolve().is_relative_to(workspace.resolve()):
            return "", [f"{path} was left out: it is a link to a file outside the workspace."]
        with path.open("rb") as file:
            data = file.read(MAX_AGENTS_BYTES + 1)
    except OSError as error:
        return "", [f"{path} was left out: {error.strerror}."]
    text = decode_saved(data[:MAX_AGENTS_BYTES])
    notices = []
    if len(data) > MAX_AGENTS_BYTES:
        if (line_end := text.rfind("\n", -LONG_LINE_CHARACTERS)) > 0:  # half an instruction may say its opposite
            text = text[:line_end]
        notices.append(f"Only the first {MAX_AGENTS_BYTES >> 10} KiB of {path} are given to the model.")
    return text.strip() and f"The workspace's AGENTS.md says:\n\n{text.strip()}", notices
