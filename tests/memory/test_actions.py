"""A search finds the commands that were run and the files that were changed, and says what came of them."""

import json
import shutil

import pytest

from perdure.protocol.messages.memory import FindSessions, SessionMatches
from perdure.protocol.session import records as r
from perdure.workers.memory.search.candidates import MAX_POSTINGS
from perdure.workers.vm.snapshots.service import MAX_LOGGED
from tests.rig import calls, need, says
from tests.rig.stack import API_KEY

from .logs import DAY, NOON, Writer


def ask(log, name, **arguments):
    return log.add(r.User(content="go"), r.Reply(calls=[r.Call("c", name, json.dumps(arguments))]))


def answer(log, status="ok", **facts):
    return log.add(r.Result(reply=log.seq, index=0, status=status, text="output", facts=facts), r.End(outcome="done"))


def run(log, command, exit_code=0):
    return answer(ask(log, "run", command=command), exit_code=exit_code)


def write(log, path):
    return answer(ask(log, "write_file", path=path, content="hidden"), path=path)


def done(hits):
    return [hit.text for hit in hits if hit.outcome]


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("which session ran `alembic upgrade`", ["alembic upgrade head", "alembic -x upgrade"]),
        ("Did alembic upgrade fail?", ["alembic upgrade head", "alembic -x upgrade"]),
        ("npm run build", ["npm run build", "npm build"]),
        ("when did we run `which make`?", ["which make"]),
        ("when did we change src/billing/tax.py?", ["src/billing/tax.py", "cat src/billing/tax.py"]),
        ("who ran anything on src/billing/tax.py", ["cat src/billing/tax.py", "src/billing/tax.py"]),
        ("When did we edit tax.py for the new rates?", ["/etc/tax.py", "src/billing/tax.py", "cat src/billing/tax.py"]),
        ("/work/src/billing/tax.py", ["src/billing/tax.py"]),
        ("Makefile", ["Makefile"]),
        ("restore 2020-01-31", ["restore 2020-01-31"]),
        ("did we run alembic on 8 May 2023", ["alembic downgrade"]),
        ("what commands did we run on 8 May 2023?", ["alembic downgrade"]),
        ("where did they run?", []),
        ("which session ran `alembic stamp`", []),
        ("hidden", []),
        ("output", []),
        ("notes.txt", []),
        ('ran `"` `*` NEAR( /', []),
    ],
)
def test_a_query_finds_what_has_its_words_and_the_very_words_first(home, find, query, found):
    log = Writer(home, "a")
    for path in ("./src/billing/tax.py", "tests/test_tax.py", "/etc/tax.py", "/work/Makefile"):
        write(log, path)
    for command in ("alembic upgrade head", "alembic -x upgrade", "npm run build", "npm build", "which make", "make"):
        run(log, command)
    run(run(log, "cat src/billing/tax.py"), "restore 2020-01-31")
    answer(ask(log, "read_file", path="notes.txt"), path="notes.txt")
    answer(ask(log, "write_file", path="notes.txt"), "error")
    run(Writer(home, "b", time=NOON + DAY), "alembic downgrade")
    assert done(find(query)) == found


@pytest.mark.parametrize(
    ("tool", "status", "facts", "outcome"),
    [
        ("run", "ok", {"exit_code": 0}, "exit 0"),
        ("run", "ok", {"exit_code": 2}, "failed, exit 2"),
        ("run", "error", {"exit_code": -9}, "failed, exit -9"),
        ("run", "denied", {}, "denied, so not done"),
        ("run", "cancelled", {}, "cancelled"),
        ("run", "unknown", {}, "outcome unknown"),
        ("run", "ok", {}, "outcome not recorded"),
        ("launch_app", "ok", {"seconds": 1}, "started"),
        ("write_file", "ok", {"path": "otter"}, "changed"),
        ("write_file", "error", {"path": "otter"}, "failed"),
        ("write_file", "denied", {}, "denied, so not done"),
    ],
)
def test_a_call_is_found_at_once_and_gets_its_outcome_when_that_comes(home, find, tool, status, facts, outcome):
    log = ask(Writer(home, "a"), tool, command="otter", path="otter", content="")
    assert [hit.outcome for hit in find("otter")] == ["no result yet"]
    answer(log, status, **facts)
    assert [(hit.outcome, hit.exit_code) for hit in find("otter")] == [(outcome, facts.get("exit_code"))]


