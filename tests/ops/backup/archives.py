"""Homes and archives made in this process."""

import io
import tarfile

from perdure.supervisor.ops import backup


def put(path, text="x"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def tree(root):
    """Each file's bytes and each link's target, by relative name."""
    paths = (path for path in root.rglob("*") if path.is_symlink() or path.is_file())
    return {str(p.relative_to(root)): str(p.readlink()) if p.is_symlink() else p.read_bytes() for p in paths}


def packed(home, output=None):
    backup.back_up(home, output := output or io.BytesIO())
    return output.getvalue()


def unpacked(data, home):
    return backup.restore(home, io.BytesIO(data))


def members(data):
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        return [(info, tar.extractfile(info).read() if info.isfile() else b"") for info in tar]


def repacked(items):
    with tarfile.open(fileobj=(output := io.BytesIO()), mode="w:gz") as tar:
        for info, data in items:
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return output.getvalue()


def member(name, type=tarfile.REGTYPE, link="", mode=0o600):
    info = tarfile.TarInfo(name)
    info.type, info.linkname, info.mode = type, link, mode
    return info, b"x" * (type == tarfile.REGTYPE)
