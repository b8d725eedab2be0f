"""What went wrong with a request, as the loop needs to know it and as the user is told. No I/O.

A status alone misleads: servers report a spent quota as 400, a refused image as 404 or 500, and anything at all inside
a 200. So the first row of `PATTERNS` that matches the body decides, and the status only where none does.
"""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from .....protocol.errors import Problem
from .....protocol.text import one_line, well_formed
from ..interface import ModelError
from .error_patterns import (
    BY_STATUS,
    DELAY,
    INPUT,
    KINDS,
    OUTPUT,
    PATTERNS,
    REGAINED,
    REJECTED,
    STATUS,
    UNITS_S,
    WINDOW,
    Kind,
)
from .loose_json import count, dumps, loads, mapping, mappings, storable, string

QUOTE_CHARS = 1000
MAX_ERROR_BYTES = 64 * 1024
MAX_WAIT_S = 7 * 86400.0
MAX_RESET_S = 366 * 86400.0
MIN_OUTPUT_TOKENS = 256  # where less room is left for the reply, it is the input that must shrink

_SEARCHED_CHARS = 4096


def classify(status: int, body: Any, headers: Mapping[str, str] | None = None) -> ModelError:
    """A refusal, or with status 200 an error inside an answer. `body` is what `parse` returns."""
    error = _innermost(storable(body))
    message = _message(error)
    text = f"{message[:_SEARCHED_CHARS]} {dumps(_labels(error)).decode()[:_SEARCHED_CHARS]}".lower()
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", " ".join(text.split()))
    wait_s = _retry_after(headers or {}, text)
    kind, limit = _with_limit(_kind(_intended_status(status, error, text), text, wait_s), text)
    cause, type, what, hint = KINDS[kind]
    if kind == "quota":
        wait_s = max(wait_s, _reset_s(error, headers or {}, text))
    where = "" if status == 200 else f" (HTTP {status})"
    said = quote(message) or "it gave no reason"
    problem = Problem(type, f"{what}{where}: {said}{'.' if said[-1].isalnum() else ''}", hint)
    return ModelError(cause, problem, "cut" if status == 200 else "refused", wait_s, limit, REJECTED.get(kind))


def parse(data: bytes) -> Any:
    """An error's body as JSON if it is that, and otherwise as text without markup."""
    try:
        return loads(data.removeprefix(b"\xef\xbb\xbf"))
    except ValueError:
        text = data[:MAX_ERROR_BYTES].decode(errors="replace").strip()
        return re.sub(r"<[^<>]*>", " ", text) if text.startswith("<") else text


def quote(said: str | bytes) -> str:
    text = said[: 4 * QUOTE_CHARS]
    text = " ".join((text if isinstance(text, str) else text.decode(errors="replace")).split())
    return one_line(well_formed(text[:QUOTE_CHARS])) + ("..." if len(text) > QUOTE_CHARS else "")


def cut(message: str, hint: str = KINDS["busy"][3]) -> ModelError:
    return ModelError("transient", Problem("model_unavailable", message, hint), "cut")


def too_large(what: str, limit: int) -> ModelError:
    return _unusable(f"The model's {what} is over the limit of {limit >> 20} MiB.", "Set `model.max_output_tokens`.")


def too_many(limit: int, what: str) -> ModelError:
    return _unusable(f"The model's reply has over {limit} {what}.", "Set `model.max_output_tokens`.")


def not_a_completion(head: bytes) -> ModelError:
    hint = "Check `model.provider`, and that `model.base_url` is the API's address, which usually ends in /v1."
    return _unusable(f"The server's answer is not a completion: {quote(head)}", hint)


def _unusable(message: str, hint: str) -> ModelError:
    return ModelError("permanent", Problem("invalid_reply", message, hint), "cut")


def _innermost(body: Any) -> dict[str, Any]:
    """The error object, whether the body is flat, nested, in a list, or only a string."""
    outer = next(iter(mappings(body)), None)
    if outer is None:
        return {"message": string(body)}
    error = outer.get("error")
    return mapping(error) or outer