def test_a_job_gets_its_exit_code_from_a_later_look_at_it(home, find):
    log = answer(ask(Writer(home, "a"), "run", command="otter", background=True), job=1, running=True)
    answer(ask(log, "run", command="heron", background=True), job=2, running=True)
    answer(ask(log.roll(), "wait", job=1), job=1, exit_code=3)
    assert [hit.outcome for hit in find("otter") + find("heron")] == [
        "failed, exit 3",
        "started as a job, whose end was not seen",
    ]


def test_actions_keep_to_the_scope_and_go_with_a_rewind_or_their_session(home, find):
    def places(**scope):
        return [(hit.session, hit.turn) for hit in find("otter", **scope)]

    log = run(run(Writer(home, "a"), "otter 1"), "otter 2")
    run(Writer(home, "b", workspace="/elsewhere", time=NOON - DAY), "otter 3")
    assert places() == [("a", 2), ("b", 1), ("a", 1)]
    assert places(workspace="/elsewhere") == places(session="b") == [("b", 1)]
    assert places(workspace="/work", asker=("a", 2)) == [("a", 1)] and places(speaker="Ada") == []
    log.add(r.Rewind(to_turn=1))
    shutil.rmtree(home.session("b"))
    assert places() == [("a", 1)]


def test_a_heredoc_of_a_megabyte_is_found_by_its_ends_and_kept_short(home, find):
    run(Writer(home, "a"), f"cat > seed.sql <<EOF\n{'row ' * 125_000}otter {'row ' * 125_000}\nEOF\npsql -f seed")
    (hit,) = find("ran psql seed.sql")
    assert len(hit.text) < 2100 and not find("otter")


def test_the_latest_of_many_are_found_and_a_date_reaches_the_others(home, find):
    log = Writer(home, "new", time=NOON + DAY)
    for _ in range(MAX_POSTINGS + 1):
        run(log, "git status")
    assert find("git status")[0].turn == MAX_POSTINGS + 1
    run(Writer(home, "old"), "git status")
    assert find("git status")[0].session == "new"
    assert [hit.session for hit in find("who ran git status on 7 May 2023") if hit.outcome] == ["old"]


@pytest.mark.parametrize(
    ("query", "roles"),
    [
        ("What did we say about staging?", "uuuuuuuu"),
        ("What did we run about staging?", "uuuuuuuu"),
        ("Did we change staging?", "uuuuuuuu"),
        ("staging", "uuuuuucc"),
        ("did we run staging", "ccccuuuu"),
    ],
)
def test_actions_displace_messages_only_as_far_as_the_query_asks_for_them(home, find, query, roles):
    log = Writer(home, "a")
    for number in range(10):
        log.say(f"We run staging on host {number}.", "")
    before = find(query, limit=8)
    for number in range(10):
        log.add(r.Reply(calls=[r.Call("c", "run", json.dumps({"command": f"say staging {number}"}))]))
    hits = find(query, limit=8)
    assert "".join(hit.role[0] for hit in hits) == roles
    assert [hit for hit in hits if not hit.outcome] == before[: roles.count("u")]
    assert sorted(hits, key=lambda hit: -hit.score) == hits


def test_every_front_end_finds_what_a_real_turn_ran_and_changed_also_among_many_files(stack, model):
    def outcomes(query):
        return [(hit["text"], hit["outcome"]) for hit in stack.json("memory", "search", query) if hit["role"] == "file"]

    need("git")
    build = f"mkdir a src; (cd a; seq {MAX_LOGGED + 99} | xargs touch); echo x > src/tax.py; exit 3"
    model.script(
        calls("write_file", {"path": "notes.txt", "content": "x"}),
        calls("run", {"command": build}),
        calls("run", {"command": f"xargs touch {API_KEY}"}),
        says("Built."),
    )
    stack.run("Build it.")
    assert outcomes("notes.txt") == [("notes.txt", "changed")]
    assert outcomes("tax.py") == [("src/tax.py", "added, with 100 more files that the log does not name")]
    assert "command (failed, exit 3)" in stack.cli("memory", "search", "xargs").stdout
    (match,) = stack.client("memory").call(FindSessions("xargs seq", 5), SessionMatches).matches
    assert (match.session, match.turn) == ("a", 1) and match.excerpt.startswith("command (failed, exit 3): ")

    model.script(calls("recall", {"query": "which session ran `xargs touch`"}), says("found"))
    stack.run("Who built it?", session="b")
    assert 'before: "Build it."\ncommand (failed, exit 3): "mkdir a src;' in model.last_text()
    assert "secret masked" in model.last_text() and API_KEY not in model.last_text()

    stack.cli("sessions", "undo", "a")
    assert outcomes("notes.txt") == [("notes.txt", "changed; the turn was undone later")]
