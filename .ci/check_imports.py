"""Fails on an import that crosses the layers the wrong way, and on anything impure in the code that must be pure."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDERS = ("protocol", "workers", "supervisor", "cli")

BASE = """protocol.errors protocol.text protocol.dates protocol.paths protocol.locks protocol.system protocol.vm_images
    protocol.tracebacks"""
SETTINGS = f"{BASE} protocol.settings"
SESSION = f"{SETTINGS} protocol.session protocol.rules protocol.routines protocol.channels"
WIRE = f"{SESSION} protocol.wire protocol.messages"
STORE = f"{WIRE} protocol.store"
VIEWS = f"{STORE} protocol.views"
SHARED = "workers.route workers.runtime workers.server workers.commits workers.open_log workers.remarks"
WORKER = f"{VIEWS} protocol.commands {SHARED}"
# What the modules under each name may import, besides each other. The longest name that fits decides.
LAYERS = {
    "protocol": "",
    **dict.fromkeys(BASE.split(), BASE),
    "protocol.settings": BASE,
    "protocol.settings.config": SESSION,
    "protocol.session": SETTINGS,
    "protocol.rules": SESSION,
    "protocol.routines": SESSION,
    "protocol.channels": SESSION,
    "protocol.wire": WIRE,
    "protocol.messages": WIRE,
    "protocol.store": WIRE,
    "protocol.views": f"{STORE} protocol.logins.__init__ protocol.logins.store",
    "protocol.logins": STORE,
    "protocol.client": VIEWS,
    "protocol.commands": VIEWS,
    **dict.fromkeys(["workers.__init__", *SHARED.split()], WORKER),
    **{f"workers.{name}": WORKER for name in ("loop", "memory", "transport")},
    "workers.vm": f"{WORKER} protocol.logins",
    "workers.loop.service": f"{WORKER} workers.loop protocol.logins",
    "workers.vm.guest": "",
    "supervisor": f"{STORE} protocol.__init__",
    "supervisor.standby": f"{STORE} protocol.client.stack protocol.__init__",
    "supervisor.workload": f"{STORE} supervisor.ops.local",
    "supervisor.ops": f"{VIEWS} protocol.client supervisor.orphans supervisor.child",
    "cli": "protocol supervisor",
}
# Who alone may import these, whatever the layers allow.
ONLY = {
    "protocol.store.writer": "workers.loop workers.commits workers.open_log",
    "supervisor.ops": "supervisor.ops supervisor.workload cli",
}

# These have no disk, clock, socket or chance. They may import only each other, and libraries that have none either.
PURE = """protocol.session workers.loop.decide protocol.errors protocol.text protocol.settings.__init__
    protocol.settings.redact protocol.settings.environment protocol.messages protocol.wire.frames
    workers.loop.model.interface workers.loop.model.context protocol.views.wording protocol.rules
    protocol.routines protocol.dates protocol.channels protocol.settings.channels protocol.views.diffs
    workers.transport.channels.decide workers.transport.channels.interface protocol.views.story"""
PURE_LIBRARIES = """bisect codecs copyreg dataclasses datetime functools hashlib itertools json math
    msgpack msgspec re types typing urllib.parse webencodings zlib
    contextlib fnmatch ipaddress posixpath shlex tree_sitter tree_sitter_bash cronsim zoneinfo difflib dateutil
    abc collections io operator jsonschema referencing graphlib"""
IMPURE_CALLS = {"open", "print", "input", "__import__", "now", "today", "utcnow"}


def within(module: str, names: str) -> bool:
    return any(f"{module}.".startswith(f"{name}.") for name in names.split())


def module_of(parts: tuple[str, ...]) -> str:
    """Without the names of what is taken from it. A package itself is its `__init__`."""
    while parts and not ROOT.joinpath(*parts).with_suffix(".py").is_file():
        if ROOT.joinpath(*parts, "__init__.py").is_file():
            return ".".join((*parts, "__init__"))
        parts = parts[:-1]
    return ".".join(parts)


def objections(own: str, node: ast.AST) -> Iterator[str]:
    pure = within(own, PURE)
    if isinstance(node, ast.ImportFrom) and node.level:
        package = own.split(".")[: -node.level] + (node.module.split(".") if node.module else [])
        for alias in node.names:
            yield from against_layers(own, module := module_of((*package, alias.name)))
            if pure and not within(module, PURE):
                yield f"pure code may not import {module}"
    elif isinstance(node, ast.Import | ast.ImportFrom):
        for library in [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]:
            if within(library, "perdure"):
                yield "use a relative import"
            elif pure and not within(library, PURE_LIBRARIES):
                yield f"pure code may not import {library}"
    elif pure and isinstance(node, ast.Await | ast.AsyncFor | ast.AsyncWith):
        yield "pure code may not wait"
    elif pure and isinstance(node, ast.Call) and (name := ast.unparse(node.func).split(".")[-1]) in IMPURE_CALLS:
        yield f"pure code may not call {name}"


def against_layers(own: str, module: str) -> Iterator[str]:
    layer = max((name for name in LAYERS if within(own, name)), key=len, default=None)
    if layer is None or (layer == "protocol" and own not in ("protocol.__init__", "protocol.moved")):
        yield f"{own} is in no layer"
    elif not within(module, f"{layer} {LAYERS[layer]}"):
        yield f"{layer} may not import {module}"
    for name, importers in ONLY.items():
        if within(module, name) and not within(own, importers):
            yield f"only {importers} may import {name}"


def faults(path: Path, source: str | bytes) -> list[str]:
    own = ".".join(path.with_suffix("").parts)
    nodes = ast.walk(ast.parse(source))
    return list(dict.fromkeys(f"{path}:{node.lineno}: {why}" for node in nodes for why in objections(own, node)))


if __name__ == "__main__":
    paths = [path for folder in FOLDERS for path in sorted((ROOT / folder).rglob("*.py"))]
    sys.exit("\n".join(fault for path in paths for fault in faults(path.relative_to(ROOT), path.read_bytes())) or None)
