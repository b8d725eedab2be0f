"""A checkpoint stores the state, so that opening a session need not read its earlier segments.

It is only a shortcut. One of another version may spell the state differently, or have been folded by other rules, so
the records before it are folded instead. Only where those are damaged is it still the best that there is.
"""

from collections.abc import Iterable

import msgspec

from .fold import apply
from .records import FORMAT, Checkpoint, Damage, Entry
from .state import VERSION, State


def checkpoint_of(state: State) -> Checkpoint:
    return Checkpoint(format=FORMAT, state=msgspec.to_builtins(state, str_keys=True), version=VERSION)


def current_state(entry: Entry | None) -> State | None:
    """The state that a checkpoint of this version holds, or None for anything else."""
    return stored_state(entry) if isinstance(entry, Checkpoint) and entry.version == VERSION else None


def stored_state(entry: Entry | None) -> State | None:
    """What can be read of a checkpoint of any version, or None."""
    if not isinstance(entry, Checkpoint):
        return None
    try:
        state = msgspec.convert(entry.state, State, str_keys=True)
    except msgspec.ValidationError:
        return None
    state.history.upgrade_from(entry.version)
    if state.day and not state.days:  # before version 3
        state.days = {state.day: state.day_usage}
    return state


def fold_log(entries: Iterable[Entry]) -> State:
    """The state of a whole log, as the loop has it. Unlike `fold`, it loses nothing to damage before a checkpoint."""
    state = State()
    whole = True  # nothing was lost since the last checkpoint
    for entry in entries:
        if isinstance(entry, Damage):
            whole = False
        elif isinstance(entry, Checkpoint):
            whole = whole and entry.seq == state.seq + 1
            if stored := current_state(entry) if whole else stored_state(entry):
                state = stored
                whole = True
        apply(state, entry)
    return state
