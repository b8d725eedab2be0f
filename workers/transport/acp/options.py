"""A session's choices as config options: its model and its approval mode."""

from ....protocol.messages.loop import Configure, SessionInfo
from ....protocol.settings import APPROVALS, Settings
from ....protocol.wire.jsonrpc import Json
from .params import invalid

DEFAULT_MODEL = "(default)"  # stands for [model], which has no name of its own
MODES = {
    "ask": ("Ask", "Ask for permission, whatever the machine."),
    "auto": ("Auto", "Ask where the machine does not contain the call."),
    "allow": ("Allow", "Never ask."),
}


def options(info: SessionInfo, settings: Settings, id_field: str) -> list[Json]:
    models = {DEFAULT_MODEL: settings.model.name or settings.model.provider} | {name: name for name in settings.models}
    model = info.model if info.model in settings.models else DEFAULT_MODEL
    model_choices = [{"value": value, "name": name} for value, name in models.items()]
    mode_choices = [{"value": mode, "name": name, "description": what} for mode, (name, what) in MODES.items()]
    return [
        {id_field: "approval", "name": "Approval", "category": "mode", **_select(info.approval, mode_choices)},
        {id_field: "model", "name": "Model", "category": "model", **_select(model, model_choices)},
    ]


def modes(info: SessionInfo) -> Json:
    """The approval option again, for version 1 clients from before config options."""
    available = [{"id": mode, "name": name, "description": what} for mode, (name, what) in MODES.items()]
    return {"currentModeId": info.approval, "availableModes": available}


def choice(session: str, key: str, option: str, value: str, settings: Settings) -> Configure:
    choices = {
        "approval": {str(mode): Configure(session, key, approval=mode) for mode in APPROVALS},
        "model": {DEFAULT_MODEL: Configure(session, key, model="")}
        | {name: Configure(session, key, model=name) for name in settings.models},
    }
    if option not in choices:
        raise invalid(f"There is no option {option[:80]!r}.", f"Use one of {', '.join(choices)}.")
    if value not in choices[option]:
        raise invalid(f"{value[:80]!r} is not a choice of {option}.", f"Use one of {', '.join(choices[option])}.")
    return choices[option][value]


def _select(current: str, choices: list[dict[str, str]]) -> Json:
    return {"type": "select", "currentValue": current, "options": choices}
