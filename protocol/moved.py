"""Modules that a release offered and that have moved since. Their old names keep importing, through this one table."""

from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Each old module, and the modules that now hold its names. Where two have a name, the later one gives it.
MOVED = {
    "protocol.acp": ["protocol.wire.handshake", "protocol.wire.jsonrpc"],
    "protocol.billing": ["protocol.session.billing"],
    "protocol.catalog": ["protocol.views.listing"],
    "protocol.concealing": ["protocol.settings.redact"],
    "protocol.config": ["protocol.settings.config"],
    "protocol.control": ["protocol.wire.control"],
    "protocol.disk": ["protocol.store.disk"],
    "protocol.endpoints": ["protocol.settings.endpoints"],
    "protocol.escapes": ["protocol.text"],
    "protocol.facts": ["protocol.store.facts"],
    "protocol.fold": ["protocol.session.fold"],
    "protocol.frames": ["protocol.wire.frames", "protocol.wire.raw_frames"],
    "protocol.history": ["protocol.session.history"],
    "protocol.images": ["protocol.vm_images"],
    "protocol.journal": ["protocol.store.process_log"],
    "protocol.lines": ["protocol.store.codec"],
    "protocol.link": ["protocol.wire.link"],
    "protocol.log": ["protocol.store.reader", "protocol.session.checkpoint"],
    "protocol.peer": ["protocol.wire.peer"],
    "protocol.pictures": ["protocol.messages.loop"],
    "protocol.records": ["protocol.session.records"],
    "protocol.report": ["protocol.views.report"],
    "protocol.schema": ["protocol.settings.schema"],
    "protocol.secrets": ["protocol.settings.redact"],
    "protocol.skills": ["protocol.store.skills"],
    "protocol.sockets": ["protocol.wire.sockets"],
    "protocol.spending": ["protocol.views.spending"],
    "protocol.state": ["protocol.session.state"],
    "protocol.tools": ["protocol.session.tools"],
    "protocol.transcript": ["protocol.views.transcript"],
    "protocol.usage": ["protocol.session.usage"],
    "protocol.verify": ["protocol.store.verify"],
    "protocol.writer": ["protocol.store.writer"],
    "supervisor.launch": ["protocol.client.stack", "supervisor.ops.stack"],
}
# Names that changed as well, by their old module.
RENAMED = {
    "protocol.log": {"restore": "stored_state", "snapshot": "checkpoint_of"},
    "protocol.report": {"Deed": "ReportedCall"},
    "protocol.tools": {"Verb": "BuiltIn", "VERBS": "TOOLS", "SCREEN_VERBS": "SCREEN_TOOLS"},
    "supervisor.launch": {"Stack": "ManagedStack"},
}


def spec_of(name: str) -> ModuleSpec | None:
    return ModuleSpec(name, _Loader()) if name.removeprefix("perdure.") in MOVED else None


class _Loader(Loader):
    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.removeprefix("perdure.")
        names: dict[str, Any] = {}
        for new in MOVED[old]:
            names |= vars(import_module(f"perdure.{new}"))
        names |= {old_name: names[new_name] for old_name, new_name in RENAMED.get(old, {}).items()}
        vars(module).update({name: value for name, value in names.items() if not name.startswith("_")})
