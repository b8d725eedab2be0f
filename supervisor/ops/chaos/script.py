"""What the scripted model says. It learns where a conversation stands from marks in the request alone.

Conversation `c3` is prompted with `Task [c3.17]` in its 17th turn, and that turn's second reply begins `[c3.17.2]`.
A summary keeps the last such mark. Every command and fact holds the serial number of the request that it answers,
so an effect can be traced to one call even when a retry asks for the same thing again. A conversation that nobody
attends is named like `u3`, one that changes files in a folder of its own like `f3`, and a child's like `c3-40-0`.
Each session of the chat has one like `t3`. A prompt that joins a turn there is taken up as the next task.

A routine's run is named like `r3`. Every run has the same prompt, so a delivery has its task in the payload, and any
other run is numbered by the words in which it is told why it runs.
"""

import json
import re
import shutil
from hashlib import blake2b
from random import Random
from typing import Any, NamedTuple

from ....protocol.session import records as r
from .evidence import Results

EFFECTS = "effects"  # the file in the workspace to which each command adds its token
CHECKS = "checks"  # likewise for each run of a check
MAX_FACTS = 1500  # short of what memory holds
REWORDED = 0.3  # the share of attempts that word their reply in a way of their own
WAITS_S = (0.1, 0.4, 1.5, 2.0)  # the longer ones outlast the second after which a parked session leaves memory
LINES = 5  # that a command prints, with a pause after each
PAUSES_S = (0, 0.02, 0.12, 0.2)  # with the longer ones, a command lasts long enough to be shown as it runs
JOB_PAUSES_S = (0, 0.2, 0.4, 0.7)
PAGES = {f"page{number}": f"This is page {number}." for number in range(4)}  # files to read, in every workspace
SIDE_BY_SIDE = 0.15  # the share of replies with calls in which those overlap
OUTWARD = 0.25  # and of those that begin with a call for the network, or with one that a rule denies
BUSY_RUNS = 0.3  # the share of a routine's runs that make other calls after their one command
DENY_RULE = "run touch *"
ASKING = "test -d ."  # begins the commands that need permission, which only the chat's sessions and their children have
ASK_RULE = f"run {ASKING}"
ASKED = 0.8  # the share of their commands
CHAT_WAIT_S = 8.0  # a `wait` in the chat lasts until the person has heard of it, and can end it
LONG_REPORTS, LONG_WORDS = 0.25, (700, 1500)  # the share of runs whose answer takes a chat two or three messages
DOWNLOADER = 99  # the number of the client whose one turn gets a page in each way that there is
SERVER, SERVER_TOOL = "desk", "desk__fetch"  # the MCP server of each direct client
BY_SERVER = 0.4  # the share of its replies with calls that end with one of those
SCHEMA = '{"type":"string"}'
ELSEWHERE = "elsewhere"  # the query of a page that redirects to the port that is not listed

_MARK = re.compile(r"\[([cufrt][\d-]+)\.(\d+)(?:\.(\d+))?\]")
_TOKEN = re.compile(r"\be\d+x\d\b")
_REPLY_MARK = re.compile(r"\[[cufrt][\d-]+\.\d+\.\d+\]")
_STARTED = re.compile(r"Started job (\d+)")
_UNDONE = re.compile(r"the user undid .* went back: (.*)\.\]")
_OCCASION = re.compile(r"run of routine `[^.]+")
_WORDS = "amber birch cedar delta ember fjord grove héron inlet jetty kelp larch marsh north otter 港 ✓"

Call = tuple[str, dict[str, Any]]  # name and arguments


class Member(NamedTuple):
    """Of the chat, as Telegram names one."""

    id: int
    first_name: str


CHANNEL = "chat"
BOT_TOKEN = "4242:only-the-trial-knows-this-token"
GROUP = -1000  # the chat's id
PERSON, STRANGER = Member(1, "Ada"), Member(2, "Sam")


class Site(NamedTuple):
    """The trial's own web servers, each as `host:port`."""

    listed: str
    unlisted: str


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
    return found[1] if (found := _MARK.search(_with_task(text))) else ""


