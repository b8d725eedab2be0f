"""Packages from npm that only the tests need, installed on first use into the ignored `.tools/` folder."""

import fcntl
import subprocess
from pathlib import Path

from tests.rig import need

TOOLS = Path(__file__).parents[3] / ".tools"


def installed(package):
    """The `node_modules` folder that holds `package`, which is `name@version`."""
    prefix = TOOLS / package.replace("/", "-")
    done = prefix / ".installed"
    if not done.exists():
        need("npm")
        prefix.mkdir(parents=True, exist_ok=True)
        with open(prefix / ".lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # tests run in several processes
            if not done.exists():
                options = ["--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
                subprocess.run(["npm", "install", "--prefix", prefix, *options, package], check=True)
                done.touch()
    return prefix / "node_modules"
