"""A session driven over the wire from the test's own process."""

from perdure.protocol.messages import loop as m
from perdure.protocol.messages.events import Logged, Said
from perdure.protocol.paths import new_key
from perdure.protocol.wire.frames import Message

from .waiting import PATIENCE_S, wait_for


class Talk:
    patience_s = PATIENCE_S

    def __init__(self, stack, session="a", client=None, **options):
        self.stack, self.session, self.client = stack, session, client or stack.client()
        self.events, self._final = [], None
        self.info = self.ask(m.Open(session, new_key(), str(stack.workspace), **options))

    def ask(self, request):
        return self.client.call(request, Message)

    def start(self, prompt="go", key=None, **options):
        """Begin a turn, and return once it is acknowledged or refused."""

        def deliver(answer, final):
            self.events.append(answer)
            self._final = answer if final else None

        self.events, self._final, self.key = [], None, key or new_key()
        self.client.link.send(m.Turn(self.session, self.key, prompt, **options), deliver)
        self.until(lambda: self.events)
        return self

    def until(self, condition):
        """Take in events until `condition()` is true."""
        return wait_for(lambda: condition() or (self.client.wait(0.05), condition())[1], patience_s=self.patience_s)

    def finish(self):
        """The turn's Ended, or a Failure."""
        return self.until(lambda: self._final)

    def turn(self, prompt="go", **options):
        return self.start(prompt, **options).finish()

    def records(self, kind):
        return [event.record for event in self.events if isinstance(event, Logged) and isinstance(event.record, kind)]

    def text(self):
        """What a client would show, with a bar where a retry began anew."""
        return "".join("|" * event.anew + event.text for event in self.events if isinstance(event, Said))

    def steer(self, words, key=None):
        return self.ask(m.SteerTurn(self.session, key or new_key(), self.events[0].record.run, words))

    def cancel(self):
        return self.ask(m.CancelTurn(self.session, turn_key=self.key))
