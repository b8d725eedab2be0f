"""What every back end inherits: starting a machine's process, and ending it."""

import asyncio
import fcntl
import socket
import sys

from perdure.protocol.messages.vm import Owner
from perdure.protocol.paths import Home
from perdure.protocol.settings import Machine
from perdure.workers.vm.backends.base import Program, Spec
from perdure.workers.vm.backends.host import Host

# Like QEMU, it locks a disk and has much memory, which the kernel takes back before it closes any file.
HOLDER = """
import fcntl, os, signal, sys
disk = open(sys.argv[1])
fcntl.flock(disk, fcntl.LOCK_EX)
memory = b"x" * 256_000_000
os.write(int(sys.argv[2]), b"!")
signal.pause()
"""


def test_a_killed_machine_has_let_go_of_its_disk_by_the_time_the_next_may_start(tmp_path):
    driver = Host(Home(tmp_path))
    driver.folder.mkdir(parents=True)
    spec = Spec(Owner("s", "uid", str(tmp_path)), "host", tmp_path.name, Machine(), since=0)
    disk = tmp_path / "disk"
    disk.touch()
    ours, theirs = socket.socketpair()
    with ours, theirs, disk.open() as file:
        argv = [sys.executable, "-c", HOLDER, str(disk), str(theirs.fileno())]
        driver.start(spec, Program(argv, {}), theirs.fileno())
        assert ours.recv(1) == b"!"
        asyncio.run(driver.kill(spec))
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # raises while the machine holds it
