"""What the sandbox adds to a command: the first call of a session, and each later one."""

import statistics
import subprocess
import time
from contextlib import closing
from itertools import count

from perdure.protocol.messages.calls import Invocation, Outcome
from perdure.protocol.messages.vm import Execute, Owner, Prepare, Prepared, Release
from perdure.protocol.wire.frames import Ok
from perdure.workers.vm.guest.shell import SHELL
from tests.rig import ScriptedModel, Stack

COMMAND, SESSIONS, CALLS = "ls > /dev/null", 5, 300


def main() -> None:
    with closing(ScriptedModel()) as model, closing(Stack(model.url)) as stack:
        vm, numbers = stack.client("vm"), count()
        owners = [Owner(f"s{number}", f"uid{number}", str(stack.workspace)) for number in range(SESSIONS)]

        def sandboxed(owner):
            """The three requests that the loop makes for a call, without its writes to the session log."""
            call = Invocation(f"call-{next(numbers)}", owner.session, 1, owner.workspace, "run", {"command": COMMAND})
            began = time.perf_counter()
            epoch = vm.call(Prepare(owner, call, "sandbox"), Prepared).epoch
            assert vm.call(Execute(owner, call, epoch), Outcome).status == "ok"
            vm.call(Release(owner, owner.session, call.id), Ok)
            return time.perf_counter() - began

        def direct():
            began = time.perf_counter()
            subprocess.run([SHELL, "-c", COMMAND], cwd=stack.workspace, env=stack.env, capture_output=True, check=True)
            return time.perf_counter() - began

        first, *later = [sandboxed(owner) for owner in owners]
        pairs = [(sandboxed(owners[0]), direct()) for _ in range(CALLS)]
    warm_ms, direct_ms = (1000 * statistics.median(times) for times in zip(*pairs, strict=True))
    print(f"first sandboxed call of a stack    {first:6.3f} s   (target: under 0.5 s)")
    print(f"first call of a later session      {statistics.median(later):6.3f} s")
    print(f"the command directly, median       {direct_ms:6.2f} ms")
    print(f"the command in a warm sandbox      {warm_ms:6.2f} ms")
    print(f"the difference                     {warm_ms - direct_ms:6.2f} ms  (target: under 5 ms)")
