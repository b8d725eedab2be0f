"""A disk in memory that knows what was synced, and can lose the rest in every way that a real one does."""

import errno
from itertools import count
from os import fspath

from perdure.protocol.store.disk import Stamp


class Inode:
    numbers = count()

    def __init__(self):
        self.number = next(self.numbers)
        self.data, self.synced = b"", b""
        self.lost = range(0)  # what a failed sync dropped: a later one succeeds without storing it

    def stamp(self):
        return Stamp(self.number, len(self.data), 0)

    def sync(self):
        start, stop = self.lost.start, min(self.lost.stop, len(self.data))
        self.synced = self.data[:start] + bytes(stop - start) + self.data[stop:] if start < stop else self.data


class Folder:
    def __init__(self):
        self.entries, self.synced = {}, {}
        self.former = []  # each name that was removed or renamed, with what it stood for

    def stamp(self):
        return Stamp(0, 0, hash(tuple(self.entries)))

    def take(self, name):
        self.former.append((name, self.entries.pop(name)))


class Medium:
    """What outlasts the processes."""

    def __init__(self, *folders, forgetful):
        self.root, self.zeroed = Folder(), False
        self.forgetful = forgetful  # whether a failed sync drops the pages that it did not store, as Linux may
        for path in folders:
            folder = self.root
            for name in _parts(path):
                folder.synced[name] = folder.entries.setdefault(name, Folder())
                folder = folder.entries[name]

    def find(self, parts, *, durable=False):
        node = self.root
        for name in parts:
            if (node := (node.synced if durable else node.entries).get(name)) is None:
                raise FileNotFoundError(errno.ENOENT, "No such file or directory")
        return node

    def durable_log(self, folder):
        """The bytes of a log's segments that a power loss could not take."""
        try:
            entries = self.find(_parts(folder), durable=True).synced
        except FileNotFoundError:
            return b""
        return b"".join(node.synced for name, node in entries.items() if name.endswith(".jsonl"))

    def all_folders(self, path):
        """Those that it has, and those that it has had."""
        try:
            folder = self.find(_parts(path))
        except FileNotFoundError:
            return []
        return [
            path / name for name, node in (dict(folder.former) | folder.entries).items() if isinstance(node, Folder)
        ]

    def removed_log(self, folder):
        """What had been synced of the segments that were removed from a log, or with it."""
        nodes = [self.root]
        for name in _parts(folder):
            nodes = [node for parent in nodes for one, node in (*parent.entries.items(), *parent.former) if one == name]
        segments = [one for node in nodes for one in node.former]
        if folder.name not in Disk(self).names(folder.parent):
            segments += [one for node in nodes for one in node.synced.items()]
        return b"".join(node.synced for name, node in segments if name.endswith(".jsonl"))

    def undelete(self, path, is_wanted=lambda name: True):
        """Puts back what has left a folder. Returns the names that were used twice, and keeps the larger of each."""
        try:
            folder = self.find(_parts(path))
        except FileNotFoundError:
            return []
        used_twice = []
        for name, node in folder.former:
            if is_wanted(name) and folder.entries.setdefault(name, node) is not node:
                folder.entries[name] = max(folder.entries[name], node, key=_size)
                used_twice.append(name)
        return used_twice

    def lose_power(self, random, node=None):
        node = node or self.root
        if isinstance(node, Folder):
            node.entries = dict(random.choice((node.synced, node.entries)))
            node.synced = dict(node.entries)
            for child in node.entries.values():
                self.lose_power(random, child)
            return
        if len(node.data) > len(node.synced) and node.data.startswith(node.synced):
            node.data = node.synced + self._mangle(node.data[len(node.synced) :], random)
        else:
            node.data = node.synced
        node.synced, node.lost = node.data, range(0)

    def _mangle(self, tail, random):
        start, stop = sorted(random.randrange(len(tail) + 1) for _ in range(2))
        how = random.choice(("drop", "keep", "tear", "zero", "hole"))
        self.zeroed |= how == "hole"
        return {
            "drop": b"",
            "keep": tail,
            "tear": tail[:stop],
            "zero": tail[:start].ljust(len(tail), b"\0"),
            "hole": tail[:start] + bytes(stop - start) + tail[stop:],
        }[how]


class Disk:
    """One process's view. `point(kind)` is called before each change: it may kill the process, or raise OSError."""

    def __init__(self, medium, point=lambda kind: None):
        self.medium, self.point = medium, point

    def read(self, path, offset=0):
        return self.medium.find(_parts(path)).data[offset:]

    def modified(self, path):
        return float("inf")

    def stamp(self, path):
        return self.medium.find(_parts(path)).stamp()

    def names(self, folder):
        try:
            return list(self.medium.find(_parts(folder)).entries)
        except FileNotFoundError:
            return []

    def open(self, path):
        *parents, name = _parts(path)
        entries = self.medium.find(parents).entries
        if name not in entries:
            self.point("write")
            entries[name] = Inode()
        return File(entries[name], self.point, self.medium.forgetful)

    def make_folder(self, folder):
        node = self.medium.root
        for name in _parts(folder):
            if name not in node.entries:
                self.point("write")
                node.entries[name] = Folder()
            node = node.entries[name]

    def sync_folder(self, folder):
        self.point("sync")
        node = self.medium.find(_parts(folder))
        node.synced = dict(node.entries)

    def rename(self, source, target):
        self.point("write")
        (*from_folder, from_name), (*to_folder, to_name) = _parts(source), _parts(target)
        self.medium.find(to_folder).entries[to_name] = self.medium.find([*from_folder, from_name])
        self.medium.find(from_folder).take(from_name)

    def remove(self, path):
        if (name := _parts(path)[-1]) in self.names(path.parent):
            self.point("write")
            self.medium.find(_parts(path)[:-1]).take(name)


class File:
    def __init__(self, inode, point, forgetful):
        self._inode, self._point, self._forgetful = inode, point, forgetful

    def write(self, data):
        """In two halves, as the system may take only a part."""
        for half in (data[: len(data) // 2], data[len(data) // 2 :]) if data else ():
            self._point("write")
            self._inode.data += half

    def sync(self):
        inode = self._inode
        try:
            self._point("sync")
        except OSError:
            if self._forgetful:
                inode.lost = range(inode.lost.start if inode.lost else len(inode.synced), len(inode.data))
            raise
        inode.sync()

    def truncate(self, size):
        if size < len(self._inode.data):
            self._point("write")
            self._inode.data = self._inode.data[:size]
            self._inode.lost = range(self._inode.lost.start, min(self._inode.lost.stop, size))

    def size(self):
        return len(self._inode.data)

    def stamp(self):
        return self._inode.stamp()

    def close(self):
        pass


def _size(node):
    return sum(map(_size, node.entries.values())) if isinstance(node, Folder) else len(node.data)


def _parts(path):
    return fspath(path).split("/")[1:]
