"""How providers word their refusals, and what each kind means. `failures` applies these tables."""

from typing import Literal

from ..model import Cause

Kind = Literal["auth", "quota", "rate", "busy", "overflow", "output_cap", "image", "missing", "refused"]

# kind: the cause, the problem's type, what happened, what to do
KINDS: dict[Kind, tuple[Cause, str, str, str]] = {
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
SIGNATURES: tuple[tuple[Kind, str], ...] = (
    ("rate", r"openrouter_in_flight_budget"),
    ("output_cap", r"can only afford [1-9]"),
    ("quota", r"perday|per[- ]day|daily (?:\w+ )?(?:limit|quota)|\blimit: 0(?!\.?\d)"),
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
    ("refused", r"moderation|content[_ ](?:management )?(?:policy|filter)|\bflagged\b|unsupported_country"),
    ("image", r"image_url.{0,40}(?:only supported|expected)|could not process image|untagged enum \w*requestcontent"),
    ("image", r"\b(?:images?|image_url|vision|multi-?modal)\b.{0,60}(?:not (?:supported|enabled|allowed)|unsupported)"),
    ("image", r"(?:not|n't|no endpoints found that) (?:support|accept).{0,40}\b(?:image|vision|multi-?modal)"),
    ("image", r"not a (?:multi-?modal|vision)|(?:unsupported|invalid)[_ ](?:content type.{0,20})?image|image_parse"),
    ("image", r"image.{0,40}(?:exceeds?|too large|not valid|does not match)|too many images|at most \d+ image"),
    ("image", r"(?:unable|failed|error) (?:to |while )?(?:process|load|decod|download).{0,20}\bimage|for image input"),
    ("image", r"content\W{0,3}(?:must|should) be a (?:valid )?string"),  # a message with an image is a list of parts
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
    ("overflow", r"\b(?:prompt|input)\b.{0,40}\bexceed.{0,40}(?:length|tokens|context)"),
    ("overflow", r"content\W{1,4}string too long|too large to process|too many total text bytes"),
    ("busy", r"overloaded|maximum pending requests|loading model|unavailable_error"),
    ("missing", r"model_not_found|not_found_error|model.{0,80}(?:not found|does not exist)|not a valid model"),
    # llama.cpp answers these with 500, and would for ever.
    ("refused", r"failed to parse tool call arguments|requires --jinja|roles must alternate|jinja exception"),
)

BY_STATUS: dict[int, Kind] = {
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

STATUS = (r"(?:^|\b(?:http|status|code|error)\W{1,3})([45]\d\d)\b",)
WINDOW = (
    r'"n_ctx":(\d+)',
    r"(?:context|prompt|model) (?:length|size|window|limit)(?: is| of)?(?: only)? \(?(\d+)",
    r"\b\d+ (?:tokens )?> (\d+)",
    r"tokens allowed \((\d+)",
    r"\blimit(?: of|:)? (\d+)",
    r"with (\d+) maximum context",
    r"must be <= (\d+)",
)
# Of a request whose input and output cap are too large only together.
INPUT = (
    r"\b(\d+) in (?:the messages|your prompt)",
    r"context limit: (\d+) \+",
    r"(?:has|contains) (\d+) input tokens",
    r"\b(\d+) of (?:text|tool|image) input",
    r"\b(\d+) `inputs` tokens",
)
OUTPUT = (
    r"can only afford (\d+)",
    r"\b\d+ > (\d+)",
    r"(?:at most|less than or equal to|<=|maximum (?:value )?(?:is|of)) \W?(\d+)",
    r"range of max_tokens \D{0,12}\d+, ?(\d+)",
)
DELAY = r'(?:(?:try again|retry) (?:in|after) |"retrydelay":")((?:\d+(?:\.\d+)? ?(?:ms|h|m|s))+)'
UNITS_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
