"""A running sandbox's mounts, as the host sees them. The kernel is asked each time, so nothing here can be stale."""

import json
import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from ..base import own_python
from . import remount
from .remount import Rule

REMOUNT_S = 20.0


class Namespace:
    """Raises OSError where the sandbox cannot be looked into or entered."""

    def __init__(self, info: Path) -> None:
        """`info` is what bubblewrap wrote to its `--info-fd`."""
        try:
            said = json.loads(info.read_bytes())
            self._pid = int(said["child-pid"])
            self._inode = int(said["mnt-namespace"])
        except (ValueError, KeyError) as error:
            raise OSError("bubblewrap did not name its namespace") from error

    def has(self, path: Path) -> bool:
        """Whether it shows this very folder, or some file of this name."""
        inside = f"/proc/{self._pid}/root{path}"
        return os.path.exists(inside) and (not path.is_dir() or path.samefile(inside))

    def lacking(self, guards: Mapping[Path, Rule]) -> dict[Path, Rule]:
        read_only = {}
        for line in Path(f"/proc/{self._pid}/mountinfo").read_bytes().split(b"\n")[:-1]:
            point, options = line.split(b" ")[4:6]
            point = re.sub(rb"\\([0-7]{3})", lambda escape: bytes([int(escape[1], 8)]), point)
            read_only[os.fsdecode(point)] = options.startswith(b"ro")
        return {
            path: rule
            for path, rule in guards.items()
            if not (str(path) in read_only if rule == "fixed" else read_only.get(str(path))) and os.path.exists(path)
        }

    def guard(self, guards: Mapping[Path, Rule]) -> None:
        argv = [own_python(), "-I", "-S", "-X", "utf8", remount.__file__, str(self._pid), str(self._inode)]
        rules = json.dumps({str(path): rule for path, rule in guards.items()})
        try:
            done = subprocess.run(argv, input=rules.encode(), cwd="/", capture_output=True, timeout=REMOUNT_S)
        except subprocess.TimeoutExpired as error:
            raise OSError("mounting took too long") from error
        if done.returncode:
            raise OSError(os.fsdecode(done.stderr[-300:]).strip())
