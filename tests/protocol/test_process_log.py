"""Reading the process log in blocks, from either end, gives what reading every line would."""

import json
import random

import msgspec
import pytest

from perdure.protocol.messages.remarks import LEVELS
from perdure.protocol.paths import Home
from perdure.protocol.store import process_log
from perdure.protocol.store.process_log import Filter, Line

TEXTS = ["Plain", 'a "quoted" \\ word', "ÜBER\nzwei", "vm is silent", "x" * 700]


def a_line(chance, time):
    pick = chance.choice
    about = pick([None, "a", "ab"]), 1, pick([None, "nightly"]), pick([None, "retry", "parked"])
    return Line(time + chance.random(), pick(["loop", "vm", "supervisor"]), 1, pick(LEVELS), pick(TEXTS), *about)


def a_filter(chance):
    choices = {
        "workers": ["vm"],
        "events": ["retry", "woken"],
        "session": "a",
        "routine": "nightly",
        "level": chance.choice(LEVELS),
        "text": chance.choice(["pLAIN", '"quoted" \\', "über", "ab"]),
        "since": 20.5,
        "until": 70.5,
    }
    return Filter(**dict(chance.sample(sorted(choices.items()), chance.randrange(3))))


def append(home, chance, lines):
    with process_log.path(home).open("ab") as file:
        for line in lines:
            file.write(chance.choice([b"", b"", b'{"time":1,"cut\n']))
            encoded = chance.choice([msgspec.json.encode(line), json.dumps(msgspec.to_builtins(line)).encode()])
            file.write(encoded + b"\n")


def rotate(home):
    for age in (2, 1, 0):
        if process_log.path(home, age).exists():
            process_log.path(home, age).rename(process_log.path(home, age + 1))


@pytest.mark.parametrize("seed", range(40))
def test_filters_pages_and_places_agree_with_a_plain_list_through_rotations(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(process_log, "_BLOCK_BYTES", 1000)
    (home := Home(tmp_path)).create()
    chance = random.Random(seed)
    wanted, lines, followed, end = a_filter(chance), [], [], None
    for first in (0, 30, 60):
        rotate(home)
        for half in (first, first + 15):
            append(home, chance, more := [a_line(chance, half + n) for n in range(15)])
            lines += more
            new, _, end = process_log.page(home, wanted, 100, after=end)
            followed += new
    expected = list(filter(wanted, lines))
    paged, earlier, _ = process_log.page(home, wanted, 7)
    while earlier:
        older, earlier, _ = process_log.page(home, wanted, 7, before=earlier)
        paged = older + paged
    assert list(process_log.read(home, wanted)) == followed == paged == expected
    assert list(process_log.read(home, wanted, 5)) == expected[-5:]
