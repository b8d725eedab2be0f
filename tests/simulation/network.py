"""Connections as ZeroMQ gives them, only worse: frames are delayed and repeated, and queues fill at random."""

from collections import deque
from itertools import count

from perdure.protocol.wire.link import Link
from perdure.protocol.wire.peer import Peer

REPEAT, FULL = 0.05, 0.03


class Network:
    def __init__(self, loop, random, point):
        self.loop, self.random, self.point = loop, random, point
        self.listeners, self.connections, self.addresses = {}, {}, count()

    def peer(self, process, role):
        return Peer(Link(role, lambda link: Connection(self, process, role, link)))

    def listen(self, process, received):
        """Returns the function by which the process answers."""
        self.listeners[process.name] = process, received
        for connection in list(self.connections.values()):
            connection.connect()

        def send(address, frame):
            self.point(process, "send")
            connection = self.connections.get(address)
            if connection is None or not connection.caller.alive:
                raise ConnectionResetError
            if self.random.random() < FULL:
                return False
            connection.answers.put(frame)
            return True

        return send


class Pipe:
    """Frames in order, each after a delay of its own. Now and then one comes again, at once or later."""

    def __init__(self, network, process, deliver):
        self._network, self._process, self._deliver = network, process, deliver
        self._frames = deque()

    def put(self, frame, *, repeat=True):
        random, loop = self._network.random, self._network.loop
        self._frames.append(frame)
        delay_s = random.uniform(0, 0.03 if random.random() < 0.05 else 0.001)
        loop.call_later(delay_s, self._arrive, context=self._process.context)
        if repeat and random.random() < REPEAT:
            loop.call_later(random.choice((0, 0.05)), lambda: self.put(frame, repeat=False))

    def _arrive(self):
        if self._process.alive:
            self._deliver(self._frames.popleft())


class Connection:
    def __init__(self, network, caller, role, link):
        self.caller, self._network, self._role, self._link = caller, network, role, link
        self._address, self._queued, self._requests = b"%d" % next(network.addresses), [], None
        self.answers = Pipe(network, caller, lambda frame: self._is_open and link.received(frame))
        network.connections[self._address] = self
        self.connect()

    @property
    def _is_open(self):
        return self._address in self._network.connections

    def connect(self):
        process, received = self._network.listeners.get(self._role, (None, None))
        if self._requests is None and process and process.alive and self.caller.alive:
            self._requests = Pipe(self._network, process, lambda frame: received(self._address, frame))
            process.on_death.append(self._on_death)
            for frame in self._queued:
                self._requests.put(frame)

    def send(self, frame):
        self._network.point(self.caller, "send")
        (self._requests.put if self._requests else self._queued.append)(frame)

    def close(self):
        self._network.connections.pop(self._address, None)

    def _on_death(self):
        def notice():
            if self._is_open and self.caller.alive:
                self._link.lost()

        self._network.loop.call_later(self._network.random.uniform(0, 0.003), notice, context=self.caller.context)
