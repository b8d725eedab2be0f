"""What `import` makes of a file, up to the point at which it asks the loop."""

import json
import sqlite3
from contextlib import closing

import pytest

from perdure.protocol.messages.loop import MAX_SYSTEM_BYTES
from perdure.protocol.session import records as r
from perdure.supervisor.ops.importing.conversation import conversations
from perdure.supervisor.ops.importing.sources import rows_of
from perdure.supervisor.ops.importing.timestamps import seconds_of

from .logs import Written, contents, read

AT = 1_709_994_600  # 2024-03-09 14:30 UTC
LINES = [
    {"session": "a", "role": "user", "content": "héllo there", "name": "Ada", "timestamp": AT},
    {"session": "a", "role": "assistant", "content": "hi", "timestamp": AT},
]


def jsonl(lines):
    return "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)


def changed(**fields):
    return jsonl([LINES[0] | fields, LINES[1]]).encode()


def parsed(path):
    return conversations(rows_of(path))


@pytest.fixture
def file(tmp_path):
    def write(data):
        (path := tmp_path / "chat.jsonl").write_bytes(data if isinstance(data, bytes) else jsonl(data).encode())
        return path

    return write


SAVED = {
    "mark": jsonl(LINES).encode("utf-8-sig"),
    "crlf and blank lines": ("\r\n" + jsonl(LINES).replace("\n", " \r\n\r\n")).encode(),
    "no last newline": jsonl(LINES).strip().encode(),
    "pasted with a fence and a comment": f"```json\n# chats\n{jsonl(LINES)}```".encode(),
    "a later timestamp left out": jsonl([LINES[0], LINES[1] | {"timestamp": None}]).encode(),
    "utf-16": jsonl(LINES).encode("utf-16"),
    "cp1252": jsonl(LINES).encode("cp1252"),
    "an indented array": json.dumps(LINES, indent=2).encode(),
    "a session on a line": json.dumps({"id": "a", "messages": LINES}).encode(),
    "role in another case": changed(role=" USER"),
    "parts": changed(content=[{"type": "text", "text": "héllo "}, "there"]),
    "unknown and null fields": changed(mood="fine", active=None, tool_calls=None),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(file, how):
    clean = parsed(file(LINES))["a"]
    assert clean.past[0] == r.User(seq=1, time=AT, content="héllo there", speaker="Ada")
    assert parsed(file(SAVED[how]))["a"].digest == clean.digest


@pytest.mark.parametrize(
    "spelling",
    [
        *(AT * unit for unit in (1.0, 10**3, 10**6, 10**9)),
        f" {AT} ",
        "2024-03-09T14:30:00Z",
        "2024-03-09t14:30:00z",
        "2024-03-09 14:30",
        "2024-03-09T16:30:00.000+02:00",
        "2024-03-09 09:30:00 -0500",
        "2024-03-09 14:30:00 UTC",
        "2024/3/9 14:30:00",
        "09.03.2024 14:30",
        "Sat, 09 Mar 2024 14:30:00 GMT",
        "Sat, 09 Mar 2024 09:30:00 EST",
        "Sat Mar  9 14:30:00 UTC 2024",
        "March 9th, 2024 at 2:30 PM",
        "2:30 pm on 9 March, 2024",
        "Sat Mar 09 2024 15:30:00 GMT+0100 (Central European Standard Time)",
        "2024-03-09T15:30:00+01:00[Europe/Paris]",
        "2024-03-09 15:30:00 +0100 CET",
        "2024-03-09 14:30:00 +0000 UTC",
        "2024-03-09 15:30:00 GMT+1",
        "2024-03-09 09:30:00 EST",
        "2024-03-09 22:30:00 CST +0800",
        "2024-03-09 06:30 pst",
        "9 March 2024, 2:30 P.M.",
        "14:30 2024/3/9",
        20240309143000,
        b"2024-03-09 14:30",
    ],
)
def test_a_timestamp_may_be_spelled_in_many_ways(spelling):
    assert seconds_of(spelling) == AT


@pytest.mark.parametrize("spelling", ["03/09/2024", "14:30 +0100 3-9-2024", "03/09/2024 14:30:00.123456789"])
def test_a_day_that_could_be_the_month_is_refused(spelling):
    with pytest.raises(ValueError, match="could be the month"):
        seconds_of(spelling)


@pytest.mark.parametrize("spelling", ["14:30", "Monday", "March 9", "March 2024", "Sat March 2024", "13/03/24"])
def test_no_part_of_a_date_is_made_up(spelling):
    with pytest.raises(ValueError, match="cannot be read"):
        seconds_of(spelling)


@pytest.mark.parametrize("zone", ["CET", "ist", "AT", "Europe/Paris", "+99:00"])
def test_an_unknown_zone_is_not_taken_for_utc(zone):
    with pytest.raises(ValueError, match="cannot be read"):
        seconds_of(f"2024-03-09 14:30 {zone}")


@pytest.mark.parametrize("spelling", [None, " ", "null", float("nan"), "NaT"])
def test_a_timestamp_may_be_left_out_in_many_ways(spelling):
    assert seconds_of(spelling) == 0


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"session": "a", "role": "user", "cont', "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ('"words"', "not a JSON object"),
        ('{"role": "user", "content": "x"}', '"session"'),
        ('{"session": "a", "role": "user", "text": "x"}', '"content"'),
        ('{"session": "a", "role": "wizard", "content": "x"}', "wizard"),
        ('{"session": ["a"], "role": "user", "content": "x"}', "not text"),
        ('{"session": "a", "role": "user", "content": "x", "timestamp": "soon"}', "soon"),
        ('{"session": "a", "role": "user", "content": "x", "timestamp": 1e999}', "timestamp"),
        ('{"session": "a", "role": "user", "content": "x", "timestamp": "01/02/2024"}', "could be the month"),
        ('{"session": "a", "role": "user", "content": "x", "timestamp": "9999/12/31 23:59:99"}', "timestamp"),
        ('{"session": "a", "role": "assistant", "tool_calls": [{}]}', "no name"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_line_is_named_and_nothing_is_imported(home, file, line, cause):
    error = read(home, "import", file(f"{jsonl(LINES)}\n{line}\n".encode()), code=1).stderr
    assert "chat.jsonl, line 4" in error and cause in error
    assert not home.root.exists()


def test_results_are_paired_with_their_calls_and_one_without_a_call_is_kept(file):
    calls = [{"id": id, "function": {"name": "run", "arguments": {"command": id}}} for id in "xy"]
    lines = [LINES[0], LINES[1] | {"content": None, "tool_calls": calls}]
    lines += [{"session": "a", "role": "tool", "tool_call_id": id, "content": id} for id in "yxz"]
    _, _, reply, x, y, stand_in, z = parsed(file(lines))["a"].past
    assert reply.calls[0] == r.Call("x", "run", '{"command": "x"}')
    assert [(one.text, one.reply, one.index) for one in (x, y, z)] == [
        ("x", reply.seq, 0),
        ("y", reply.seq, 1),
        ("z", stand_in.seq, 0),
    ]


def test_a_lone_surrogate_is_replaced(file):
    path = file(rb'{"session": "a", "role": "user", "content": "x\ud800"}')
    assert parsed(path)["a"].past[0].content == "x\ufffd"


def test_ids_that_are_not_valid_here_get_distinct_lasting_ones(home, file):
    path = file([LINES[0] | {"session": name} for name in ("../up", "..:up", "é" * 99, 42)])
    first, again = (json.loads(read(home, "import", path, "-n", "--json").stdout) for _ in range(2))
    assert first == again and len(set(first["imported"])) == 4
    assert first["renamed"]["../up"].startswith("up-") and "42" in first["imported"]


def test_a_clash_or_an_oversized_session_stops_the_whole_import_unless_it_is_skipped(home, file):
    Written(home, "a").turn("something else")
    huge = {"session": "huge", "role": "system", "content": "x" * (MAX_SYSTEM_BYTES + 1)}
    path = file([LINES[0] | {"session": "b"}, *LINES, huge])
    before = contents(home.root)
    error = read(home, "import", path, code=1).stderr
    assert "a: a session with other messages" in error and "huge: its system prompt" in error
    assert contents(home.root) == before
    assert read(home, "import", path, "-n", "--skip-conflicts").stdout.split() == ["b"]
    assert read(home, "import", path, "-n", "--skip-conflicts", "--prefix", "x-").stdout.split() == ["x-b", "x-a"]


def test_an_export_is_recognised_by_the_session_that_it_came_from(home):
    Written(home).turn()
    export = read(home, "sessions", "export", "a", "--format", "jsonl").stdout
    assert json.loads(read(home, "import", "-", "--json", input=export).stdout)["unchanged"] == ["a"]


def hermes(path, journal):
    db = sqlite3.connect(path, isolation_level=None)
    db.execute(f"pragma journal_mode = {journal}")
    db.execute("create table messages (id integer primary key, session_id, role, content, timestamp, active)")
    rows = [("user", '\0json:[{"type": "text", "text": "one"}]', 9, None), ("user", "undone", 8, 0)]
    rows += [("session_meta", None, 7, 1), ("assistant", "two", 6, 1)]
    db.executemany("insert into messages values (null, 'a', ?, ?, ?, ?)", rows)
    return closing(db)


def said(path):
    messages = [record for record in parsed(path)["a"].past if not isinstance(record, r.Request)]
    return [getattr(record, "content", None) or record.text for record in messages]


@pytest.mark.parametrize("journal", ["wal", "delete"])
def test_a_database_is_read_while_in_use_and_left_untouched(tmp_path, journal):
    path = tmp_path / "state #1?.db"
    with hermes(path, journal) as db:
        db.execute("begin exclusive")
        db.execute("insert into messages values (null, 'a', 'user', 'uncommitted', 1, 1)")
        assert said(path) == ["one", "two"]
    before = contents(tmp_path)
    assert said(path) == ["one", "two"]
    assert contents(tmp_path) == before


def test_another_programs_database_is_refused_by_name(home, tmp_path):
    with closing(sqlite3.connect(tmp_path / "other.db")) as db:
        db.execute("create table notes (text)")
    assert "no table `messages`" in read(home, "import", tmp_path / "other.db", code=1).stderr