def _message(error: dict[str, Any]) -> str:
    said = [error.get(key) for key in ("message", "error", "detail", "msg")]
    said = [_without_input(part) for part in said]
    said.append(mapping(error.get("metadata")).get("raw"))  # OpenRouter passes on what its own provider said
    texts = [part if type(part) is str else dumps(part).decode() for part in said if part]
    return ": ".join(texts) if texts or not any(error.values()) else dumps(error).decode()


def _without_input(part: Any) -> Any:
    """FastAPI's list of complaints echoes the request."""
    if type(part) is not list:
        return part
    return [{key: value for key, value in item.items() if key != "input"} for item in mappings(part)] or part


def _labels(error: dict[str, Any]) -> dict[str, Any]:
    """The fields that name an error. Others can echo the conversation, whose words must not decide anything."""
    labels = {key: error[key] for key in ("type", "code", "status", "n_ctx", "details") if key in error}
    return labels | {"source": error.get("limit_source") or mapping(error.get("metadata")).get("limit_source")}


def _intended_status(status: int, error: dict[str, Any], text: str) -> int:
    """The status that an error inside an answer would have had, were it not too late for one."""
    if status != 200:
        return status
    named = count(error.get("code")) or count(error.get("status")) or _number(STATUS, text)
    if 400 <= named < 600:
        return named
    return 400 if re.search(r"invalid_request_error|badrequesterror|invalid_argument", text) else 200


def _kind(status: int, text: str, wait_s: float) -> Kind:
    by_status = BY_STATUS.get(status, "busy" if status >= 500 else "refused")
    kind = next((kind for kind, pattern in PATTERNS if re.search(pattern, text)), by_status)
    if status == 401 and kind not in ("quota", "image", "bad_image"):
        return "auth"
    if status == 402 and kind == "rate" and not wait_s:
        return "quota"
    if status == 429 and kind != "quota" and not re.search(r"request too large|single request", text):
        return "busy" if kind == "busy" else "rate"
    if status in (502, 503, 504) and kind in ("auth", "missing", "refused"):  # the trouble is behind a gateway
        return "busy"
    if status >= 500 and kind == "policy":  # the filter failed, and has judged nothing
        return "busy"
    return kind


def _with_limit(kind: Kind, text: str) -> tuple[Kind, int]:
    if kind not in ("overflow", "output_cap"):
        return kind, 0
    window = _number(WINDOW, text)
    if kind == "output_cap" and not (window and "context" in text):
        return kind, _number(OUTPUT, text)
    used = sum(int(n) for pattern in INPUT for n in re.findall(pattern, text) if len(n) < 10)
    if used and window - used >= MIN_OUTPUT_TOKENS:
        return "output_cap", window - used
    return "overflow", window


def _number(patterns: tuple[str, ...], text: str) -> int:
    found = next(filter(None, (re.search(pattern, text) for pattern in patterns)), None)
    return (found and count(found[1])) or 0


def _retry_after(headers: Mapping[str, str], text: str) -> float:
    """The longest wait that was asked for, since each is a minimum."""
    waits = [_seconds(headers.get("Retry-After", "")), _seconds(headers.get("Retry-After-Ms", "")) / 1000]
    if delay := re.search(DELAY, text):
        waits.append(sum(float(n) * UNITS_S[unit] for n, unit in re.findall(r"([\d.]+) ?(ms|h|m|s)", delay[1])))
    return min(max(0.0, *waits), MAX_WAIT_S)


def _reset_s(error: dict[str, Any], headers: Mapping[str, str], text: str) -> float:
    """How long until a quota is renewed, or 0 if that is not known. OpenRouter names the millisecond."""
    passed_on = mapping(mapping(error.get("metadata")).get("headers"))
    stamp = str(headers.get("X-RateLimit-Reset") or passed_on.get("X-RateLimit-Reset"))
    at = int(stamp) / 1000 if re.fullmatch("[0-9]{13}", stamp) else 0.0
    if regained := re.search(REGAINED, text):
        with suppress(ValueError):
            at = datetime.strptime(regained[1], "%Y-%m-%d at %H:%M").replace(tzinfo=UTC).timestamp()
    return min(max(0.0, at - time.time()), MAX_RESET_S)


def _seconds(value: str) -> float:
    if re.fullmatch(r"\s*\d+(\.\d+)?\s*", value):
        return float(value)
    try:
        date = parsedate_to_datetime(value)
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0.0
