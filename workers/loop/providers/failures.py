"""What went wrong with a request, as the loop needs to know it and as the user is told. No I/O.

A status alone misleads: servers report a spent quota as 400, a refused image as 404 or 500, and anything at all inside
a 200. So the first row of `_SIGNATURES` that matches the body decides, and the status only where none does.
"""

import re
import time
from collections.abc import Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any, Literal

from ....protocol.errors import Problem
from ....protocol.text import one_line, well_formed
from ..model import Cause, ModelError
from .loose import count, dumps, loads, mapping, mappings, storable, string

QUOTE_CHARS = 1000
MAX_ERROR_BYTES = 64 * 1024
MAX_WAIT_S = 7 * 86400.0
MIN_OUTPUT_TOKENS = 256  # where less room is left for the reply, it is the input that must shrink

_SEARCHED_CHARS = 4096

Kind = Literal["auth", "quota", "rate", "busy", "overflow", "output_cap", "image", "missing", "refused"]

# kind: the cause, the problem's type, what happened, what to do
_KINDS: dict[Kind, tuple[Cause, str, str, str]] = {
    "auth": (
        "auth",
        "auth_mismatch",
        "The model's server refused the key",
        "Check `model.api_key` (or `api_key_file`, `api_key_command`), and that it is a key for `model.base_url`.",
    ),
    "quota": (
        "quota",
        "quota_exceeded",
        "The account's quota or credit is used up",
        "Add credit or wait for the quota to renew, or name another model in `model.fallback`.",
    ),
    "rate": (
        "transient",
        "rate_limited",
        "The provider's rate limit was reached",
        "Wait and send the next message, or name another model in `model.fallback`.",
    ),
    "busy": (
        "transient",
        "model_unavailable",
        "The model's server failed or is busy",
        "Send the next message to try again, or name another model in `model.fallback`.",
    ),
    "overflow": (
        "overflow",
        "context_overflow",
        "The request is too large for the model",
        "Run `perdure sessions compact`, send less, or set `model.context_tokens` to what the server allows.",
    ),
    "output_cap": (
        "output_cap",
        "output_limit",
        "The request allows a longer reply than the provider does",
        "Lower `model.max_output_tokens`.",
    ),
    "image": (
        "image",
        "image_unsupported",
        "The model refused the request: image input unsupported",
        "Use a model that reads images, or send text only.",
    ),
    "missing": (
        "permanent",
        "model_not_found",
        "The server has no such model or address",
        "Check `model.name`, and that `model.base_url` is the API's address, which usually ends in /v1.",
    ),
    "refused": (
        "permanent",
        "model_refused",
        "The model's server refused the request",
        "Change the message or the `[model]` settings. `perdure sessions rewind` takes back a turn.",
    ),
}

