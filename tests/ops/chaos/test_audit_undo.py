"""The audit is shown evidence of a turn that was diffed and undone, then the same with one thing wrong."""

import pytest
from msgspec.structs import replace

from perdure.protocol.messages.snapshots import ChangedFile, Changes
from perdure.protocol.session import records as r
from perdure.protocol.session.history import UNDONE
from perdure.protocol.session.usage import Usage
from perdure.supervisor.ops.chaos import script
from perdure.supervisor.ops.chaos.audit import audit
from perdure.supervisor.ops.chaos.evidence import Evidence, Review, Served

from .spoiling import DONE, NOTHING, change, is_found, log_of, swap

NOTE, REPLY = UNDONE.format(files="gone, new"), "[f1.1.1] Done."
UNDO = r.Undo(undoes=1, spans=[r.Span("a", "b")])


def notes(*texts):
    return script.undo_notes([{"content": text} for text in texts])


@pytest.fixture
def evidence():
    """A turn changes, deletes and adds a file. The first is edited by hand before the undo."""
    first = {
        2: r.User(content=script.prompt("f1", 1)),
        3: r.Snapshot(id="a"),
        4: r.Snapshot(closes=True, id="b"),
        5: DONE,
        6: UNDO,
        7: r.Undone(undoes=1, restored=["gone"], removed=["new"], kept=["edited (it has been changed since)"]),
        8: NOTHING,
    }
    second = {
        9: r.User(content=script.prompt("f1", 2)),
        10: r.Request(model="m"),
        11: r.Reply(request=10, usage=Usage(100, 10, 110)),
        12: DONE,
    }
    log = log_of(first, second)
    files = [ChangedFile("edited", "changed"), ChangedFile("gone", "deleted"), ChangedFile("new", "added")]
    review = Review(
        "s",
        1,
        before={"edited": "one", "gone": "two", "same": "three"},
        after={"edited": "four", "new": "five", "same": "three"},
        diff=Changes("-one\n+four\n-two\n+five\n", files),
        edited={"edited": "by hand"},
        report=log[6],
        undone={"edited": "by hand", "gone": "two", "same": "three"},
    )
    served = Served("f1", (2, 1), "next", 10.0, (100, 10), undo_notes=notes(REPLY, NOTE))
    return Evidence(served=[served], reviews=[review], logs={"s": log})


def with_diff(**fields):
    return lambda evidence: setattr(evidence.reviews[0], "diff", replace(evidence.reviews[0].diff, **fields))


def with_files(**files):
    return lambda evidence: evidence.reviews[0].undone.update(files)


def telling(*texts):
    return lambda evidence: setattr(evidence.served[0], "undo_notes", notes(*texts))


def leave_and_misreport(evidence):
    evidence.reviews[0].report = None
    change(evidence, 7, kept=[])


FLAWS = {
    "a snapshot that failed": ("failed: No git.", lambda e: change(e, 4, id="", problem="No git.")),
    "a diff that lacks a file": ("the diff has", lambda e: e.reviews[0].diff.files.pop()),
    "a diff that is not whole": ("the diff has", with_diff(notices=["Turn 1 is not shown whole."])),
    "a patch that lacks a line": ("lacks ['+five']", with_diff(patch="-one\n+four\n-two\n")),
    "a file that did not come back": ("['gone'] are neither", lambda e: e.reviews[0].undone.pop("gone")),
    "a file that stayed": ("['new'] are neither", with_files(new="five")),
    "an edit by hand that was lost": ("['edited'] are neither", with_files(edited="one")),
    "an undo that never ended": ("one `undone` for each", lambda e: swap(e, 7, NOTHING)),
    "an undo that ended twice": ("one `undone` for each", lambda e: swap(e, 8, r.Undone(undoes=1))),
    "a report that is not the log's": ("the client was told", lambda e: change(e, 7, snapshot="c")),
    "a record that does not say what stayed": ("['edited'] stayed", leave_and_misreport),
    "a model that was not told": ("not told", telling(REPLY)),
    "a model that was told twice": ("not told", telling(REPLY, NOTE, NOTE)),
    "a model that was told only of an earlier undo": ("not told", telling(NOTE, REPLY)),
}


def test_an_undo_that_kept_every_promise_passes(evidence):
    assert audit(evidence) == []


@pytest.mark.parametrize("flaw", FLAWS)
def test_each_flaw_is_a_breach(evidence, flaw):
    words, spoil = FLAWS[flaw]
    spoil(evidence)
    assert is_found(evidence, "undo", words)
