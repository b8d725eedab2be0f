"""`POST /hooks/NAME`. The signature is all that lets a delivery in, and nothing reaches the loop without one."""

import asyncio
import base64
import hashlib
import hmac
import logging
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from math import inf

import msgspec
from aiohttp import web
from standardwebhooks import Webhook, WebhookVerificationError

from ....protocol.errors import PerdureError
from ....protocol.messages.routines import MAX_PAYLOAD_BYTES, Accepted, Deliver
from ....protocol.paths import Home
from ....protocol.routines.routine import Routine, is_routine_name
from ....protocol.store import routine_file
from ....protocol.text import well_formed
from .bodies import invalid, json_response, parse_json, read_bytes, read_label
from .server import SERVER

PREFIX = "/hooks/"
GITHUB = "X-Hub-Signature-256"
STANDARD = "webhook-signature"
ANSWER_S = 8.0  # GitHub gives up after 10
LOG_APART_S = 60.0  # two lines about the same answer to one webhook's deliveries

_EVENT = re.compile(r"[A-Za-z0-9_.:/-]{1,80}")  # it is shown to the model, and GitHub does not sign it

routes = web.RouteTableDef()
log = logging.getLogger(__name__)
_told: dict[tuple[str, str], float] = {}


@routes.post(PREFIX + "{name}")
@routes.post(PREFIX + "{name}/")
async def deliver(request: web.Request) -> web.Response:
    server = request.app[SERVER]
    name = request.match_info["name"]
    if GITHUB not in request.headers and STANDARD not in request.headers:
        raise _refusal("The delivery has no signature.", f"Send {GITHUB}, or the headers of Standard Webhooks.")
    routine, secret = await asyncio.to_thread(_find, server.home, name)
    try:
        delivery = _checked(request, name, secret, bytes(await read_bytes(request, MAX_PAYLOAD_BYTES)))
        if not routine.hears(delivery.event):
            _tell_owner(name, "ignored", f"Its event is {delivery.event!r}.")
            return json_response({"status": "ignored", "event": delivery.event})
        accepted = await server.ask(delivery, Accepted, ANSWER_S)
    except PerdureError as error:
        _tell_owner(name, f"refused ({error.problem.type})", error.problem.message)
        raise
    return json_response({"status": "repeated" if accepted.is_repeat else "accepted", "key": accepted.key}, 202)


def _checked(request: web.Request, name: str, secret: str, body: bytes) -> Deliver:
    if is_standard := STANDARD in request.headers:
        _check_standard(secret, body, request.headers)
    else:
        _check_github(secret, body, request.headers[GITHUB])
    payload = _payload(body, request.content_type)
    event = _event(payload, "" if is_standard else request.headers.get("X-GitHub-Event", ""))
    id = read_label(request, "webhook-id" if is_standard else "X-GitHub-Delivery") or hashlib.sha256(body).hexdigest()
    return Deliver(name, id, event, msgspec.json.encode(payload).decode())


def _tell_owner(name: str, answer: str, why: str) -> None:
    """Or a wrong secret or filter would look like a sender that has nothing to send."""
    if time.monotonic() > _told.get((name, answer), -inf) + LOG_APART_S:
        _told[name, answer] = time.monotonic()
        level = logging.INFO if answer == "ignored" else logging.WARNING
        log.log(level, "a delivery to %s was %s. %s", name, answer, why, extra={"routine": name})


def _find(home: Home, name: str) -> tuple[Routine, str]:
    """Nobody is known yet, so an error says nothing of the file."""
    try:
        routine = routine_file.read(home, name) if is_routine_name(name) else None
        if routine and routine.webhook:
            return routine, routine_file.secret(home, name, routine)
    except PerdureError:
        hint = "Its owner can see why with `perdure routine show`."
        raise PerdureError("unavailable", "This webhook cannot take deliveries now.", hint) from None
    raise PerdureError("not_found", f"There is no webhook {name[:80]!r}.")


def _check_github(secret: str, body: bytes, given: str) -> None:
    expected = f"sha256={hmac.digest(secret.encode(), body, 'sha256').hex()}"
    if not hmac.compare_digest(well_formed(given).strip().lower().encode(), expected.encode()):
        raise _refusal("The signature does not match.")


def _check_standard(secret: str, body: bytes, headers: Mapping[str, str]) -> None:
    """The key is the secret in base64, as the standard has it, or else its own bytes."""
    keys = [secret.encode()]
    with suppress(ValueError):  # strictly, since the library would drop what is not base64, and keep too little
        encoded = secret.removeprefix("whsec_").rstrip("=")
        keys.append(base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True))
    for key in filter(None, keys):
        try:
            Webhook(key).verify(body, dict(headers), json_parse=False)
            return
        except (WebhookVerificationError, ValueError) as error:
            why = str(error).lower()
    raise _refusal(f"The delivery is refused: {why}.", "Its timestamp must be within five minutes of this host's time.")


def _payload(body: bytes, content_type: str) -> object:
    """It is encoded again, which leaves it one line with every control character escaped."""
    if content_type == "application/x-www-form-urlencoded" and body.startswith(b"payload="):
        raise invalid("The body is a form, not JSON.", "Set the webhook's content type to application/json.")
    return parse_json(body, object)


def _event(payload: object, github_event: str) -> str:
    """GitHub's, with its action; or the `type` of the payload."""
    fields = payload if isinstance(payload, dict) else {}
    parts = (github_event, fields.get("action")) if github_event else (fields.get("type"),)
    return ".".join(part for part in parts if isinstance(part, str) and _EVENT.fullmatch(part))


def _refusal(message: str, hint: str = "`perdure routine show NAME --secret` prints the secret.") -> PerdureError:
    return PerdureError("unauthorized", message, hint)