# Searched in the message, type, code and details, in lower case. Order matters: limits on rate and money speak of
# tokens and of exceeding too, so they come before the loose phrases for an overflow.
_SIGNATURES: tuple[tuple[Kind, str], ...] = (
    ("rate", r"openrouter_in_flight_budget"),
    ("output_cap", r"can only afford [1-9]"),
    ("quota", r"perday|per[- ]day|daily (?:\w+ )?(?:limit|quota)|\blimit: 0\b"),
    ("overflow", r"request too large for|would exceed .{0,80}single request"),
    ("rate", r"perminute|please retry in \d"),
    ("quota", r"insufficient[_ ](?:quota|balance|credits?|funds)|exceeded your current quota|credit[_ ]balance"),
    ("quota", r"usage limit|billing_(?:error|hard_limit|not_active)|more credits|can only afford|spend(?:ing)? limit"),
    ("quota", r"key limit exceeded|out of credits|budget has been exceeded"),
    ("rate", r"rate[_ -]?limit|too many requests|resource[_ ]exhausted|throttl|tokens per min"),
    ("auth", r"(?:incorrect|invalid|missing|wrong|expired|no) (?:x-)?api[_ -]?key|invalid_api_key|api_key_invalid"),
    ("auth", r"api[_ -]?key (?:is |has )?(?:not valid|invalid|expired|missing)|token (?:is |has )?expired"),
    ("auth", r"authentication[_ ](?:error|fail)|invalid authentication|no auth credentials|permission_error"),
    ("auth", r"\bunauthori[sz]ed\b|\bunauthenticated\b|invalid (?:bearer|access) token"),
    ("refused", r"moderation|content[_ ](?:management )?(?:policy|filter)|\bflagged\b"),
    ("image", r"image_url.{0,40}(?:only supported|expected)|could not process image|untagged enum \w*requestcontent"),
    ("image", r"\b(?:images?|image_url|vision|multi-?modal)\b.{0,60}(?:not (?:supported|enabled|allowed)|unsupported)"),
    ("image", r"(?:not|n't|no endpoints found that) (?:support|accept).{0,40}\b(?:image|vision|multi-?modal)"),
    ("image", r"not a (?:multi-?modal|vision)|(?:unsupported|invalid)[_ ](?:content type.{0,20})?image|image_parse"),
    ("image", r"image.{0,40}(?:exceeds?|too large|not valid|does not match)|too many images|at most \d+ image"),
    (
        "output_cap",
        r"max_(?:completion_|output_)?tokens\W{0,3}(?:is too large|must be|: ?\d+ > |value|\(\d+\) exceeds)",
    ),
    ("output_cap", r"maximum allowed number of output tokens|range of max_tokens"),
    ("overflow", r"context[_ ](?:length|window|size|limit)|exceed_context_size|maximum (?:model|prompt) length"),
    (
        "overflow",
        r"(?:prompt|input|request|conversation)(?: is)?[_ ]too[_ ](?:long|large)|(?:entity|payload) too large",
    ),
    ("overflow", r"exceeds the maximum number of tokens|too many (?:input )?tokens|token limit|reduce the length"),
    ("overflow", r"max_new_tokens. must be <=|range of input length|prompt token count of"),
    ("busy", r"overloaded|maximum pending requests|loading model|unavailable_error"),
    ("missing", r"model_not_found|not_found_error|model.{0,80}(?:not found|does not exist)|not a valid model"),
    # llama.cpp answers these with 500, and would for ever.
    ("refused", r"failed to parse tool call arguments|requires --jinja|roles must alternate|jinja exception"),
)

_BY_STATUS: dict[int, Kind] = {
    200: "busy",  # an error inside an answer that had begun well
    401: "auth",
    402: "quota",
    403: "auth",
    404: "missing",
    405: "missing",
    408: "busy",
    409: "busy",
    413: "overflow",
    425: "busy",
    429: "rate",
    501: "missing",
}

_STATUS = (r"(?:^|\b(?:http|status|code|error)\W{1,3})([45]\d\d)\b",)
_WINDOW = (
    r'"n_ctx":(\d+)',
    r"(?:context|prompt|model) (?:length|size|window|limit)(?: is| of)?(?: only)? \(?(\d+)",
    r"\d+ (?:tokens )?> (\d+)",
    r"tokens allowed \((\d+)",
    r"\blimit(?: of|:)? (\d+)",
    r"with (\d+) maximum context",
    r"must be <= (\d+)",
)
# Of a request whose input and output cap are too large only together.
_INPUT = (
    r"(\d+) in (?:the messages|your prompt)",
    r"context limit: (\d+) \+",
    r"(?:has|contains) (\d+) input tokens",
    r"(\d+) of (?:text|tool|image) input",
    r"(\d+) `inputs` tokens",
)
_OUTPUT = (
    r"can only afford (\d+)",
    r"\d+ > (\d+)",
    r"(?:at most|less than or equal to|<=|maximum (?:value )?(?:is|of)) \W?(\d+)",
    r"range of max_tokens \D{0,12}\d+, ?(\d+)",
)
_DELAY = r'(?:(?:try again|retry) (?:in|after) |"retrydelay":")((?:\d+(?:\.\d+)? ?(?:ms|h|m|s))+)'
_UNITS_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


