"""Fails if a source folder imports one that it may not, or imports Perdure's own code by an absolute name."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ALLOWED = {
    "protocol": {"protocol"},
    "workers": {"protocol", "workers"},
    "supervisor": {"protocol", "supervisor"},
    "cli": {"protocol", "supervisor", "cli"},
}
WORKERS = {path.parent.name for path in ROOT.glob("workers/*/service.py")}


def imports(path: Path) -> Iterator[tuple[int, tuple[str, ...], bool]]:
    """Each import's line, the parts of its name, and whether it is relative."""
    package = path.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, tuple(alias.name.split(".")), False) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            module = (*base, *(node.module.split(".") if node.module else ()))
            yield from ((node.lineno, (*module, alias.name), node.level > 0) for alias in node.names)


def objection(own: tuple[str, ...], name: tuple[str, ...], relative: bool) -> str | None:
    if not relative:
        return "use a relative import" if name[0] == "perdure" else None
    if name[0] not in ALLOWED[own[0]]:
        return f"{own[0]} may not import {name[0]}"
    if name[0] == "workers" and name[1] in WORKERS and name[1] != own[1]:
        return f"only the {name[1]} worker may import its code"
    return None


if __name__ == "__main__":
    faults = [
        f"{path.relative_to(ROOT)}:{line}: {why}"
        for folder in ALLOWED
        for path in sorted((ROOT / folder).rglob("*.py"))
        for line, name, relative in imports(path)
        if (why := objection(path.relative_to(ROOT).parts, name, relative))
    ]
    sys.exit("\n".join(faults) or None)
