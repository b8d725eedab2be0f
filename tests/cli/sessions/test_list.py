import json

import pytest

from perdure.protocol.errors import PerdureError, Problem
from perdure.protocol.session import records as r
from perdure.protocol.views import listing

from .logs import Written, read, write_newer_format


def ids(page):
    return [listed.id for listed in page.sessions]


def test_sessions_are_ordered_by_their_last_segment(home):
    Written(home, "old").turn().written_at(100)
    Written(home, "compacted").turn().written_at(50).roll().written_at(60).roll().turn().written_at(300)
    Written(home, "new").written_at(200)
    assert [(one.id, one.turns, one.updated) for one in listing.listing(home)] == [
        ("compacted", 2, 300),
        ("new", 0, 200),
        ("old", 1, 100),
    ]


def test_pages_neither_repeat_nor_skip_while_sessions_come_and_go(home):
    logs = {name: Written(home, name).written_at(100) for name in "abcde"}
    first = listing.page(home, limit=2)
    Written(home, "later")
    logs["e"].turn()
    logs["d"].path.unlink()
    second = listing.page(home, limit=2, cursor=first.cursor)
    third = listing.page(home, limit=1, cursor=second.cursor)
    assert (ids(first), ids(second), ids(third), third.cursor) == (["e", "d"], ["c", "b"], ["a"], None)


def test_a_made_up_cursor_is_an_error(home):
    with pytest.raises(PerdureError, match="not a cursor"):
        listing.page(home, cursor="../x")


def test_a_listing_can_keep_to_one_workspace_and_leave_out_children(home):
    here = '/work/a "b" é'
    Written(home, "here", workspace=here, chat="chat-1").ask("still going")
    Written(home, "child", workspace=here, parent=r.Parent("here", "uid-here"))
    Written(home, "there", workspace=here + "2")
    assert sorted(ids(listing.page(home, workspace=here))) == ["child", "here"]
    (listed,) = listing.page(home, workspace=here, children=False).sessions
    assert (listed.id, listed.title, listed.open, listed.chat) == ("here", "still going", True, "chat-1")


def test_an_unreadable_session_does_not_hide_the_rest(home):
    Written(home, "good").turn()
    write_newer_format(home, "newer")
    (home.session("broken") / "0.jsonl").mkdir(parents=True)
    (home.sessions / "stray-file").touch()
    listed = {one["id"]: one for one in json.loads(read(home, "sessions", "list", "--json").stdout)}
    problems = {id: one["problem"] and one["problem"]["type"] for id, one in listed.items()}
    assert (problems, listed["good"]["turns"]) == ({"good": None, "newer": "newer_format", "broken": "storage"}, 1)
    assert read(home, "sessions", "list").stdout.count(" unreadable ") == 2


def test_the_table_shows_one_page_and_json_shows_all(home):
    for n in range(listing.PAGE_SESSIONS + 3):
        Written(home, f"s{n}")
    table = read(home, "sessions", "list")
    assert len(table.stdout.splitlines()) == 1 + listing.PAGE_SESSIONS
    cursor = table.stderr.split("--cursor ")[1].split()[0]
    assert len(read(home, "sessions", "list", "--cursor", cursor).stdout.splitlines()) == 1 + 3
    assert len(json.loads(read(home, "sessions", "list", "--json").stdout)) == listing.PAGE_SESSIONS + 3
    assert len(json.loads(read(home, "sessions", "list", "--json", "-n", 2).stdout)) == 2


def test_a_home_that_does_not_exist_lists_nothing_and_is_not_created(home):
    assert json.loads(read(home, "sessions", "list", "--json").stdout) == []
    assert not home.root.exists()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("relaese", "release"),
        ("RELEASE", "release"),
        ("ses_0123456789abcdee", "ses_0123456789abcdef"),
        ("0123", "ses_0123456789abcdef"),
        ("ses_9f8e7d6c5b4a3210", None),
        ("zebra", None),
    ],
)
def test_a_mistyped_id_suggests_the_nearest(home, typed, meant):
    for session in ("release", "ses_0123456789abcdef"):
        Written(home, session)
    error = read(home, "sessions", "show", typed, code=1).stderr
    assert (f"Did you mean {meant!r}?" if meant else "perdure sessions list") in error


def test_each_session_has_its_true_state_and_is_found_by_it(home):
    endings = {
        "failed": [r.End(outcome="failed", problem=Problem("model_refused", "No."))],
        "cancelled": [r.End(outcome="cancelled", stop_reason="cancelled")],
        "unfinished": [r.End(outcome="done", stop_reason="max_tokens")],
        "waiting": [r.Park(awaits="permission", since=0, about="run ls")],
        "no_stack": [],
        "no_marker": [],
    }
    for name, records in endings.items():
        (log := Written(home, name)).ask()
        for record in records:
            log.add(record)
    home.open_turns.mkdir()
    (home.open_turns / "no_stack").touch()
    Written(home, "done").turn()
    Written(home, "idle")
    listed = json.loads(read(home, "sessions", "list", "--json").stdout)
    assert {one["id"]: (one["state"], one["reason"], one["open"]) for one in listed} == {
        "failed": ("failed", "No.", False),
        "cancelled": ("cancelled", "", False),
        "unfinished": ("unfinished", "cut off at the output limit", False),
        "waiting": ("waiting", "for permission: run ls", True),
        "no_stack": ("waiting", "for the stack to start", True),
        "no_marker": ("unfinished", listing.NO_END, True),
        "done": ("done", "", False),
        "idle": ("idle", "", False),
    }
    assert "waiting for permission" in read(home, "sessions", "list").stdout
    chosen = read(home, "sessions", "list", "--state", "FAILED,unreadable", "--state", "idle").stdout
    assert {line.split()[0] for line in chosen.splitlines()[1:]} == {"failed", "idle"}


def test_a_page_that_has_read_its_fill_ends_and_the_next_goes_on_from_there(home):
    for n in range(120):
        (Written(home, f"s{n}") if n else Written(home, "s0").turn()).written_at(100 + n)
    first = listing.page(home, states=["done"], max_read=110)
    second = listing.page(home, states=["done"], max_read=110, cursor=first.cursor)
    assert (ids(first), ids(second), second.cursor) == ([], ["s0"], None)
    assert [one.id for one in listing.listing(home)] == [f"s{n}" for n in reversed(range(120))]
