"""From an outcome to a result that fits the context. What is too large for the record goes into blobs."""

import asyncio

from msgspec.structs import replace

from ....protocol.errors import PerdureError
from ....protocol.messages.calls import Outcome
from ....protocol.session import records as r
from ....protocol.session.state import OpenCall, Turn
from ....protocol.session.tools import TOOLS, UNTRUSTED, ReadOn
from ....protocol.session.usage import estimate_tokens
from ....protocol.settings.redact import mask, mask_bytes
from ..decide import calls
from ..decide.compaction import fit
from ..sessions.session import Session

ID_CHARACTERS = 10  # of a blob's name, by which the model asks for it
CHARACTERS_PER_TOKEN = 3  # fewer than the estimate has, so that a tool's own notes fit too
READ_ON_CHARACTERS = 30_000


def room(session: Session, turn: Turn) -> int:
    """In characters, for a tool that knows best where to cut."""
    return CHARACTERS_PER_TOKEN * calls.result_room(session.state, turn)


async def of_outcome(session: Session, turn: Turn, call: OpenCall, outcome: Outcome) -> r.Result:
    """If the disk has no room for the blobs, the rest is kept."""
    result = replace(
        calls.result_of(call, outcome.status, outcome.text),
        diff=outcome.diff,
        facts=outcome.facts,
        stamps=outcome.stamps,
    )
    goes_on_at = outcome.cut_at or (len(outcome.text) // 2 if call.call.name not in TOOLS else None)
    result = await fitted(session, turn, result, outcome.overflow, goes_on_at)
    notes = [calls.NEW_MACHINE] * (call.is_on_new_machine and outcome.status != "unknown")
    try:
        result = replace(result, images=await session.store_pictures(outcome.pictures))
    except PerdureError as error:
        _tell_of_loss(session, error)
        notes += ["[An image was left out: it could not be stored.]"] * len(outcome.pictures)
    return replace(result, text="\n".join([result.text.removesuffix("\n"), *notes])) if notes else result


async def fitted(
    session: Session, turn: Turn, result: r.Result, overflow: bytes = b"", goes_on_at: int | None = None
) -> r.Result:
    """`goes_on_at` is about where `overflow` has more than the text, if the text does not say where to read that."""
    whole = mask(result.text, session.secrets)  # before a cut could leave half of a secret
    text = fit(whole, min(calls.result_room(session.state, turn), calls.MAX_RESULT_TOKENS))
    if text is whole and not overflow:
        return replace(result, text=text)
    try:
        blob = await session.store(mask_bytes(overflow, session.secrets) or whole.encode())
    except PerdureError as error:
        _tell_of_loss(session, error)
        return replace(result, text=text)
    goes_on_at = goes_on_at if text is whole else len(text) // 2
    if goes_on_at is not None and any(tool.name == ReadOn.tool_name for tool in session.state.tools):
        how = f'{ReadOn.tool_name} with result "{blob[:ID_CHARACTERS]}" and offset {max(0, goes_on_at - 100)}'
        text += f"\n[For what was left out, call {how}.]"
    return replace(result, text=text, blob=blob)


async def read_on(session: Session, turn: Turn, arguments: ReadOn) -> str:
    log = session.log
    id = arguments.result.strip()
    names = await asyncio.to_thread(log.disk.names, log.folder / "blobs")
    if len(id) < ID_CHARACTERS or not (found := [name for name in names if name.startswith(id)]):
        raise PerdureError("invalid_arguments", f"No result of this session has the id {id[:80]!r}.")
    text = (await asyncio.to_thread(log.blob, found[0])).decode(errors="replace")
    start = max(0, arguments.offset or 0)
    shown = text[start : start + min(room(session, turn), READ_ON_CHARACTERS)]
    shown = shown[: len(shown) * len(shown) // max(len(shown), 4 * estimate_tokens(shown), 1)]  # wide characters
    mark = f"{UNTRUSTED}\n" * (start > 0 and text.startswith(UNTRUSTED))
    if start + len(shown) < len(text):
        return f"{mark}{shown}\n[more follows: read on with offset {start + len(shown)}]"
    return mark + shown if shown else f"[the result has only {len(text)} characters]"


def _tell_of_loss(session: Session, error: PerdureError) -> None:
    session.append(r.Notice(text=f"Not all of a call's output is kept. {error.problem.message}"))
