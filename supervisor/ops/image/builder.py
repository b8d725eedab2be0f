"""One build at a time, in a draft folder that becomes the current image only when it is whole."""

import os
import shutil
import signal
import subprocess
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path

from ....protocol import locks, vm_images
from ....protocol.errors import PerdureError
from ....protocol.store.disk import LocalDisk
from . import recipe

NEEDED_BYTES = 3 * 2**30  # the archive, its contents and the disk exist together for a moment
QUOTED_LINES = 12

Progress = Callable[[str], None]


def build(progress: Progress, *, desktop: bool, again: bool = False, mirrors: Sequence[str] = ()) -> Path:
    """The folder of the image, which is built if there is none yet, or `again`."""
    link = vm_images.link(desktop=desktop)
    try:
        link.parent.mkdir(parents=True, exist_ok=True)
        lock = _lock(link.with_name("build.lock"), progress)
        try:
            if again or not vm_images.is_whole(link):
                _publish(_draft(link.with_name("draft"), progress, desktop, mirrors), link, progress)
            else:
                progress("The image is already built. --force builds a new one, with Debian's latest updates.")
        finally:
            os.close(lock)
    except OSError as error:
        hint = "Free some space, or set XDG_CACHE_HOME to a folder that you can write."
        raise PerdureError("storage", f"Could not write in {link.parent}: {error.strerror}.", hint) from error
    return link.resolve()


def _lock(path: Path, progress: Progress) -> int:
    if (lock := locks.take(path)) is None:
        progress("Waiting for another build to end.")
        lock = locks.take(path, wait=True)
    assert lock is not None
    return lock


def _draft(draft: Path, progress: Progress, desktop: bool, mirrors: Sequence[str]) -> Path:
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"])
    if missing := {name: package for name, package in recipe.programs().items() if not shutil.which(name, path=path)}:
        hint = f"Install with `sudo apt install {' '.join(missing.values())}`."
        raise PerdureError("machine_unavailable", f"Building the image needs {' and '.join(missing)}.", hint)
    shutil.rmtree(draft, ignore_errors=True)  # of a build that was killed
    if shutil.disk_usage(draft.parent).free < NEEDED_BYTES:
        raise OSError(0, f"a build needs {NEEDED_BYTES // 2**30} GiB free")
    draft.mkdir()
    try:
        _run(recipe.bootstrap(desktop=desktop, mirrors=mirrors), draft, path, progress)
        progress("making the disk...")
        _run(recipe.pack(), draft, path, progress)
        shutil.rmtree(draft / "root")
        (draft / recipe.ARCHIVE).unlink()
    except BaseException:
        shutil.rmtree(draft, ignore_errors=True)
        raise
    return draft


def _run(argv: list[str], folder: Path, path: str, progress: Progress) -> None:
    last: deque[str] = deque(maxlen=QUOTED_LINES)
    with subprocess.Popen(
        argv,
        cwd=folder,
        env=os.environ | {"PATH": path, "LC_ALL": "C.UTF-8"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        process_group=0,
    ) as process:
        try:
            for line in process.stdout or ():
                last.append(line.rstrip())
                if line.startswith("I: ") and line.endswith("...\n"):  # mmdebstrap begins a step
                    progress(line[3:].rstrip())
        except BaseException:
            os.killpg(process.pid, signal.SIGINT)
            process.communicate()  # mmdebstrap has mounts to undo
            raise
    if process.returncode:
        raise PerdureError(
            "machine_failed",
            "The image could not be built:\n" + "\n".join(last),
            "Check the network, or name another mirror with --mirror. Without root, mmdebstrap needs `sudo apt install "
            "uidmap` and a line for you in /etc/subuid; outside Debian, the package debian-archive-keyring.",
        )


def _publish(draft: Path, link: Path, progress: Progress) -> None:
    for path in draft.iterdir():
        with open(path, "rb") as file:
            os.fsync(file.fileno())
    earlier = link.resolve() if vm_images.is_whole(link) else None
    built = draft.rename(link.with_name(f"{link.name}-{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}"))
    draft.symlink_to(built.name)
    draft.replace(link)
    LocalDisk().sync_folder(link.parent)
    if earlier:
        progress(f"The earlier image stays for the snapshots that were taken on it. You may delete {earlier}")
