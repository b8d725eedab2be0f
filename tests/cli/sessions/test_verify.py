import json

import pytest
from msgspec.structs import replace

from perdure.protocol.session import records as r
from perdure.protocol.store.disk import LocalDisk
from perdure.protocol.store.verify import verify, verify_all
from perdure.protocol.store.writer import store_blob

from .logs import Written, contents, read, write_newer_format

CALL = r.Call("c", "run", "{}")


def test_an_open_turn_and_a_torn_tail_are_no_faults_and_stay_as_they_are(home):
    log = Written(home).turn().roll()
    log.ask()
    log.call("run", blob=store_blob(LocalDisk(), log.folder, b"output"))
    log.add(r.Dispatch(reply=log.reply(calls=[CALL]), index=0))
    log.path.write_bytes(log.path.read_bytes() + b'{"kind":"res')
    before = contents(home.root)
    assert "no faults" in read(home, "sessions", "verify").stdout
    assert contents(home.root) == before


def test_a_changed_byte_in_any_record_is_one_fault_at_that_record(home):
    log = Written(home).turn()
    log.ask()
    log.call("run")
    log.end().roll().turn()
    for path in log.folder.glob("*.jsonl"):
        whole, offset = path.read_bytes(), 0
        for line in whole.splitlines(keepends=True):
            path.write_bytes(whole[: offset + 3] + b"X" + whole[offset + 4 :])
            assert [(fault.file, fault.offset) for fault in verify(home, "a")] == [(str(path), offset)]
            offset += len(line)
        path.write_bytes(whole)


def no_ending(log):
    log.ask()


def two_endings(log):
    log.end().end()


def a_skipped_number(log):
    log.end().add(r.User(content="x"), turn=5)


def a_doubled_message(log):
    log.end().ask(key="k")


def a_call_without_a_result(log):
    log.reply(calls=[CALL])
    log.end()


def two_dispatches(log):
    reply = log.reply(calls=[CALL])
    for _ in range(2):
        log.add(r.Dispatch(reply=reply, index=0))


def two_results(log):
    reply = log.reply(calls=[CALL])
    for _ in range(2):
        log.add(r.Result(reply=reply, index=0, status="ok", text=""))


def a_missing_blob(log):
    log.call("screenshot", images=[r.Image("0" * 64, "image/png")])


def a_changed_blob(log):
    log.call("run", blob=(name := store_blob(LocalDisk(), log.folder, b"output")))
    (log.folder / "blobs" / name).write_bytes(b"other")


def a_wrong_checkpoint(log):
    log.end().roll(replace(log.state, title="other"))


def records_lost_between_segments(log):
    log.end().state.seq += 2
    log.roll()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (no_ending, "turn 1 has no ending"),
        (two_endings, "a second ending"),
        (a_skipped_number, "turn 5 follows turn 1"),
        (a_doubled_message, "logged again"),
        (a_call_without_a_result, "has no result"),
        (two_dispatches, "dispatched twice"),
        (two_results, "already has its result"),
        (a_missing_blob, "is missing"),
        (a_changed_blob, "does not match its hash"),
        (a_wrong_checkpoint, "differs from a full fold in: title"),
        (records_lost_between_segments, "record 6 follows record 3"),
    ],
)
def test_a_broken_invariant_is_named_with_file_offset_and_remedy(home, spoil, message):
    log = Written(home)
    log.ask(key="k")
    spoil(log)
    (fault,) = json.loads(read(home, "sessions", "verify", "a", "--json", code=1).stdout)["faults"]
    assert message in fault["message"] and fault["remedy"]
    assert (fault["file"], fault["offset"]) == (str(log.path), log.offset)


def test_a_missing_segment_and_a_cut_earlier_one_are_faults(home):
    log = Written(home).turn().roll().turn().roll().turn().roll().turn()
    (log.folder / "0.jsonl").write_bytes((log.folder / "0.jsonl").read_bytes()[:-9])
    (log.folder / "2.jsonl").unlink()
    cut, missing = verify(home, "a")
    assert cut.file.endswith("0.jsonl") and "cut inside a record" in cut.message
    assert missing.file.endswith("2.jsonl") and "missing" in missing.message


def test_every_session_is_checked_whatever_is_wrong_with_one(home):
    write_newer_format(home, "a")
    Written(home, "b").turn()
    Written(home, "c").path.rename(home.session("c") / "0.bak")
    found = verify_all(home)
    assert "Upgrade" in found["a"][0].remedy and found["b"] == [] and "no segment" in found["c"][0].message


def test_a_read_that_overlapped_the_repair_of_a_tail_is_no_fault(home):
    class Repairing(LocalDisk):
        reads = 0

        def read(self, path, offset=0):
            self.reads += 1
            return super().read(path, offset) + (b'{"kind":"us' + b'"crc":"0"}\n') * (self.reads == 1)

    Written(home).turn()
    assert verify(home, "a", Repairing()) == []
