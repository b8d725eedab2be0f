"""The checkout, and copies of it that a test may change."""

import shutil
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]


FOLDERS = ("cli", "protocol", "supervisor", "workers")


def copy_source(folder):
    for name in FOLDERS:
        shutil.copytree(CHECKOUT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    return folder