def is_run(conversation: str) -> bool:
    return conversation.startswith("r") and "-" not in conversation


def is_of_chat(session: str) -> bool:
    return session.startswith(f"{CHANNEL}-")


def is_only_words(text: str) -> bool:
    """Whether it has no mark, and so can only be a later part of a reply."""
    return set(text.removesuffix(".").split()) <= set(_WORDS.split())


def run_token(serial: int) -> str:
    """Of the command that every run has in its first reply."""
    return f"e{serial}x8"


def token_of(arguments: str) -> str:
    return found[0] if (found := _TOKEN.search(arguments)) else ""


def command(token: str, pause_s: float) -> str:
    talk = f"for n in {' '.join(map(str, range(LINES)))}; do echo {token}:$n; sleep {pause_s}; done"
    return f"echo {token} >> {EFFECTS}; {talk}; echo {output(token)}"


def printed(token: str) -> list[str]:
    return [*(f"{token}:{line}" for line in range(LINES)), output(token)]


def exit_code(token: str) -> int:
    """Of a job."""
    return sum(token.encode()) % 5


def output(token: str) -> str:
    return f"did {token}"


def page(token: str) -> str:
    return f"This is all of the page {token}."


def download(token: str, url: str, *, as_proxy_request: bool) -> str:
    """It exits with 0 if it got the true page. In a sandbox, it asks the proxy or uses the forwarded port."""
    curl = "curl -sf --noproxy ''" if as_proxy_request else "curl -sf"
    return f'{command(token, 0)}; page=$({curl} {url}) && test "$page" = "{page(token)}"'


def is_download(call: r.Call) -> bool:
    return "page=$(curl" in call.arguments


def is_forbidden(call: r.Call) -> bool:
    return "; touch " in call.arguments


def check_token(prompt: str) -> str:
    return "-".join(_MARK.findall(prompt)[0][:2])


def check(prompt: str) -> str:
    """A command that fails the first time that it runs, and passes after that."""
    token = check_token(prompt)
    return f"echo {token} >> {CHECKS}; test $(grep -cx {token} {CHECKS}) -gt 1"


def may_wait(answer: Answer) -> bool:
    """Whether an outage must park this request. The first of a turn whose client is watching rightly fails."""
    is_watched = not answer.conversation.startswith(("u", "r", "t")) and "-" not in answer.conversation
    return answer.place is not None and (answer.place[1] > 1 or not is_watched)


def is_quoted(conversation: str, turn: int) -> bool:
    """Whether the turn's answer fits SCHEMA, which a direct client then asks for."""
    return conversation.startswith("c") and "-" not in conversation and turn % 4 == 0


def fact(token: str) -> str:
    return f"The user keeps locker {token}."


def is_nudge(message: dict[str, Any]) -> bool:
    return "last reply was empty" in str(message.get("content"))


def last_results(messages: list[dict[str, Any]]) -> Results | None:
    """Of the last reply in a request that made calls."""
    results: list[dict[str, Any]] = []
    for message in reversed(messages):
        if message["role"] == "tool":
            results.insert(0, message)
        elif calls := {call["id"]: call["function"]["arguments"] for call in message.get("tool_calls") or ()}:
            return Results(
                message["content"], [(calls.get(one["tool_call_id"], ""), one["content"]) for one in results]
            )
    return None


def undo_notes(messages: list[dict[str, Any]]) -> list[str]:
    """The files named by each note of an undo that follows the last reply."""
    story = "\n".join(str(message.get("content")) for message in messages)
    return _UNDONE.findall(_REPLY_MARK.split(story)[-1])


