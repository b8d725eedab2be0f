"""The turns that a new session starts from: logged ones, with their calls, then those that only the client has."""

from contextlib import suppress
from hashlib import sha256

from msgspec.structs import replace

from .....protocol.errors import PerdureError
from .....protocol.messages.loop import check_prompt
from .....protocol.session import records as r
from .....protocol.session.fold import active
from .....protocol.store.reader import Log
from ..bodies import read_picture
from .history import model_words
from .request import Exchange

MAX_BLOB_BYTES = 24 * 1024 * 1024  # they travel in one frame, so the oldest beyond this are left behind
NO_PROMPT = "(The conversation begins.)"
NO_IMAGE = "\n[An image that came with this message is not available.]"

_COPIED = r.User | r.Steer | r.Reply | r.Result | r.Partial | r.End


class EarlierTurns:
    """Blocks: it reads the whole log, and decodes images."""

    def __init__(self, log: Log | None, turns: set[int], rest: list[Exchange]) -> None:
        self._log = log
        self._blobs: dict[str, bytes] = {}
        self._room = MAX_BLOB_BYTES
        told = [self._told(exchange) for exchange in reversed(rest)]
        kept = [record for record in active(log.entries()) if record.turn in turns] if log and turns else []
        logged = [self._logged(record) for record in reversed(kept) if isinstance(record, _COPIED)]
        self.records = [*reversed(logged), *(record for records in reversed(told) for record in records)]
        self.blobs = list(self._blobs.values())

    def _told(self, exchange: Exchange) -> list[r.AnyRecord]:
        images = []
        for url in exchange.images:
            with suppress(PerdureError):  # one that was refused when it was new must not wedge the chat
                check_prompt("", [picture := read_picture(url)])
                if self._keep(name := sha256(picture.data).hexdigest(), picture.data):
                    images.append(r.Image(name, picture.mime))
        user = r.User(content=exchange.prompt or "", speaker=exchange.speaker, images=images)
        if len(images) < len(exchange.images):
            user = replace(user, sent_as=user.content + NO_IMAGE)
        elif not images and not user.content.strip():
            user = replace(user, sent_as=NO_PROMPT)
        return [user, r.Reply(text=answer)] if (answer := model_words(exchange.answer)) else [user]

    def _logged(self, record: r.AnyRecord) -> r.AnyRecord:
        if isinstance(record, r.Result) and record.blob and not self._copy(record.blob):
            record = replace(record, blob="")
        if isinstance(record, r.User | r.Steer | r.Result) and record.images:
            record = replace(record, images=[image for image in record.images if self._copy(image.blob)])
        return record

    def _copy(self, name: str) -> bool:
        with suppress(PerdureError):
            return self._log is not None and self._keep(name, self._log.blob(name))
        return False

    def _keep(self, name: str, data: bytes) -> bool:
        if name not in self._blobs and len(data) <= self._room:
            self._blobs[name] = data
            self._room -= len(data)
        return name in self._blobs
