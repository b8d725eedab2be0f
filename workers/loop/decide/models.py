"""Which models a turn uses. They are logged with its prompt, so that a retry is the same request whatever has been
chosen or edited since.

The address and the key are not logged. They are taken from the settings together, since an old address must never be
sent a new key.
"""

import zlib

from msgspec.structs import replace

from ....protocol.errors import PerdureError
from ....protocol.session.records import Choice
from ....protocol.session.state import State
from ....protocol.settings import Model, Settings
from ....protocol.settings.redact import PLACEHOLDER

MOVED_NOTICE = "The settings name another server than when this turn began, so it goes on with that one."
LOST_KEY = "The turn began with a key for its model, and this stack has none."

_SHAPING = ("name", "api", "effort", "body", "context_tokens", "max_output_tokens", "thinking_tokens")
_DEFAULTS = {key: getattr(Model(), key) for key in _SHAPING}


def table(settings: Settings, name: str) -> Model:
    """`[models.<name>]`, or `[model]` for ""."""
    if config := find(settings, name):
        return config
    known = ", ".join(sorted(settings.models)) or "none"
    hint = (
        f"Choose a section [models.NAME] of config.toml (there now: {known}), add one, or go back to [model] "
        'with `--model ""`. The name that a server has for a model goes in `name` there.'
    )
    raise PerdureError("no_such_model", f"There is no model {name[:80]!r} in the settings.", hint)


def choose(settings: Settings, name: str) -> list[Choice]:
    """The model of that table, then its fallbacks. A table that is gone is for the turn to report."""
    if (config := find(settings, name)) is None:
        return [Choice(name)]
    return [_choice(one, table(settings, one)) for one in (name, *config.fallback)]


def of_turn(state: State, settings: Settings) -> list[Choice]:
    """Those of the open turn. The first release logged none, so its turns take the session's."""
    turn = state.open_turn
    return turn.user.models if turn and turn.user.models else choose(settings, state.model)


def in_use(state: State, settings: Settings) -> Choice:
    """The one that the next request goes to."""
    chosen = of_turn(state, settings)
    fallbacks = state.open_turn.fallbacks if state.open_turn else 0
    return chosen[min(fallbacks, len(chosen) - 1)]


def configure(settings: Settings, choice: Choice) -> Model:
    """The model as it was chosen, or as the settings now have it if they name another server."""
    config = table(settings, choice.table)
    if has_moved(settings, choice):
        return config
    logged = _DEFAULTS | choice.settings
    return replace(config, **{key: logged[key] for key in _SHAPING if PLACEHOLDER not in str(logged[key])})


def has_moved(settings: Settings, choice: Choice) -> bool:
    return choice.server != _server(table(settings, choice.table))


def has_lost_its_key(settings: Settings, choice: Choice) -> bool:
    """Then nothing is sent, since not every server's refusal says that a key is what it lacks."""
    return choice.keyed and not has_moved(settings, choice) and not table(settings, choice.table).has_key


def find(settings: Settings, name: str) -> Model | None:
    return settings.models.get(name) if name else settings.model


def _choice(name: str, config: Model) -> Choice:
    shaping = {key: value for key in _SHAPING if (value := getattr(config, key)) != _DEFAULTS[key]}
    return Choice(name, _server(config), shaping, config.has_key)


def _server(config: Model) -> str:
    return f"{zlib.crc32(f'{config.provider} {config.base_url}'.encode()):08x}"
