"""`python -m perdure.workers.vm.proxy HOME FD`, where FD is the listening socket for the vm worker."""

import os
import socket
import sys
import threading
from pathlib import Path

from ....protocol import system
from ....protocol.paths import Home
from .service import Proxy

if __name__ == "__main__":
    system.set_process_name("perdure-proxy")
    system.raise_file_limit()
    system.tighten_heap()
    proxy = Proxy(Home(Path(sys.argv[1])))
    threading.Thread(target=proxy.listen, args=(socket.socket(fileno=int(sys.argv[2])),), daemon=True).start()
    proxy.wait_until_unused()
    os._exit(0)
