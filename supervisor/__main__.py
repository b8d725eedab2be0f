"""`python -m perdure.supervisor HOME MODE [--reload] [--revive]`: a detached supervisor, as a client starts it.

Its stderr closes once it listens, or once it has found another in its place. A problem is printed there as JSON.
"""

import os
import sys
from pathlib import Path
from typing import cast

import msgspec

from ..protocol import locks, system
from ..protocol.errors import PerdureError
from ..protocol.paths import Home
from ..protocol.store import last_start
from ..protocol.wire.control import Mode
from .core import Supervisor


def main(home: Home, mode: Mode, reload: bool, revive: bool) -> None:
    if os.fork():
        os._exit(0)  # no child of the client, which an editor may kill with all its descendants
    system.set_process_name("perdure")
    try:
        if locks.take(home.lock("supervisor")) is None:
            return
        if revive and last_start.load(home) is None:
            return  # `perdure down` came while this was starting
        supervisor = Supervisor(home, mode, reload=reload, stands_in=revive)
    except PerdureError as error:
        sys.stderr.buffer.write(msgspec.json.encode(error.problem))
        return
    os.dup2(sys.stdout.fileno(), sys.stderr.fileno())
    supervisor.run()


if __name__ == "__main__":
    main(Home(Path(sys.argv[1])), cast(Mode, sys.argv[2]), "--reload" in sys.argv[3:], "--revive" in sys.argv[3:])
    sys.stderr.flush()
    os._exit(0)  # without waiting for the thread that watches files
