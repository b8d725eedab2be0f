"""What a message, a button or a reaction asks for."""

import re
from typing import Literal

from .....protocol.channels import records as r
from .....protocol.channels.records import digest
from .....protocol.channels.state import ChannelState, Question
from .....protocol.text import one_line
from .....protocol.views.wording import file_label
from ..interface import Incoming
from . import replies

SKEW_S = 5.0  # that the service's clock may be behind this host's
REACTIONS: dict[str, Literal["allow", "deny"]] = {"👍": "allow", "✅": "allow", "👎": "deny", "❌": "deny"}

_COMMAND = re.compile(r"[/!](allow|deny|stop|new|status|help|start)(?:\s+(.*))?", re.IGNORECASE | re.DOTALL)


def key_of(channel: str, key: str) -> str:
    """Of a message's prompt, in its session."""
    return f"channel:{channel}:{digest(key)}"


def session_of(channel: str, state: ChannelState, chat: str) -> str:
    return state.sessions.get(chat) or f"{channel}-{digest(chat)}"


def ignore(state: ChannelState, incoming: Incoming) -> list[r.AnyRecord]:
    """A stranger who goes on writing costs no more records."""
    if (known := state.strangers.get(incoming.sender)) and known.chat == incoming.chat:
        return []
    return [r.Ignored(sender=one_line(incoming.sender[:255]), name=incoming.who, chat=one_line(incoming.chat[:512]))]


def may_be_about_a_try(state: ChannelState, incoming: Incoming) -> bool:
    """A person can answer a message before it is known here to have arrived, and under which id."""
    place = incoming.chat.partition("/")[0]  # a reaction does not say in which topic it is
    tried = [one for one in state.outgoing.values() if one.unconfirmed and one.chat.partition("/")[0] == place]
    if incoming.about and incoming.about[0] not in state.messages:
        return any(one.posted.session for one in tried)
    command, rest = _command(incoming)
    is_bare_answer = command in ("allow", "deny") and not incoming.is_reply and _named(state, rest)[0] is None
    return is_bare_answer and any(one.posted.asks and one.chat == incoming.chat for one in tried)


def hear(channel: str, sign: str, state: ChannelState, incoming: Incoming, received: float) -> r.Heard:
    """For somebody who is allowed. `sign` begins a command at that service, and `received` is when it gave this."""
    own = session_of(channel, state, incoming.chat)
    session = next((state.messages[id] for id in incoming.about if id in state.messages), own)
    command, rest = _command(incoming)
    new_session = f"{channel}-{digest(incoming.key)}" if command == "new" else ""
    action: r.AnyAction
    if incoming.button or incoming.reaction:
        action = _press(state, incoming)
    elif incoming.unreadable or incoming.is_invitation:
        action = r.Say(incoming.unreadable)
    elif command in ("allow", "deny"):
        action = _answer(state, incoming, "allow" if command == "allow" else "deny", rest, received, sign)
    elif command in ("stop", "status"):
        action = r.Stop(session) if command == "stop" else r.Status(session)
    elif command in ("help", "start"):
        action = r.Say(replies.HELP)
    elif new_session and not rest:
        action = r.Say(f"Your next message begins a new session. The last one was {own}.")
    else:
        content = rest if rest.strip() else " ".join(file_label(file.name) for file in incoming.files)
        speaker = f"{incoming.who} ({incoming.sender})" if incoming.name else incoming.sender
        action = r.Prompt(new_session or session, content, speaker, incoming.files, bool(new_session) or session == own)
    return r.Heard(key=incoming.key, chat=incoming.chat, action=action, new_session=new_session)


def _command(incoming: Incoming) -> tuple[str, str]:
    """And what follows it. Without one, "" and the whole text."""
    found = None if incoming.files else _COMMAND.fullmatch(incoming.text.strip())
    return (found[1].lower(), found[2] or "") if found else ("", incoming.text)


def _named(state: ChannelState, words: str) -> tuple[Question | None, str]:
    """The question whose code they begin with, and the rest of them."""
    code, rest = (*words.split(maxsplit=1), "", "")[:2]
    named = next((one for one in state.questions() if one.code == code.lower().rstrip(".,:")), None)
    return named, rest if named else words


def _press(state: ChannelState, incoming: Incoming) -> r.AnyAction:
    """One that comes too late changes nothing, and the question's message says why."""
    if incoming.button:
        question, verdict = state.open.get(incoming.button[0]), incoming.button[1]
    elif incoming.reaction[0] in REACTIONS:  # a skin tone or a variant may follow
        question, verdict = _replied_to(list(state.open.values()), incoming), REACTIONS[incoming.reaction[0]]
    else:
        return r.Say()
    return _decide(question, verdict, incoming) if question else r.Say()


def _answer(
    state: ChannelState, incoming: Incoming, verdict: Literal["allow", "deny"], words: str, received: float, sign: str
) -> r.AnyAction:
    """A code names the question, or else a reply does. Without either, there must be just one that it can mean."""
    named, reason = _named(state, words)
    if verdict == "allow" and reason:  # they may be a condition, or a code that was mistyped
        return r.Say(replies.NOT_A_CODE)
    question = named or _replied_to(state.questions(), incoming)
    if question is None:
        here = [one for one in state.open.values() if one.chat == incoming.chat]
        # They cannot mean one that was sent after they wrote, as when they send `/allow` twice; and a reply to any
        # other message may be to an earlier part or copy of another question.
        if len(here) != 1 or here[0].shown > min(received, incoming.time + SKEW_S) or incoming.is_reply:
            return r.Say(replies.which_question(here, verdict, sign))
        (question,) = here
    if question.key not in state.open:
        return r.Say(replies.too_late(question))
    return _decide(question, verdict, incoming, reason)


def _replied_to(questions: list[Question], incoming: Incoming) -> Question | None:
    return next((one for one in questions if one.message and one.message in incoming.about[:1]), None)


def _decide(question: Question, verdict: Literal["allow", "deny"], incoming: Incoming, reason: str = "") -> r.AnyAction:
    if verdict == "allow" and not question.asks.is_whole:
        return r.Say(replies.NOT_SHOWN)
    return r.Answer(question.key, verdict, incoming.who, reason, typed_in=incoming.chat if incoming.text else "")
