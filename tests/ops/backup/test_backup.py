"""What an archive holds, and that it is consistent however the home changes while it is written."""

import io
import json
import os
import resource
import stat
import threading
from hashlib import sha256

import pytest

from perdure.protocol.messages import loop as m
from perdure.protocol.paths import Home, new_key
from perdure.protocol.session import records as r
from perdure.protocol.store import facts
from perdure.protocol.store.disk import LocalDisk
from perdure.protocol.store.reader import Log, session_ids
from perdure.protocol.store.verify import verify_all
from perdure.protocol.store.writer import delete_session, store_blob
from tests.cli.sessions.logs import NOON, Written
from tests.ops.backup.archives import packed, put, tree, unpacked
from tests.rig import Answer, Hold, calls, says, text_of, wait_for

KEPT = [
    "config.toml",
    "http.token",
    "my.key",
    "skills/tidy/SKILL.md",
    "workspaces/chat.1/.notes.new",
    "workspaces/chat.1/run/Zoë's\nfile",
    "sessions/.spent/1-uid",
    "machines/activity/a.jsonl",
    "machines/mcp/uid.json",
    "profiles/work/config.toml",
]
LEFT = [
    "run/stack.json",
    "logs/perdure.jsonl",
    "memory/index.db-wal",
    "memory/.facts.jsonl.new",
    "machines/running/uid/ledger",
    "sessions/.staging/b/0.jsonl",
    "sessions/a/blobs/.abc.new1",
    "profiles/work/run/stack.json",
]


class Meanwhile(io.BytesIO):
    """Does something once the backup is well into a megabyte that does not compress."""

    def __init__(self, action):
        super().__init__()
        self.action = action

    def write(self, data):
        if self.action and self.tell() > 100_000:
            action, self.action = self.action, None
            action()
        return super().write(data)


def with_large_blob(log):
    log.ask()
    log.call("run", blob=store_blob(LocalDisk(), log.folder, os.urandom(2**20)))
    return log.end()


def faults(home):
    return [str(fault) for found in verify_all(home).values() for fault in found]


def test_primary_data_comes_back_the_same_and_what_is_live_or_derived_does_not(home, target):
    with_large_blob(Written(home).turn().roll()).written_at(NOON)
    Written(Home(home.root / "profiles/work"), "b").turn()
    for name in KEPT:
        put(home.root / name, name)
    expected = tree(home.root)
    for name in LEFT:
        put(home.root / name)
    assert unpacked(packed(home), target).sessions == 2
    assert tree(target.root) == expected | {"run/supervisor.lock": b""}
    assert (target.session("a") / "1.jsonl").stat().st_mtime == NOON
    assert [stat.S_IMODE(path.stat().st_mode) for path in (target.root, target.config)] == [0o700, 0o600]


@pytest.mark.parametrize(("lost", "kind"), [(1, "end"), (9, "reply")])
def test_a_log_is_cut_at_its_last_whole_record(home, target, lost, kind):
    log = Written(home).turn()
    os.truncate(log.path, log.path.stat().st_size - lost)
    unpacked(packed(home), target)
    kinds = [json.loads(line)["kind"] for line in (target.session("a") / "0.jsonl").read_bytes().splitlines()]
    assert kinds[-1] == kind
    assert not list(target.session("a").glob("*.torn-*"))


def test_a_session_that_is_deleted_and_made_again_while_it_is_read_is_left_out_whole(home, target):
    log = with_large_blob(with_large_blob(Written(home)))
    Written(home, "b").turn()

    def replace_it():
        delete_session(LocalDisk(), home, "a")
        Written(home, uid="another").turn()

    unpacked(packed(home, Meanwhile(replace_it)), target)
    assert session_ids(target) == ["b"] and not faults(target) and not (log.folder / "blobs").exists()


def test_a_child_that_is_made_during_the_backup_comes_with_the_log_that_names_it(home, target):
    with_large_blob(Written(home))
    parent = Written(home, "parent")

    def delegate():
        Written(home, "child", parent=r.Parent("parent", "uid-parent")).turn()
        parent.roll().ask()
        parent.call("delegate", facts={"session": "child"})
        with_large_blob(parent.end())

    unpacked(packed(home, Meanwhile(delegate)), target)
    assert Log(target, "parent").state() == parent.state and "child" in session_ids(target) and not faults(target)


def test_a_file_that_shrinks_while_it_is_read_costs_only_that_file(home, target):
    put(large := home.root / "workspaces/w/a").write_bytes(os.urandom(2**20))
    put(home.root / "workspaces/w/b", "after")
    unpacked(packed(home, Meanwhile(lambda: large.write_bytes(b""))), target)
    assert tree(target.root)["workspaces/w/b"] == b"after"


def test_the_operators_links_are_followed_and_a_models_are_kept_as_links(home, target, tmp_path):
    home.config.symlink_to(put(tmp_path / "dotfiles/perdure.toml", "# mine"))
    put(home.root / "skills/one/SKILL.md").with_name("loop").symlink_to("..")
    (script := put(home.root / "workspaces/w/script")).chmod(0o4755)
    script.with_name("key").symlink_to(put(tmp_path / "private", "secret"))
    os.mkfifo(script.with_name("pipe"))
    unpacked(packed(home), target)
    found = tree(target.root)
    assert found["config.toml"] == b"# mine" and found["workspaces/w/key"] == str(tmp_path / "private")
    assert len(found) == 5
    assert (target.root / "workspaces/w/script").stat().st_mode & 0o7700 == 0o700