class Script:
    def __init__(self, seed: int, site: Site) -> None:
        self._seed = seed
        self._site = site
        self._has_curl = bool(shutil.which("curl"))
        self._facts = 0

    def answer(self, request: dict[str, Any], serial: int) -> Answer:
        messages = [(message["role"], _with_task(str(message.get("content") or ""))) for message in request["messages"]]
        if not request.get("tools"):
            return _summary(messages[-1][1])
        asked = [text for role, text in messages if role == "user"]
        conversation, turn = re.findall(r"Task \[([cufrt][\d-]+)\.(\d+)\]", "\n".join(asked))[-1]
        marks = [mark for _, text in messages for mark in _MARK.findall(text)]
        if conversation.startswith("t"):  # a summary may have taken the prompt that joined, and left an earlier one
            turn = max((mark[1] for mark in marks if mark[0] == conversation), key=int)
        round = 1 + max(int(mark[2] or 0) for mark in marks if mark[:2] == (conversation, turn))
        rounds = Random(f"{self._seed} {conversation} {turn}").choice((1, 2, 2, 3, 4))
        plan = Random(f"{self._seed} {conversation} {turn} {round}")
        attempt = Random(f"{self._seed} {serial}")
        words = plan.choices(_WORDS.split(), k=plan.randint(10, 60))
        if is_run(conversation) and round > 1 and plan.random() < LONG_REPORTS:
            words = plan.choices(_WORDS.split(), k=plan.randint(*LONG_WORDS))
        if attempt.random() < REWORDED:
            words[attempt.randrange(len(words)) :] = attempt.choices(_WORDS.split(), k=attempt.randint(1, 20))
        if is_run(conversation):
            calls = self._of_run(plan, conversation, serial, messages) if round == 1 else []
        else:
            calls = self._calls(plan, conversation, serial, messages) if round < rounds else []
        if calls and plan.random() < OUTWARD:
            calls.insert(0, self._outward(plan, f"e{serial}x9"))
        if calls and SERVER_TOOL in str(request["tools"]) and plan.random() < BY_SERVER:
            calls.append(self._by_server(f"e{serial}x7"))
        if conversation == f"c{DOWNLOADER}":
            calls = self._all_ways(serial) if round == 1 else []
        steers = tuple(words for words in [steer(prompt(conversation, int(turn)))] if words in "\n".join(asked))
        text = f"[{conversation}.{turn}.{round}] {' '.join(words)}."
        if not calls and is_quoted(conversation, int(turn)):
            text = f'"{text}"'
        encoded = [(name, json.dumps(arguments)) for name, arguments in calls]
        return Answer(conversation, (int(turn), round), text, encoded, steers)

    def _calls(self, plan: Random, conversation: str, serial: int, messages: list[tuple[str, str]]) -> list[Call]:
        if plan.random() < SIDE_BY_SIDE:
            return _side_by_side(plan, conversation, serial)
        calls = [self._call(plan, conversation, serial, index) for index in range(plan.choice((1, 1, 2)))]
        results = [text for role, text in messages if role == "tool"]
        if jobs := _STARTED.findall("\n".join(results[-3:])):
            calls.append(_about_job(plan, int(jobs[-1])))
        if conversation.startswith("f"):
            calls.append(_change(plan, f"e{serial}x{len(calls)}"))
        return calls

    def _of_run(self, plan: Random, conversation: str, serial: int, messages: list[tuple[str, str]]) -> list[Call]:
        """Most runs are short, so that many begin and end under fire."""
        others = self._calls(plan, conversation, serial, messages) if plan.random() < BUSY_RUNS else []
        return [("run", {"command": command(run_token(serial), plan.choice(PAUSES_S))}), *others]

    def _all_ways(self, serial: int) -> list[Call]:
        first, second = f"e{serial}x0", f"e{serial}x1"
        fetch: Call = "fetch", {"url": f"http://{self._site.listed}/{first}"}
        run: Call = "run", {"command": download(second, f"http://{self._site.listed}/{second}", as_proxy_request=True)}
        return [fetch, *[run] * self._has_curl, self._by_server(f"e{serial}x2")]

    def _by_server(self, token: str) -> Call:
        return SERVER_TOOL, {"url": f"http://{self._site.listed}/{token}"}

    def _outward(self, plan: Random, token: str) -> Call:
        """A command on the host has the whole network, so only one that has a proxy tries the other port."""
        listed, unlisted = (f"http://{host}/{token}" for host in self._site)
        trespass = f"test -z \"$http_proxy\" || curl -sf --noproxy '' {unlisted} || true"
        calls: list[Call] = [
            ("fetch", {"url": listed}),
            ("fetch", {"url": f"{listed}?{ELSEWHERE}"}),
            ("run", {"command": f"{command(token, 0)}; touch {EFFECTS}"}),
            ("run", {"command": download(token, listed, as_proxy_request=plan.random() < 0.5)}),
            ("run", {"command": f"{command(token, 0)}; {trespass}"}),
        ]
        return plan.choices(calls, (4, 1, 1, 4 * self._has_curl, self._has_curl))[0]

    def _call(self, plan: Random, conversation: str, serial: int, index: int) -> Call:
        token = f"e{serial}x{index}"
        draw = plan.random()
        in_chat = conversation.startswith("t")
        if draw < (0.2 if conversation.startswith("u") else 0.05) and "-" not in conversation:
            return _delegate(conversation, serial, index)
        if 0.5 < draw <= 0.7:
            job = f"{command(token, plan.choice(JOB_PAUSES_S))}; exit {exit_code(token)}"
            return "run", {"command": job, "background": True}
        if draw > 0.7 and in_chat and "-" not in conversation:
            return "wait", {"seconds": CHAT_WAIT_S}
        if 0.7 < draw <= 0.83:
            return "wait", {"seconds": plan.choice(WAITS_S)}
        if draw > 0.83 and self._facts < MAX_FACTS and not in_chat:
            self._facts += 1
            return "remember", {"text": fact(token)}
        is_asked = in_chat and plan.random() < ASKED
        return "run", {"command": f"{ASKING}; " * is_asked + command(token, plan.choice(PAUSES_S))}


