"""A model that does what each prompt spells out, fails now and then, and keeps a ledger of what it was sent.

A prompt is "<name> <tool>,<tool> <tool> ...": each word after the first is one round's calls.
"""

import asyncio
import json
from dataclasses import dataclass

from perdure.protocol.errors import Problem
from perdure.protocol.messages.loop import ModelList, Picture
from perdure.protocol.session import records as r
from perdure.protocol.session.history import UNDONE, text_for_model
from perdure.protocol.session.records import Call
from perdure.protocol.session.usage import Usage
from perdure.protocol.store import codec
from perdure.workers.loop.model.images import left_out
from perdure.workers.loop.model.interface import Completion, Fitted, ModelError, UserMessage, Window

WINDOW = 1900
COSTLY_TOKENS = 400  # of output, on top, in each reply to a prompt that has "costly" in it
WORDY = "".join(f"\nThis is line {line} of a long answer." for line in range(18))  # to a name that has "wordy" in it
DENY_RULE, ASK_RULE, LISTED_HOST = "run rm *", "run git push *", "docs.example"
FAILURES = (  # the cause, how far the request got, and what in it was rejected
    ("transient", "refused", None),
    ("transient", "cut", None),
    ("auth", "refused", None),
    ("overflow", "refused", None),
    ("output_cap", "refused", None),
    ("image", "refused", None),
    ("image", "refused", "images"),
    ("permanent", "refused", "reasoning"),
    ("permanent", "refused", "prompt"),
    ("permanent", "cut", None),
)
FLAWS = (  # replies that only look finished
    {"text": "", "calls": []},
    {"text": '{"name": "run", "arguments": {}}', "calls": []},
    {"odd_ending": "simulated"},
    {"stop": "refusal", "refusal": "simulated"},
)
ARGUMENTS = {
    "run": lambda name: {"command": name},
    "remember": lambda name: {"text": f"fact {name}"},
    "plan": lambda name: {"tasks": [name]},
    "delegate": lambda name: {
        "task": f"child-of-{name} run" + " wait" * name.startswith("a1") + " start" * name.endswith("1")
    },
    "wait": lambda name: {"seconds": 0.02 if ".0." in name else 2.5},
    "read": lambda name: {"path": "outside" if name.endswith("2") else "inside"},  # the first needs permission
    "start": lambda name: {"command": name, "background": True},
    "join": lambda name: {"job": 1} if name.startswith("a0") else {"job": 1, "seconds": 1.5},
    "job": lambda name: {"number": 1, "stop": name.endswith("1")},
    "schedule": lambda name: {"prompt": f"asked-by-{name} run;", "at": "in 2s"},
    "recite": lambda name: {"command": name + "-and-so-on" * 45},  # its question has several parts in a chat
    "post": lambda name: {"note": name},
    "look": lambda name: {"note": name},
    "find": lambda name: {"query": "book7"},
    "lend": lambda name: {"to": name},
    "errand": lambda name: {"task": f"child-of-{name} post look,look"},
    "bogus": lambda name: {},
    "make": lambda name: {"command": f"make build {name}"},  # one standing answer holds for all of these
    "erase": lambda name: {"command": f"cd src && rm -r {name}"},
    "push": lambda name: {"command": f"git push origin {name}"},
    "download": lambda name: {"command": f"make build {name}", "hosts": [LISTED_HOST, "files.example"]},
    "fetch": lambda name: {"url": f"https://{LISTED_HOST}/{name}"},
    "browse": lambda name: {"url": f"https://news.example/{name}"},
    "write": lambda name: {"path": "notes", "content": name},
    "edit": lambda name: {"path": "notes", "old": "old", "new": name},
    "build": lambda name: {"task": f"child-of-{name} make download,erase make"},
    "publish": lambda name: {"task": f"child-of-{name} browse,edit push,browse"},
}
TOOL_NAMES = {"read": "read_file", "start": "run", "join": "wait", "write": "write_file", "edit": "edit_file"}
TOOL_NAMES |= dict.fromkeys(("make", "erase", "push", "download", "recite"), "run")
TOOL_NAMES |= {"browse": "fetch", "build": "delegate", "publish": "delegate", "errand": "delegate"}
TOOL_NAMES |= {"post": "desk__post", "look": "desk__look", "find": "find_tools", "lend": "library__book7"}


@dataclass
class Sent:
    session: str
    request: int
    body: bytes
    refused: bool = False
    usage: Usage | None = None  # once the answer is whole


class Models:
    def __init__(self, world, process):
        self._world, self._process, self._models = world, process, {}

    def get(self, config):
        return self._models.setdefault(config.name, Model(self._world, self._process, config.name))


async def fit_image(data):
    await asyncio.sleep(0.002)
    return left_out("it is damaged") if data == b"damaged" else Fitted(Picture("image/png", data))


async def answer_faults(schema, answer):
    await asyncio.sleep(0.002)
    return [] if answer.startswith('"') else ["It is not a string"]