def classify(status: int, body: Any, headers: Mapping[str, str] | None = None) -> ModelError:
    """A refusal, or with status 200 an error inside an answer. `body` is what `parse` returns."""
    error = _innermost(storable(body))
    message = _message(error)
    text = f"{message[:_SEARCHED_CHARS]} {dumps(_labels(error)).decode()[:_SEARCHED_CHARS]}".lower()
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", " ".join(text.split()))
    wait_s = _retry_after(headers or {}, text)
    kind, limit = _with_limit(_kind(_meant(status, error, text), text, wait_s), text)
    cause, type, what, hint = _KINDS[kind]
    where = "" if status == 200 else f" (HTTP {status})"
    problem = Problem(type, f"{what}{where}: {quote(message) or 'it gave no reason.'}", hint)
    return ModelError(cause, problem, "cut" if status == 200 else "refused", wait_s, limit)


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
    return one_line(well_formed(text[:QUOTE_CHARS])) + "..." * (len(text) > QUOTE_CHARS)


def cut(message: str, hint: str = _KINDS["busy"][3]) -> ModelError:
    return ModelError("transient", Problem("model_unavailable", message, hint), "cut")


def too_large(what: str, limit: int) -> ModelError:
    return _unusable(f"The model's {what} is over the limit of {limit >> 20} MiB.", "Set `model.max_output_tokens`.")


def too_many(limit: int) -> ModelError:
    return _unusable(f"The model's reply has over {limit} calls or blocks.", "Set `model.max_output_tokens`.")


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


def _meant(status: int, error: dict[str, Any], text: str) -> int:
    """The status that an error inside an answer would have had, were it not too late for one."""
    if status != 200:
        return status
    named = count(error.get("code")) or count(error.get("status")) or _number(_STATUS, text)
    if 400 <= named < 600:
        return named
    return 400 if re.search(r"invalid_request_error|badrequesterror|invalid_argument", text) else 200


def _kind(status: int, text: str, wait_s: float) -> Kind:
    by_status = _BY_STATUS.get(status, "busy" if status >= 500 else "refused")
    kind = next((kind for kind, pattern in _SIGNATURES if re.search(pattern, text)), by_status)
    if status == 401 and kind not in ("quota", "image"):
        return "auth"
    if status == 402 and kind == "rate" and not wait_s:
        return "quota"
    if status == 429 and kind != "quota" and not re.search(r"request too large|single request", text):
        return "busy" if kind == "busy" else "rate"
    return kind


def _with_limit(kind: Kind, text: str) -> tuple[Kind, int]:
    if kind not in ("overflow", "output_cap"):
        return kind, 0
    if kind == "output_cap" and "context" not in text:
        return kind, _number(_OUTPUT, text)
    window = _number(_WINDOW, text)
    used = sum(int(n) for pattern in _INPUT for n in re.findall(pattern, text) if len(n) < 10)
    if used and window - used >= MIN_OUTPUT_TOKENS:
        return "output_cap", window - used
    return "overflow", window


def _number(patterns: tuple[str, ...], text: str) -> int:
    found = next(filter(None, (re.search(pattern, text) for pattern in patterns)), None)
    return (found and count(found[1])) or 0


def _retry_after(headers: Mapping[str, str], text: str) -> float:
    """The longest wait that was asked for, since each is a minimum."""
    waits = [_seconds(headers.get("Retry-After", "")), _seconds(headers.get("Retry-After-Ms", "")) / 1000]
    if delay := re.search(_DELAY, text):
        waits.append(sum(float(n) * _UNITS_S[unit] for n, unit in re.findall(r"([\d.]+) ?(ms|h|m|s)", delay[1])))
    return min(max(0.0, *waits), MAX_WAIT_S)


def _seconds(value: str) -> float:
    if re.fullmatch(r"\s*\d+(\.\d+)?\s*", value):
        return float(value)
    try:
        date = parsedate_to_datetime(value)
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0.0
