"""What snapshots cost in a large repository, beside `git status` there, and that a turn with no change takes none."""

import subprocess
import time
from contextlib import closing
from statistics import median

from perdure.protocol.messages.snapshots import Taken, TakeSnapshot, UndoReport, UndoTurn
from perdure.protocol.messages.vm import Owner
from perdure.protocol.paths import new_key
from tests.rig import ScriptedModel, Stack, calls, says

from .figures import judge, show, timed_ms

FOLDERS, FILES = 100, 100  # the second in each of the first
PAIRS, CHANGES, UNDOS = 50, 20, 7
FILE = "folder0/file0.py"


def git(stack, *arguments):
    command = ["git", "-c", "user.name=Bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0", *arguments]
    subprocess.run(command, cwd=stack.workspace, env=stack.env, capture_output=True, check=True)


def make_repository(stack):
    for folder in range(FOLDERS):
        (stack.workspace / f"folder{folder}").mkdir()
        for file in range(FILES):
            (stack.workspace / f"folder{folder}/file{file}.py").write_text(f"print({folder}, {file})\n" * 50)
    time.sleep(1)  # git reads a file again and again while that is of the same second as the index
    git(stack, "init")
    git(stack, "add", ".")
    git(stack, "commit", "-m", "All")


def time_snapshots(stack):
    vm = stack.client("vm")
    request = TakeSnapshot(Owner("bench", "bench", str(stack.workspace)))

    def take_ms():
        return timed_ms(vm.call, request, Taken)

    def take_after_change_ms(number):
        (stack.workspace / FILE).write_text(f"print({number})\n")
        return take_ms()

    show(f"The first snapshot of {FOLDERS * FILES:,} files", f"{take_ms():,.0f} ms")
    pairs = [(take_ms(), timed_ms(git, stack, "status")) for _ in range(PAIRS)]
    snapshot_ms, status_ms = map(median, zip(*pairs, strict=True))
    show("A snapshot with no file changed, median", f"{snapshot_ms:.1f} ms")
    show("git status, median", f"{status_ms:.1f} ms")
    judge("Snapshot / git status", snapshot_ms / status_ms, 2)
    show("A snapshot with one file changed, median", f"{median(map(take_after_change_ms, range(CHANGES))):.1f} ms")


def count_snapshots(stack, model):
    turns = {"text only": [], "reads only": [calls("read_file", {"path": FILE})]}
    for number, (name, answers) in enumerate(turns.items()):
        model.script(*answers, says("Done."))
        stack.run("Look.", session=(session := f"looks{number}"))
        assert [result["status"] for result in stack.records(session, "result")] == ["ok"] * len(answers)
        judge(f"Snapshots in a turn with {name}", len(stack.records(session, "snapshot")), 0, digits=0)


def time_undos(stack, model):
    loop = stack.client()
    before = (stack.workspace / FILE).read_text()
    times = []
    for number in range(UNDOS):
        model.script(calls("run", {"command": f"echo {number} >> {FILE}"}), says("Done."))
        stack.run("Change it.", session="changes")
        times.append(timed_ms(loop.call, UndoTurn("changes", new_key()), UndoReport))
        assert (stack.workspace / FILE).read_text() == before
    show("An undo of one file, median", f"{median(times):.1f} ms")


def main() -> None:
    with closing(ScriptedModel()) as model, closing(Stack(model.url)) as stack:
        make_repository(stack)
        time_snapshots(stack)
        count_snapshots(stack, model)
        time_undos(stack, model)
