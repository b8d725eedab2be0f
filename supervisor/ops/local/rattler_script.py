"""A script for `conda.install`: given a package, a prefix and a folder for downloads, install it from conda-forge.

Progress goes to stderr, and the reason for a failure to stdout. It imports nothing of Perdure's, which may be missing.
"""

import asyncio
import os
import sys
from pathlib import Path

from rattler import Channel, ChannelConfig, Gateway, VirtualPackage, install, solve


async def main(spec: str, prefix: Path, downloads: Path) -> None:
    mirror = os.environ.get("CONDA_CHANNEL_ALIAS")
    channel = Channel("conda-forge", ChannelConfig(mirror.rstrip("/") + "/") if mirror else None)
    print("Reading conda-forge's index.", file=sys.stderr)
    gateway = Gateway(cache_dir=downloads / "index", show_progress=True)
    records = await solve([channel], [spec], gateway=gateway, virtual_packages=VirtualPackage.detect())
    megabytes = sum(record.size or 0 for record in records) / 1e6
    print(f"Downloading and unpacking {len(records)} packages ({megabytes:.0f} MB).", file=sys.stderr)
    await install(records, prefix, cache_dir=downloads / "packages", show_progress=True)


if __name__ == "__main__":
    status = 0
    try:
        asyncio.run(main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])))
    except Exception as error:  # py-rattler's errors have no class in common
        print(error, flush=True)
        status = 1
    except KeyboardInterrupt:
        status = 130
    os._exit(status)  # its threads may still call into Python while the interpreter shuts down
