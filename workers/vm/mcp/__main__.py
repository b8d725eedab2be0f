"""`python -m perdure.workers.vm.mcp HOME FD`, where FD is the listening socket for the vm worker."""

import asyncio
import logging
import os
import socket
import sys
from pathlib import Path

from ....protocol import system
from ....protocol.paths import Home
from ....protocol.settings import Settings
from ...runtime import Worker
from .service import Host


async def main(home: Home, listener: socket.socket) -> None:
    host = Host(Worker(home, Settings()))
    crashes = logging.StreamHandler()  # which no worker would be left to fetch
    crashes.setLevel(logging.CRITICAL)
    logging.basicConfig(handlers=[host.remarks, crashes], format="%(message)s", level=logging.WARNING)
    logging.getLogger("perdure").setLevel(logging.INFO)
    await asyncio.start_unix_server(host.serve, sock=listener)
    await host.wait_until_unused()
    os._exit(0)


if __name__ == "__main__":
    system.set_process_name("perdure-mcp")
    system.raise_file_limit()
    asyncio.run(main(Home(Path(sys.argv[1])), socket.socket(fileno=int(sys.argv[2]))))
