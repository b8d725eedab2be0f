"""What the scripted model says. It learns where a conversation stands from marks in the request alone.

Conversation `c3` is prompted with `Task [c3.17]` in its 17th turn, and that turn's second reply begins `[c3.17.2]`.
A summary keeps the last such mark. Every command and fact holds the serial number of the request that it answers,
so an effect can be traced to one call even when a retry asks for the same thing again. A conversation that nobody
attends is named like `u3`, and a child's like `c3-40-0`.
"""

import json
import re
from random import Random
from typing import Any, NamedTuple

EFFECTS = "effects"  # the file in the workspace to which each command adds its token
CHECKS = "checks"  # likewise for each run of a check
MAX_FACTS = 1500  # short of what memory holds
REWORDED = 0.3  # the share of attempts that word their reply in a way of their own
WAITS_S = (0.1, 0.4, 1.5, 2.0)  # the longer ones outlast the second after which a parked session leaves memory

_MARK = re.compile(r"\[([cu][\d-]+)\.(\d+)(?:\.(\d+))?\]")
_TOKEN = re.compile(r"\be\d+x\d\b")
_WORDS = "amber birch cedar delta ember fjord grove héron inlet jetty kelp larch marsh north otter 港 ✓"


class Answer(NamedTuple):
    conversation: str
    place: tuple[int, int] | None  # turn and round; None for a summary
    text: str
    calls: list[tuple[str, str]]  # name and arguments
    steers: tuple[str, ...] = ()


def prompt(conversation: str, turn: int) -> str:
    return f"Task [{conversation}.{turn}]"


def steer(prompt: str) -> str:
    return f"Steer for {prompt.lower()}"


def conversation_of(text: str) -> str:
    return found[1] if (found := _MARK.search(text)) else ""


def token_of(arguments: str) -> str:
    return found[0] if (found := _TOKEN.search(arguments)) else ""


def command(token: str, seconds: float) -> str:
    return f"echo {token} >> {EFFECTS}; sleep {seconds}; echo {output(token)}"


def output(token: str) -> str:
    return f"did {token}"


def check_token(prompt: str) -> str:
    return "-".join(_MARK.findall(prompt)[0][:2])


def check(prompt: str) -> str:
    """A command that fails the first time that it runs, and passes after that."""
    token = check_token(prompt)
    return f"echo {token} >> {CHECKS}; test $(grep -cx {token} {CHECKS}) -gt 1"


def may_wait(answer: Answer) -> bool:
    """Whether an outage must park this request. The first of a turn whose client is watching rightly fails."""
    is_watched = answer.conversation.startswith("c") and "-" not in answer.conversation
    return answer.place is not None and (answer.place[1] > 1 or not is_watched)


def fact(token: str) -> str:
    return f"The user keeps locker {token}."


def is_nudge(message: dict[str, Any]) -> bool:
    return "last reply was empty" in str(message.get("content"))


class Script:
    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._facts = 0

    def answer(self, request: dict[str, Any], serial: int) -> Answer:
        messages = [(message["role"], str(message.get("content") or "")) for message in request["messages"]]
        if not request.get("tools"):
            return _summary(messages[-1][1])
        asked = [text for role, text in messages if role == "user"]
        conversation, turn = re.findall(r"Task \[([cu][\d-]+)\.(\d+)\]", "\n".join(asked))[-1]
        marks = (mark for _, text in messages for mark in _MARK.findall(text))
        round = 1 + max(int(mark[2] or 0) for mark in marks if mark[:2] == (conversation, turn))
        rounds = Random(f"{self._seed} {conversation} {turn}").choice((1, 2, 2, 3, 4))
        plan = Random(f"{self._seed} {conversation} {turn} {round}")
        attempt = Random(f"{self._seed} {serial}")
        words = plan.choices(_WORDS.split(), k=plan.randint(10, 60))
        if attempt.random() < REWORDED:
            words[attempt.randrange(len(words)) :] = attempt.choices(_WORDS.split(), k=attempt.randint(1, 20))
        count = plan.choice((1, 1, 2)) if round < rounds else 0
        calls = [self._call(plan, conversation, serial, index) for index in range(count)]
        steers = tuple(words for words in [steer(prompt(conversation, int(turn)))] if words in "\n".join(asked))
        text = f"[{conversation}.{turn}.{round}] {' '.join(words)}."
        return Answer(conversation, (int(turn), round), text, calls, steers)

    def _call(self, plan: Random, conversation: str, serial: int, index: int) -> tuple[str, str]:
        token = f"e{serial}x{index}"
        draw = plan.random()
        if draw < (0.3 if conversation.startswith("u") else 0.1) and "-" not in conversation:
            return "delegate", json.dumps({"task": prompt(f"{conversation}-{serial}-{index}", 1)})
        if 0.65 < draw <= 0.8:
            return "wait", json.dumps({"seconds": plan.choice(WAITS_S)})
        if draw > 0.8 and self._facts < MAX_FACTS:
            self._facts += 1
            return "remember", json.dumps({"text": fact(token)})
        return "run", json.dumps({"command": command(token, plan.choice((0, 0.05, 0.1, 0.3)))})


def _summary(story: str) -> Answer:
    conversation = conversation_of(story)
    marks = [(int(turn), int(round or 0)) for name, turn, round in _MARK.findall(story) if name == conversation]
    turn, round = max(marks)
    return Answer(conversation, None, f"Up to [{conversation}.{turn}.{round}]", [])