class Model:
    secrets = ()
    longest_reply = 0

    def __init__(self, world, process, name):
        self.name = self.identity = name
        self.quirks = []
        self._world, self._process = world, process

    def encode(self, message):
        if isinstance(message, UserMessage):
            return json.dumps(["user", message.text, len(message.pictures)]).encode()
        return json.dumps(
            ["model", message.text, [(result.call.id, result.text) for result in message.results]]
        ).encode()

    def body(self, system, tools, parts, max_output_tokens=0):
        return b"[%s,%d,%a]" % (b",".join(parts), max_output_tokens, self.name)

    async def window(self):
        return Window(WINDOW, False, WINDOW)

    def forget_window(self):
        pass

    async def offered(self):
        await asyncio.sleep(0.005)
        return ModelList([self.name], True)

    async def priced(self):
        return False

    def price(self, usage):
        return None

    async def read_key(self):
        pass

    def forget_key(self):
        pass

    async def send(self, body, attempt, quirks):
        world, random, session = self._world, self._world.random, attempt._session
        world.point(self._process, "send")
        durable = world.medium.durable_log(session.log.folder)
        is_durable = codec.encode(attempt.request) in durable
        world.require(is_durable, "P4: a request was sent before it was durable")
        if (turn := session.state.open_turn) and turn.user.origin:
            world.note_run(turn.user.origin.routine, turn.user.key.rpartition(":")[2])
        if is_durable:
            log = codec.scan(durable).entries
            if attempt.request.purpose == "reply":
                for text in _owed(log, attempt.request):
                    world.require(json.dumps(text).encode() in body, f"P1: the model was not sent {text[:30]!r}")
            known = _quirks_in(log)
            world.require(known.issuperset(quirks), "P7: a request was amended for a quirk that was not durable")
        world.sent.append(sent := Sent(session.id, attempt.request.seq, body + repr(quirks).encode()))
        cause, reached, rejected = random.choice(FAILURES) if random.random() < world.unreliability else [None] * 3
        await asyncio.sleep(random.uniform(0, 0.01))
        if error := self._unavailable():
            sent.refused = True
            raise error
        if session.id == world.quirky_session and not quirks:
            sent.refused = True
            raise ModelError("permanent", Problem("quirk", "It must be amended."), quirk="quirk")
        if reached == "refused":
            sent.refused = True
            raise ModelError(cause, Problem("simulated", cause), rejected=rejected)
        summary = attempt.request.purpose == "summary"
        text, calls = ("gist", []) if summary else self._answer(session.state.turn, random)
        flaw = random.choice(FLAWS) if not summary and random.random() < world.unreliability else {}
        text = flaw.get("text", text)
        thought = "" if summary or random.random() < 0.7 else "hm"
        attempt.said("thought", thought)
        step = 300 if "wordy" in text else 14
        for start in range(0, len(text), step):
            attempt.said("text", text[start : start + step])
            await asyncio.sleep(random.uniform(0, 0.01))
            if cause:
                attempt.counted(Usage(input=1, total=1))
                raise ModelError(cause, Problem("simulated", cause), reached)
        self._process.check()
        self.quirks = quirks or self.quirks
        output = len(text) + COSTLY_TOKENS * ("costly" in text)
        sent.usage = Usage(input=(tokens := random.randrange(2, 100)), output=output, total=tokens + output)
        return Completion(**{"text": text, "thought": thought, "calls": calls, "usage": sent.usage} | flaw)

    def _unavailable(self):
        """In an outage, the fallback's server names a time and the other does not."""
        world = self._world
        if not world.has_key:
            return ModelError("auth", Problem("no key", "None was sent."), missing_key="unset")
        if len(world.sent) == world.model_outage_at + 1:
            world.model_down_until = world.loop.time() + world.model_outage_s
        if world.loop.time() < world.model_down_until:
            return ModelError("transient", Problem("outage", "It is down."), retry_after_s=3.0 * (self.name == "other"))
        return None

    def _answer(self, turn, random):
        name, *rounds = turn.user.content.partition(";")[0].split()
        wording = "answer" if random.random() < 0.8 else "réponse"  # so that a retry does not always repeat itself
        tools = rounds[turn.rounds].split(",") if turn.rounds < len(rounds) else []
        calls = [
            Call("same", TOOL_NAMES.get(tool, tool), json.dumps(ARGUMENTS[tool](f"{name}.{turn.rounds}.{index}")))
            for index, tool in enumerate(tools)
        ]
        more = WORDY * ("wordy" in name and not calls)
        text = f"{wording} {turn.rounds} to {name}{more}"
        return json.dumps(text) if turn.user.schema and random.random() < 0.5 else text, calls


def _quirks_in(log):
    learned = [record.quirk for record in log if isinstance(record, r.Miss) and record.quirk]
    adopted = [quirk for record in log if isinstance(record, r.Request) for quirk in record.quirks]
    return {quirk.name for quirk in learned + adopted}


def _owed(log, request):
    """The texts of its turn that a request must hold: the prompt, the steers that it has read, and the results."""
    turn = [record for record in log if getattr(record, "turn", 0) == request.turn and hasattr(record, "seq")]
    replied = max((record.seq for record in turn if isinstance(record, r.Reply)), default=0)
    began = min(one.seq for one in turn if isinstance(one, r.Request) and one.purpose == "reply" and one.seq > replied)
    checks = {record.seq for record in turn if isinstance(record, r.Check)}
    covered = {seq for record in turn if isinstance(record, r.Summary) for seq in record.covers}
    undone = [record for record in log if isinstance(record, r.Undone | r.Summary | r.Rewind | r.End)][-1:]
    for record in undone:
        if isinstance(record, r.Undone) and record.files:
            yield UNDONE.format(files=", ".join(record.files))
    for record in turn:
        if isinstance(record, r.User | r.Steer) and record.seq < began and not record.images:
            yield text_for_model(record) if record.files else record.content
        elif isinstance(record, r.Miss) and record.nudge:
            yield record.nudge
        elif isinstance(record, r.Result) and record.reply in checks:
            continue  # it is worded as a message, or left out if it passed
        elif isinstance(record, r.Result) and record.reply not in covered and not record.images:
            yield record.text
