"""Changes to the facts. Each blocks until it is durable, and one that comes again with its key changes nothing."""

from collections.abc import Callable, Iterable
from hashlib import blake2b
from threading import Lock
from unicodedata import normalize

from msgspec.structs import replace

from ...protocol.errors import PerdureError, storage_error
from ...protocol.paths import Home
from ...protocol.store import facts
from ...protocol.store.disk import Disk, write_whole
from ...protocol.store.facts import MAX_FACT_CHARACTERS, MAX_FACTS, Fact, Ledger, Origin, Receipt

MAX_RECEIPTS = 2000  # a key is recognised until this many newer ones follow it


class FactStore:
    """`reach` is the only workspace whose facts a request may touch, or None for all."""

    def __init__(self, home: Home, disk: Disk, clock: Callable[[], float]) -> None:
        self._home = home
        self._disk = disk
        self._clock = clock
        self._lock = Lock()

    def remember(
        self,
        key: str,
        text: str,
        origin: Origin,
        workspace: str,
        reach: str | None = None,
        source: tuple[str, int] | tuple[None, None] = (None, None),
    ) -> Receipt:
        def change(known: dict[str, Fact]) -> Receipt:
            gist = _gist(_checked(text))
            held = origin == "tool"
            for twin in facts.within(known.values(), reach):
                if _gist(twin.text) == gist and (workspace or not twin.workspace):
                    if twin.held and not held:
                        known[twin.id] = replace(twin, held=False)
                        return Receipt(key, twin.id, "trusted")
                    return Receipt(key, twin.id, "duplicate", twin.held)
            if len(known) >= MAX_FACTS:
                raise PerdureError("too_large", f"Memory is full at {MAX_FACTS} facts.", "Forget some first.")
            id = _new_id(gist, known)
            known[id] = Fact(id, text.strip(), origin, self._clock(), workspace, source[0], source[1], held)
            return Receipt(key, id, "stored", held)

        return self._once(key, change)

    def forget(self, key: str, id: str, reach: str | None = None) -> Receipt:
        return self._once(key, lambda known: Receipt(key, known.pop(_find(known, id, reach).id).id, "forgotten"))

    def trust(self, key: str, id: str) -> Receipt:
        def change(known: dict[str, Fact]) -> Receipt:
            fact = _find(known, id, None)
            known[fact.id] = replace(fact, held=False)
            return Receipt(key, fact.id, "trusted")

        return self._once(key, change)

    def _once(self, key: str, change: Callable[[dict[str, Fact]], Receipt]) -> Receipt:
        with self._lock:
            return self._apply(key, change)

    def _apply(self, key: str, change: Callable[[dict[str, Fact]], Receipt]) -> Receipt:
        ledger = facts.read(self._home, self._disk)
        try:
            if receipt := next((receipt for receipt in ledger.receipts if receipt.key == key), None):
                self._disk.sync_folder(self._home.memory)  # its writer may have died between rename and sync
            else:
                known = {fact.id: fact for fact in ledger.facts}
                receipt = change(known)
                changed = Ledger(tuple(known.values()), (*ledger.receipts, receipt)[-MAX_RECEIPTS:], ledger.damaged)
                self._disk.make_folder(self._home.memory)
                write_whole(self._disk, facts.path(self._home), changed.encode())
            self._disk.sync_folder(self._home.root)
        except OSError as error:
            raise storage_error(f"write {facts.path(self._home)}", error) from error
        return receipt


def _checked(text: str) -> str:
    if not text.strip():
        raise PerdureError("invalid_request", "The fact is empty.", "Say what is to be remembered.")
    if (length := len(text.strip())) > MAX_FACT_CHARACTERS:
        message = f"The fact is too long: {length} characters, and the limit is {MAX_FACT_CHARACTERS}."
        raise PerdureError("too_large", message, "Shorten it, or split it into several. Nothing was stored.")
    return text


def _gist(text: str) -> str:
    return " ".join(normalize("NFKC", text).casefold().split()).rstrip(".。")


def _new_id(gist: str, taken: Iterable[str]) -> str:
    """From the text, because the model sees it, and a request must hold nothing random."""
    id = f"f{blake2b(gist.encode(), digest_size=4).hexdigest()}"
    return _new_id(id, taken) if id in taken else id


def _find(known: dict[str, Fact], id: str, reach: str | None) -> Fact:
    fact = known.get(id.strip().lower())
    if fact is None or reach not in (None, fact.workspace):
        where = "" if reach is None else " of this workspace"
        raise PerdureError("no_such_fact", f"There is no fact {id[:80]!r}{where}.", "See `perdure memory list`.")
    return fact