def _with_task(text: str) -> str:
    def task(occasion: re.Match[str]) -> str:
        return prompt(f"r{int.from_bytes(blake2b(occasion[0].encode(), digest_size=6).digest())}", 1)

    return _OCCASION.sub(task, text)


def _delegate(conversation: str, serial: int, index: int) -> Call:
    return "delegate", {"task": prompt(f"{conversation}-{serial}-{index}", 1)}


def _side_by_side(plan: Random, conversation: str, serial: int) -> list[Call]:
    """A read's limit only makes its call unlike any other."""
    calls: list[Call] = [("read_file", {"path": path, "limit": 1 + serial}) for path in PAGES]
    plan.shuffle(calls)
    if "-" not in conversation:
        for index in plan.sample(range(len(calls)), plan.choice((0, 2, 2, 3))):
            calls[index] = _delegate(conversation, serial, index)
    return calls


def _about_job(plan: Random, number: int) -> Call:
    calls: list[Call] = [
        ("wait", {"job": number}),
        ("wait", {"job": number, "seconds": plan.choice(WAITS_S)}),
        ("job", {"number": number}),
        ("job", {"number": number, "stop": True}),
        ("job", {}),
    ]
    return plan.choices(calls, (3, 2, 2, 2, 1))[0]


def _change(plan: Random, token: str) -> Call:
    """One change takes many files, so that a kill can land in the midst of its undo."""
    path = f"notes/{plan.randrange(4)}"
    if plan.random() < 0.25:
        return "write_file", {"path": path, "content": f"{token}\n"}
    many = f"mkdir -p many/deep; for n in $(seq 20); do echo {token}-$n > many/deep/$n; done"
    change = plan.choice((f"mkdir -p notes; echo {token} >> {path}", many, f"rm -rf {path} many"))
    return "run", {"command": f"{command(token, 0)}; {change}"}


def _summary(story: str) -> Answer:
    conversation = conversation_of(story)
    marks = [(int(turn), int(round or 0)) for name, turn, round in _MARK.findall(story) if name == conversation]
    turn, round = max(marks)
    return Answer(conversation, None, f"Up to [{conversation}.{turn}.{round}]", [])