def test_sessions_and_facts_follow_a_workspace_that_moved_with_the_home(home, target):
    old, new = (str(root / "workspaces/w") for root in (home.root, target.root))
    Written(home, workspace=old).turn().roll().turn()
    Written(home, "outside").turn()
    facts.path(home).write_bytes(facts.Ledger((facts.Fact("f1", "Tea.", "operator", NOON, old),)).encode())
    unpacked(packed(home), target)
    assert [Log(target, id).state().start.workspace for id in ("a", "outside")] == [new, "/work"]
    assert facts.read(target).facts[0].workspace == new and not faults(target)


def test_backups_of_a_busy_stack_verify_and_hold_every_turn_that_had_finished(stack, model, tmp_path):
    def respond(request):
        asked = text_of(request["messages"][-1]) == "work"
        return calls("run", {"command": "head -c 90000 /dev/urandom | base64"}) if asked else says("Done.")

    def work():
        while not stop.is_set():
            for session in ("kept", "doomed"):
                info = client.call(m.Open(session, new_key(), str(stack.workspace)), m.SessionInfo)
                list(client.stream(m.Turn(session, new_key(), "work")))
            finished.append(client.call(m.Compact("kept", new_key()), m.SessionInfo).turns)
            list(client.stream(m.DeleteSession("doomed", info.uid)))

    model.respond, client, stop, finished, taken = respond, stack.client(), threading.Event(), [0], []
    (worker := threading.Thread(target=work)).start()
    try:
        wait_for(lambda: taken.append((finished[-1], packed(stack.home))) or len(finished) > 4, "four rounds of work")
    finally:
        stop.set()
        worker.join()
    for number, (turns, data) in enumerate(taken[:: -max(1, len(taken) // 12)]):
        unpacked(data, copy := Home(tmp_path / str(number)))
        assert not faults(copy) and (not turns or Log(copy, "kept").state().turns >= turns)
        assert all(sha256(blob.read_bytes()).hexdigest() == blob.name for blob in copy.sessions.glob("*/blobs/*"))
    newest = Log(Home(tmp_path / "0"), "kept")
    assert len(newest.segments) > 3 and len(os.listdir(newest.folder / "blobs")) > 3


def test_a_restored_open_turn_runs_nothing_and_keeps_its_text_and_the_session_goes_on(stack, model):
    first = {"command": "echo 1 >> ran; until [ -e go ]; do sleep 0.02; done"}
    model.script(says("So far", hold := Hold(), " so good."))
    streaming = stack.spawn("run", "-s", "streaming", "talk")
    assert streaming.stdout.read(6) == b"So far"
    model.script(Answer(calls=[("c1", "run", first), ("c2", "run", {"command": "echo 2 >> ran"})]), says("Done."))
    calling = stack.start("go")
    wait_for((stack.workspace / "ran").exists, "the command to start")
    archive = stack.cli("backup", stack.root).stdout.strip()
    assert "is running" in stack.cli("restore", archive, code=1).stderr
    hold.release()
    (stack.workspace / "go").touch()
    stack.finish(streaming), stack.finish(calling), stack.cli("down")

    stack.home.root.rename(stack.root / "lost")
    assert "open in: a, streaming" in stack.cli("restore", archive).stderr
    asked = len(model.requests)
    stack.cli("up")
    wait_for(lambda: not os.listdir(stack.home.open_turns), "the turns to end")
    assert [stack.state(id).turn.end.outcome for id in ("a", "streaming")] == ["cancelled"] * 2
    assert len(model.requests) == asked and stack.records("streaming", "partial")[0]["text"] == "So far"
    assert stack.run("and now?")["turn"] == 2 and (stack.workspace / "ran").read_text() == "1\n2\n"
    results = [text_of(message) for message in model.requests[-1]["messages"] if message["role"] == "tool"]
    assert ["restored from a backup" in text for text in results] == [True, True] and not faults(stack.home)


def test_a_folder_keeps_this_homes_newest_archives_each_readable_by_its_owner_alone(stack):
    Written(stack.home).turn()
    others = [put(stack.root / "safe" / name) for name in ("notes.txt", "perdure-20200101T000000.000Z.tar.gz")]
    paths = [stack.cli("backup", "--keep", 2, stack.root / "safe").stdout.strip() for _ in range(3)]
    assert set(map(str, (stack.root / "safe").iterdir())) == {*map(str, others), *paths[1:]}
    assert stat.S_IMODE(os.stat(paths[-1]).st_mode) == 0o600


def test_a_backup_that_fails_leaves_the_earlier_one_and_no_draft(stack):
    with_large_blob(Written(stack.home))
    earlier = put(stack.workspace / "home.tar.gz", "earlier")
    assert "already exists" in stack.cli("backup", earlier, code=1).stderr
    assert "inside the home" in stack.cli("backup", stack.home.root, code=1).stderr
    small = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))}
    assert "No backup was made" in stack.cli("backup", "--force", earlier, code=1, **small).stderr
    assert tree(stack.workspace) == {"home.tar.gz": b"earlier"}


def test_an_archive_goes_through_a_pipe_into_an_empty_profile_and_creates_none(stack):
    Written(stack.home).turn()
    archive = stack.spawn("backup", "-").communicate()[0]
    assert "mkdir" in stack.cli("--profile", "copy", "restore", "-", input=archive, code=1).stderr
    (stack.home.root / "profiles/copy").mkdir(parents=True)
    stack.cli("--profile", "copy", "restore", "-", input=archive)
    assert tree(stack.home.root / "profiles/copy/sessions") == tree(stack.home.sessions) != {}
