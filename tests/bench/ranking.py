"""How much of the evidence a search finds in conversations.txt, with each idea of the ranking turned off in turn."""

import asyncio
import json
import re
import shutil
import sqlite3
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from statistics import mean

from perdure.protocol.paths import Home
from perdure.protocol.session.records import Call, Reply
from perdure.protocol.store.reader import Log, session_ids
from perdure.protocol.views.transcript import transcript
from perdure.workers.memory.search.ranking import Weights
from tests.memory.finding import searching
from tests.memory.logs import Writer

DEPTHS = (1, 3, 10)
WITHOUT = {
    "neighbours": Weights(nearby=()),
    "questions set apart": Weights(asking=1, answering=0.4),
    "the sitting": Weights(sitting=0),
    "related words": Weights(related=0),
    "word pairs": Weights(pair=0),
    "speakers": Weights(other_speaker=1),
    "dates": Weights(date=0),
    "length": Weights(length=0),
    "the other priors": Weights(personal=1, opening=1, timely=1),
}


def load(home):
    """Write the conversations as logs. Gives every message, and each question with the messages that answer it."""
    messages, labelled, questions = [], {}, []
    for line in Path(__file__).with_name("conversations.txt").read_text().splitlines():
        if line.startswith("="):
            _, name, day = line.split()
            log = Writer(home, name, time=datetime.fromisoformat(f"{day}T12:00").replace(tzinfo=UTC).timestamp())
        elif line.startswith("?"):
            question, labels = line[2:].split(" | ")
            questions.append((question, {labelled[label] for label in labels.split()}))
        elif found := re.fullmatch(r"(\w+): (?:\[(\w+)\] )?(.*)", line):
            speaker, label, text = found.groups()
            log.say(text, "", speaker)
            messages.append(text)
            labelled[label] = text
    return messages, questions


def add_strangers(home):
    """The same conversations nine more times between other people, as in a home that many share."""
    for session in session_ids(home):
        said = [message for message in transcript(Log(home, session).entries()) if message.speaker]
        names = re.compile("|".join({message.speaker for message in said}))
        for letter in "abcdefghi":
            log = Writer(home, f"{session}-{letter}", time=said[0].time)
            for message in said:
                text = names.sub(rf"\g<0>z{letter}", message.content)
                log.say(f"{text} ", "", f"{message.speaker}z{letter}")  # the space tells it from the evidence


def add_commands(home, messages):
    """The worst that commands can do: each message's words are in one too."""
    log = Writer(home, "commands")
    for text in messages:
        log.add(Reply(calls=[Call("c", "run", json.dumps({"command": f'git commit -m "{text}"'}))]))


def report(name, questions, results):
    pairs = list(zip(questions, results, strict=True))
    shares = (mean(len(wanted & set(found[:depth])) / len(wanted) for (_, wanted), found in pairs) for depth in DEPTHS)
    print(f"{name:32}" + "".join(f"{share:8.0%}" for share in shares))


def plain_fts5(messages, questions):
    db = sqlite3.connect(":memory:")
    db.execute("CREATE VIRTUAL TABLE m USING fts5 (text, tokenize=porter)")
    db.executemany("INSERT INTO m VALUES (?)", zip(messages))
    matches = (" OR ".join(f'"{word}"' for word in re.findall(r"\w+", question)) for question, _ in questions)
    return [[text for (text,) in db.execute("SELECT text FROM m(?) ORDER BY rank", (match,))] for match in matches]


async def measure(home, questions, embeddings, rankings):
    async with searching(home, embeddings) as searcher:
        for name, weights in rankings.items():
            report(name, questions, [await searcher.texts(question, weights=weights) for question, _ in questions])
        for notice in dict.fromkeys(searcher.notices):
            print(f"({notice})")


async def compare(home, messages, questions):
    ablations = {f"  without {idea}": weights for idea, weights in WITHOUT.items()}
    await measure(home, questions, "off", {"Perdure": Weights(), **ablations})
    await measure(home, questions, "on", {"  with embeddings": Weights()})
    add_commands(home, messages)
    await measure(home, questions, "off", {"With each message as a command": Weights()})
    shutil.rmtree(home.session("commands"))
    add_strangers(home)
    await measure(home, questions, "off", {"Among nine copies by others": Weights()})
    await measure(home, questions, "on", {"  with embeddings": Weights()})


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        home = Home(Path(folder))
        messages, questions = load(home)
        print(f"Evidence found for {len(questions)} model-labelled questions over {len(messages)} messages.")
        print("The targets (70% in the top 10, 75% with embeddings) are for a larger, public set, not measured here.")
        print(" " * 32 + "".join(f"{f'top {depth}':>8}" for depth in DEPTHS))
        report("plain FTS5", questions, plain_fts5(messages, questions))
        asyncio.run(compare(home, messages, questions))
