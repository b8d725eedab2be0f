"""What both forms of the chat say about a waiting turn and about queued prompts."""

import time

from ...protocol.session import records as r
from ...protocol.session.state import State
from ...protocol.text import counted
from ...protocol.views.wording import clock_time, describe_wait
from .options import Chat


def hint(park: r.Park) -> str:
    """What can be typed to shorten it. Nothing for a question, which has its own line, or for a helper at work."""
    if park.awaits == "permission" or (park.awaits == "child" and not park.about):
        return ""
    return "/wake ends the wait" if park.awaits in ("time", "job") else "/wake tries now"


def waiting(park: r.Park) -> str:
    """As of now, so that a wait that began on another day has its date."""
    return describe_wait(park, time.time())


def left_for_another(chat: Chat, *, cancelling: bool = False) -> list[str]:
    """What is said of a session at /new or /resume."""
    if not chat.exists():
        return []
    going_on = left_behind(chat.state(), cancelling=cancelling)
    return [f"Left session {chat.session}. `/resume {chat.session}` comes back to it.", *going_on]


def left_behind(state: State, *, cancelling: bool = False) -> list[str]:
    """What goes on after the chat has closed."""
    lines = []
    turn = state.open_turn
    if turn and not (turn.cancelled or cancelling):
        if question := turn.open_question:
            until = clock_time(question.expires, time.time())
            lines.append(f"The turn waits for permission until {until}. Without it, the call is not made.")
        elif turn.parked:
            lines += [waiting(turn.parked), "The turn keeps waiting without the chat, and then goes on."]
        else:
            lines.append("The turn goes on.")
    if state.inbox:
        lines.append(f"{counted(len(state.inbox), 'queued prompt')} will still run.")
    return lines
