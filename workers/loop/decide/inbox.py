"""What becomes of a prompt that cannot begin a turn at once. It is logged, and the oldest is the next to begin."""

from msgspec.structs import replace

from ....protocol.errors import PerdureError
from ....protocol.messages.loop import MAX_QUEUED, MAX_QUEUED_CHARACTERS
from ....protocol.session import records as r
from ....protocol.session.state import State
from ....protocol.settings import Settings
from . import models

BY_HAND = "It was taken back."
_OF_A_STEER = ("content", "speaker", "images", "files", "key", "reply_to")


def enqueue(session: str, state: State, prompt: r.User, model: str) -> r.Queued:
    hint = f"Wait for some of them, or withdraw some: `perdure queue list {session}`."
    if len(state.inbox) >= MAX_QUEUED:
        raise PerdureError("overloaded", f"Session {session!r} already has {MAX_QUEUED} queued prompts.", hint)
    prompts = [*(queued.prompt for queued in state.inbox), prompt]
    if sum(len(one.content) + sum(len(file.text) for file in one.files) for one in prompts) > MAX_QUEUED_CHARACTERS:
        message = f"The queued prompts of session {session!r} would pass {MAX_QUEUED_CHARACTERS} characters."
        raise PerdureError("overloaded", message, hint)
    return r.Queued(prompt=prompt, model=model)


def joins(state: State) -> bool:
    """Whether a message that arrives now ends the open turn's wait, and becomes a part of that turn."""
    turn = state.open_turn
    return bool(turn and turn.parked and turn.parked.awaits in ("time", "job") and not (turn.unread or turn.cancelled))


def joining(state: State) -> list[r.AnyRecord]:
    """What a person wrote in a chat sits out no wait, whether it came during that or just before."""
    return [
        r.Steer(queued=queued.seq, **{name: getattr(queued.prompt, name) for name in _OF_A_STEER})
        for queued in (state.inbox if joins(state) else ())
        if queued.prompt.reply_to
    ]


def tries_again(state: State) -> bool:
    """Whether a person's message has the open turn try its model now. The message itself is queued."""
    return bool(state.parked and state.parked.awaits in ("model", "key"))


def next_prompt(state: State, settings: Settings) -> r.User:
    oldest = state.inbox[0]
    return replace(oldest.prompt, queued=oldest.seq, models=models.choose(settings, oldest.model))


def withdraw(session: str, state: State, number: int, key: str) -> r.Withdrawn:
    if all(queued.seq != number for queued in state.inbox):
        message = f"Session {session!r} has no queued prompt {number}. It may have begun, or been withdrawn."
        raise PerdureError("not_queued", message, f"See `perdure queue list {session}`.")
    return r.Withdrawn(queued=number, reason=BY_HAND, key=key)
