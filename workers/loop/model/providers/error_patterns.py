"""How providers word their refusals, and what each kind means. `failures` applies these tables."""

from typing import Literal

from .....protocol.session.records import Rejected
from ..interface import Cause

Kind = Literal[
    "auth", "quota", "rate", "busy", "overflow", "output_cap", "image", "bad_image", "missing",
    "policy", "reasoning", "responses_only", "no_tools", "effort", "refused",
]  # fmt: skip

_REFUSED: tuple[Cause, str, str] = ("permanent", "model_refused", "The model's server refused the request")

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
    "bad_image": ("image", "image_unsupported", "The model's server refused an image", "Send another, or text only."),
    "missing": (
        "permanent",
        "model_not_found",
        "The server has no such model or address",
        "Check `model.name`, and that `model.base_url` is the API's address, which usually ends in /v1.",
    ),
    "policy": (*_REFUSED, "Word it differently, or choose another model."),
    "reasoning": (*_REFUSED, "`perdure sessions compact` replaces the earlier replies with a summary."),
    "responses_only": (*_REFUSED, 'This model needs the Responses API: set `model.api` to "responses".'),
    "no_tools": (
        *_REFUSED,
        "Set `model.name` to a model that can call tools. If it can, llama.cpp needs --jinja, and vLLM "
        "--enable-auto-tool-choice and a --tool-call-parser.",
    ),
    "effort": (*_REFUSED, "Set `model.effort` to a level that this model has, or remove it."),
    "refused": (
        *_REFUSED,
        "Change the message or the `[model]` settings. `perdure sessions rewind` takes back a turn.",
    ),
}
REJECTED: dict[Kind, Rejected] = {"policy": "prompt", "bad_image": "images", "reasoning": "reasoning"}

# Searched in the message, type, code and details, in lower case. Order matters: limits on rate and money speak of
# tokens and of exceeding too, so they come before the loose phrases for an overflow.
PATTERNS: tuple[tuple[Kind, str], ...] = (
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
    ("bad_image", r"image_content_policy"),
    ("policy", r"content[_ ](?:management )?(?:policy|filter)|\bflagged (?:as|by|for)\b|bio_policy|policy_violation"),
    ("refused", r"moderation|\bflagged\b|unsupported_country"),
    # Signed reasoning holds for one account and, on newer models, one history.
    ("reasoning", r"invalid .?(?:signature|data).? in .?(?:redacted_)?thinking|invalid_encrypted_content"),
    ("reasoning", r"encrypted content .{0,120}could not be|provided without its required|items are not persisted"),
    ("responses_only", r"(?:use|only (?:supported|available) (?:in|on|via)) (?:the )?(?:/?v1/responses|responses api)"),
    (
        "no_tools",
        r"(?:not|n't|no endpoints found that) support (?:tool|function)|requires --(?:jinja|enable-auto-tool)",
    ),
    (
        "effort",
        r"reasoning[._ ]effort|output_config\.effort|effort (?:level|parameter)|not support thinking|thinking level",
    ),
    # One image that cannot be taken is not a model that takes none.
    ("bad_image", r"could not process image|image_parse|invalid[_ ](?:base64[_ ])?image|uploaded an unsupported image"),
    ("bad_image", r"image.{0,40}(?:exceeds?|too[_ ](?:large|small)|not (?:represent a )?valid|does not match)"),
    ("bad_image", r"unsupported mime type.{0,10}image/|image (?:format|type).{0,30}(?:not supported|unsupported)"),
    ("bad_image", r"too many images|at most [1-9]\d* image|unsupported[_ ]image[_ ](?:format|media|type)"),
    ("bad_image", r"(?:unable|failed|error) (?:to |while )?(?:process|load|decod|download).{0,20}\bimage"),
    ("image", r"image_url.{0,40}(?:only supported|expected)|untagged enum \w*requestcontent"),
    ("image", r"\b(?:images?|image_url|vision|multi-?modal)\b.{0,60}(?:not (?:supported|enabled|allowed)|unsupported)"),
    ("image", r"(?:not|n't|no endpoints found that) (?:support|accept).{0,40}\b(?:image|vision|multi-?modal)"),
    ("image", r"not a (?:multi-?modal|vision)|(?:unsupported|invalid)[_ ](?:content type.{0,20})?image"),
    ("image", r"at most 0 image|for image input"),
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
    (
        "missing",
        r"\bmodel\b.{0,80}(?:decommissioned|retired|no longer (?:available|supported)|not exist|end of its life)",
    ),
    ("missing", r"\bmodel\b.{0,80}(?:has been|was) (?:deprecated|shut down|removed)|(?:invalid|unknown)[_ ]model\b"),
    # llama.cpp answers these with 500, and would for ever.
    ("refused", r"failed to parse tool call arguments|roles must alternate|jinja exception"),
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
    410: "missing",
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
REGAINED = r"regain access on (\d{4}-\d\d-\d\d at \d\d:\d\d) utc"  # Anthropic's limits on spending
UNITS_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
