"""The part of the audit for snapshots: a diff has a turn's changes, and an undo takes back those and no others."""

from collections.abc import Iterator

from ....protocol.session import records as r
from .evidence import Evidence, Review
from .logs import conversation_in, given_up_turns, is_borne_out, of_kind

Records = list[r.AnyRecord]


def turns_are_undone(evidence: Evidence) -> Iterator[str]:
    gaps = set()  # the turns whose changes are not known whole
    for session, log in evidence.logs.items():
        gaps |= {(session, turn) for turn in given_up_turns(log)}
        began = {user.turn: user.time for user in of_kind(log, r.User)}
        for snapshot in of_kind(log, r.Snapshot):
            if snapshot.problem:
                gaps.add((session, snapshot.turn))
                if not is_borne_out(evidence, snapshot.problem, began[snapshot.turn], snapshot.time):
                    yield f"undo: the snapshot at record {snapshot.seq} of {session} failed: {snapshot.problem}"
        undos = [record for record in log if isinstance(record, r.Undo | r.Undone)]
        due = [(kind, undo.undoes) for undo in of_kind(log, r.Undo) for kind in (r.Undo, r.Undone)]
        if [(type(record), record.undoes) for record in undos] != due:
            yield f"undo: {session} does not have one `undone` for each `undo`"
    for review in evidence.reviews:
        if (review.session, review.turn) not in gaps:
            breaches = [*_diff(review), *_undo(evidence, review)]
            yield from (f"undo: {breach} (turn {review.turn} of {review.session})" for breach in breaches)


def _diff(review: Review) -> Iterator[str]:
    due = [
        (path, "added" if path not in review.before else "changed" if path in review.after else "deleted")
        for path in review.changed
    ]
    if (listed := [(file.path, file.change) for file in review.diff.files]) != due or review.diff.notices:
        yield f"the diff has {listed} and the notices {review.diff.notices}, for {due}"
    old, new = (
        {line for text in files.values() for line in text.splitlines()} for files in (review.before, review.after)
    )
    lines = {f"+{line}" for line in new - old} | {f"-{line}" for line in old - new}
    if missing := lines - set(review.diff.patch.splitlines()):
        yield f"the patch lacks {sorted(missing)}"


def _undo(evidence: Evidence, review: Review) -> Iterator[str]:
    if review.undone is None:
        return
    if wrong := {path for path, _ in review.undone.items() ^ (review.before | review.edited).items()}:
        yield f"{sorted(wrong)} are neither as before the turn nor as they were edited afterwards"
    log = evidence.logs[review.session]
    records = [undone for undone in of_kind(log, r.Undone) if undone.undoes == review.turn]
    if len(records) != 1 or review.report not in (None, *records):
        yield f"the client was told {review.report}, and the log has {records}"
        return
    undone = records[0]
    restored = [path for path in review.changed if path not in review.edited]
    if (sorted(undone.files), [why.partition(" (")[0] for why in undone.kept]) != (restored, list(review.edited)):
        yield f"{restored} went back and {list(review.edited)} stayed, and the log has {undone}"
    if undone.removed != [path for path in restored if path not in review.before]:
        yield f"the log names {undone.removed} as removed"
    if restored and not _is_told(evidence, conversation_in(log), undone):
        yield "the model was not told of it, or not once"


def _is_told(evidence: Evidence, conversation: str, undone: r.Undone) -> bool:
    """By the next request for a reply, if there was one, or by one for a summary before it."""
    for served in evidence.served:
        if served.conversation == conversation and served.arrived > undone.time:
            if served.undo_notes == [", ".join(undone.files)]:
                return True
            if served.place and served.place[0] > undone.undoes:
                return False
    return True
