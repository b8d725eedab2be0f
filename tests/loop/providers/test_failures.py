"""Providers' refusals, each as its class and the limit that it names."""

# ruff: noqa: E501 (one refusal a line)

import time
from email.utils import formatdate

import pytest

from perdure.workers.loop.model.providers.failures import classify, parse

INVALID = "invalid_request_error"


def said(message, type=INVALID, **fields):
    return {"error": {"message": message, "type": type, **fields}}


def google(code, status, message, *details):
    return [{"error": {"code": code, "status": status, "message": message, "details": list(details)}}]


def quota_id(name):
    return {"violations": [{"quotaId": f"GenerateRequests{name}PerProjectPerModel"}]}


SPENT = "You exceeded your current quota, please check your plan and billing details."
WINDOW = "This model's maximum context length is 8192 tokens."

# status, body, limit
OVERFLOW = [
    (400, said(f"{WINDOW} However, your messages resulted in 9000 tokens.", code="context_length_exceeded"), 8192),
    (400, said("Too big.", code="context_length_exceeded"), 0),
    (400, said("Your input exceeds the context window of this model."), 0),
    (429, said("Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 45000.", code="rate_limit_exceeded"), 30000),
    (413, said("Request too large for model `x` on tokens per minute (TPM): Limit 6000, Requested 9000", "tokens"), 6000),
    (400, said("prompt is too long: 210,000 tokens > 200,000 maximum"), 200000),
    (400, said("input length and `max_tokens` exceed context limit: 199990 + 8192 > 200000"), 200000),
    (413, said("Request exceeds the maximum allowed number of bytes.", "request_too_large"), 0),
    (413, "<html><h1>413 Request Entity Too Large</h1></html>", 0),
    (400, said("This endpoint's maximum context length is 32768 tokens. However, you requested about 40000"), 32768),
    (400, said("request exceeds the available context size", "exceed_context_size_error", n_prompt_tokens=5000, n_ctx=4096), 4096),
    *((status, said("Context size has been exceeded.", "server_error", code=500), 0) for status in (200, 400, 500)),
    (400, said(f"{WINDOW} However, your prompt contains at least 8193 input tokens.", "BadRequestError"), 8192),
    (400, {"object": "error", "message": f"{WINDOW} (9000 in the messages, 100 in the completion)"}, 8192),
    (400, {"error": "prompt too long; exceeded max context length by 512 tokens"}, 0),
    (400, google(400, "INVALID_ARGUMENT", "The input token count (9) exceeds the maximum number of tokens allowed (8)."), 8),
    (400, said(WINDOW, code=INVALID), 8192),
    (400, said("Provider returned error", metadata={"raw": "prompt is too long: 9 tokens > 8 maximum"}), 8),
    (400, said("Input is too long for requested model."), 0),
    (400, said("Input tokens exceed the configured limit of 272000 tokens. Your messages resulted in 300000 tokens."), 272000),
    (400, said("Prompt exceeds max length", code="1261"), 0),
    (400, said("Invalid 'messages[1].content': string too long.", code="string_above_max_length"), 0),
    (500, said("input (9000 tokens) is too large to process. increase the physical batch size", "server_error"), 0),
    (400, said("This model's maximum prompt length is 131072 but the request contains 140000 tokens."), 131072),
]  # fmt: skip
OUTPUT_CAP = [
    (400, said("input length and `max_tokens` exceed context limit: 195000 + 8192 > 200000"), 5000),
    (400, {"object": "error", "message": f"{WINDOW} (5000 in the messages, 4000 in the completion)"}, 3192),
    (400, said(f"'max_tokens' is too large: 8000. {WINDOW} and your request has 192 input tokens"), 8000),
    (400, said(f"{WINDOW} You requested about 9192 (1000 of text input, 192 of tool input, 8000 in the output)"), 7000),
    (400, said("max_tokens: 16384 > 4096, which is the maximum allowed number of output tokens for claude"), 4096),
    (400, said("max_tokens is too large: 99999. This model supports at most 16384 completion tokens"), 16384),
    (400, said("`max_tokens` must be less than or equal to `8192`, which is less than the `context_window`"), 8192),
    (400, said("Invalid max_tokens value, the valid range of max_tokens is [1, 8192]"), 8192),
    (402, said("This request requires more credits, or fewer max_tokens. You requested up to 9000 tokens, but can only afford 1234."), 1234),
]  # fmt: skip
OTHERS = {
    "image_unsupported": [
        (400, said("Invalid content type. image_url is only supported by certain models.")),
        (400, said("Could not process image")),
        (400, said("messages.0.content.1: At least one of the image dimensions exceed max allowed size: 8000 pixels")),
        (400, said("messages.0.content.1.image.source.base64: image exceeds 5 MB maximum")),
        (404, said("No endpoints found that support image input", code=404)),
        (500, said("image input is not supported - hint: you may need to provide the mmproj", "server_error")),
        (400, said("my-model is not a multimodal model", "BadRequestError")),
        (400, {"error": "this model does not support image input"}),
        (400, google(400, "INVALID_ARGUMENT", "Image input modality is not enabled for this model")),
        (400, said("Failed to deserialize: unknown variant `image_url`, expected `text` at line 1")),
        (422, "data did not match any variant of untagged enum ChatCompletionRequestContent"),
        (200, said("This model doesn't support vision.")),
        (400, said("Unable to process input image. Please retry")),
        (400, said("messages[1].content must be a string")),
        (500, {"error": "this model is missing data required for image input"}),
    ],
    "auth_mismatch": [
        (401, said("Incorrect API key provided: sk-ab***cd.")),
        (401, said("Invalid Authentication")),
        (401, said("invalid x-api-key", "authentication_error")),
        (403, said("Your key cannot use this resource.", "permission_error")),
        (401, said("No auth credentials found", code=401)),
        (401, said("Invalid API Key", "authentication_error")),
        (401, {"error": "Unauthorized"}),
        (401, {"error": "unauthorized"}),
        (400, google(400, "INVALID_ARGUMENT", "API key not valid.", {"reason": "API_KEY_INVALID"})),
        (401, said("Authentication Fails, Your api key is invalid")),
        (200, said("invalid x-api-key", "authentication_error")),
        (200, {"error": {"message": "Who are you?", "code": "401"}}),
        (200, {"error": "HTTP 401: go away"}),
        (401, ""),
        (403, said("Forbidden")),
    ],
    "rate_limited": [
        (429, said("Rate limit reached for gpt-4o on tokens per min (TPM): Limit 30000, Used 29000.")),
        (429, said("This request would exceed your rate limit. Reduce the prompt length.", "rate_limit_error")),
        (429, said("Too many tokens, please wait before trying again.")),
        (200, {"error": {"message": "Slow down", "code": 429}}),
        (429, google(429, "RESOURCE_EXHAUSTED", f"{SPENT} Please retry in 7s.", quota_id("PerMinute"))),
        (429, said("Rate Limit Reached")),
        (429, said("Too fast. Limit: 0.5 requests a second")),
    ],
    "quota_exceeded": [
        (429, said(SPENT, "insufficient_quota")),
        (429, said("No.", code="credit_balance_exhausted")),
        (400, said("Your credit balance is too low to access the Anthropic API.")),
        (400, said("You have reached your specified API usage limits.")),
        (400, said("You have reached your specified workspace API usage limits.")),
        (402, said("Pay.", "billing_error")),
        (402, said("This request requires more credits, or fewer max_tokens. You can only afford 0.")),
        (429, said("Rate limit exceeded: free-models-per-day", code=429)),
        (402, said("Budget in use.", metadata={"limit_source": "openrouter_in_flight_budget"})),
        *((429, {"error": f"you have reached your {span} usage limit"}) for span in ("session", "weekly", "hourly")),
        (429, google(429, "RESOURCE_EXHAUSTED", f"{SPENT} Please retry in 7s.", quota_id("PerDay"))),
        (429, google(429, "RESOURCE_EXHAUSTED", f"{SPENT} limit: 0. Please retry in 7s.", quota_id("PerMinute"))),
        (402, said("Insufficient Balance")),
    ],
    "model_unavailable": [
        *((status, said("Overloaded", "overloaded_error")) for status in (200, 529)),
        (503, said("Loading model", "unavailable_error")),
        (503, {"error": "server busy, please try again.  maximum pending requests exceeded"}),
        (503, {"error": "Server overloaded, please retry shortly"}),
        (503, said("Server Overloaded")),
        (503, said("The moderation service is temporarily unavailable")),
        (500, said("The content filter failed to run.")),
        (502, "<html>Bad Gateway</html>"),
        (503, said("The model x was not found on any ready replica")),
        (500, said("context deadline exceeded", "api_error")),
        (408, said("Timed out.")),
        (200, said("Internal server error", "api_error")),
    ],
    "model_not_found": [
        (404, said("The model `x` does not exist", code="model_not_found")),
        (404, "404 page not found"),
    ],
    "model_refused": [
        (400, said("bad request")),
        (400, said("Invalid 'tools[0].function.name': string too long.", code="string_above_max_length")),
        (403, said("Country, region, or territory not supported", code="unsupported_country_region_territory")),
        (403, said("Your input was flagged by moderation", code=403, metadata={"flagged_input": "my rate limit"})),
        (200, said("content policy", code=400)),
        (500, said("Failed to parse tool call arguments as JSON", "server_error")),
        (400, said("Function call is missing a thought_signature.")),
        (422, {"detail": [{"loc": ["body", "tools"], "msg": "Extra inputs", "input": "an invalid api key"}]}),
    ],
}
CAUSES = dict(zip(OTHERS, ["image", "auth", "transient", "quota", "transient", "permanent", "permanent"], strict=True))


@pytest.mark.parametrize(("status", "body", "limit"), OVERFLOW)
def test_a_request_that_must_shrink_is_an_overflow_with_the_window_that_was_named(status, body, limit):
    error = classify(status, body)
    assert (error.cause, error.problem.type, error.limit) == ("overflow", "context_overflow", limit)


@pytest.mark.parametrize(("status", "body", "limit"), OUTPUT_CAP)
def test_a_request_whose_input_fits_needs_only_a_lower_output_cap(status, body, limit):
    error = classify(status, body)
    assert (error.cause, error.limit) == ("output_cap", limit)


@pytest.mark.parametrize(("type", "status", "body"), [(type, *row) for type, rows in OTHERS.items() for row in rows])
def test_a_refusal_is_known_by_its_words_before_its_status(type, status, body):
    error = classify(status, body)
    assert (error.problem.type, error.cause) == (type, CAUSES[type])
    assert error.reached == ("cut" if status == 200 else "refused")


def test_a_temporary_budget_is_retried_only_when_a_wait_is_named():
    body = said("Budget in use.", limit_source="openrouter_in_flight_budget")
    assert (classify(402, body, {"Retry-After": "3"}).cause, classify(402, body).cause) == ("transient", "quota")


@pytest.mark.parametrize(
    ("headers", "message", "seconds"),
    [
        ({"Retry-After": "5"}, "", 5),
        ({"Retry-After": "3600"}, "Please try again in 2s.", 3600),
        ({"Retry-After-Ms": "1500"}, "", 1.5),
        ({"Retry-After": "Thu, 01 Jan 1970 00:00:00 GMT"}, "", 0),
        ({"Retry-After": "soon"}, "", 0),
        ({}, "Please try again in 1m30.5s.", 90.5),
        ({}, "Please try again in 250ms.", 0.25),
        ({}, "Please retry after 20 seconds.", 20),
    ],
)
def test_the_wait_is_the_longest_that_was_asked_for(headers, message, seconds):
    assert classify(429, said(message), headers).retry_after_s == seconds


def test_the_reset_of_a_quota_is_found_where_its_provider_puts_it():
    hour_s, hence = 3600, time.time() + 3600
    regained = time.strftime("You will regain access on %Y-%m-%d at %H:%M UTC.", time.gmtime(hence))
    reset = {"X-RateLimit-Reset": str(int(1000 * hence))}
    daily = "Rate limit exceeded: free-models-per-day"
    errors = [
        classify(400, said(f"You have reached your specified API usage limits. {regained}")),
        classify(429, {"error": {"message": daily, "metadata": {"headers": reset}}}),
        classify(429, said(daily), reset),
    ]
    assert all(error.cause == "quota" and error.retry_after_s == pytest.approx(hour_s, abs=120) for error in errors)
    assert classify(429, said(daily), {"X-RateLimit-Reset": "soon"}).retry_after_s == 0


def test_a_wait_may_be_a_date():
    date = formatdate(time.time() + 3600, usegmt=True)
    assert classify(429, "", {"Retry-After": date}).retry_after_s == pytest.approx(3600, abs=60)


def test_the_message_quotes_the_provider_briefly_and_harmlessly():
    message = classify(500, parse(b"<p>image input is\nnot supported\x1b[2J</p>" + b"x" * 50_000)).problem.message
    assert "image input unsupported" in message and "image input is not supported" in message
    assert len(message) < 1200 and message.isprintable()


@pytest.mark.parametrize(
    ("message", "rejected", "advice"),
    [
        ("Could not process image", "images", "another"),
        ("image dimensions exceed max allowed size for many-image requests: 2000 pixels", "images", "another"),
        ("You uploaded an unsupported image. Please make sure it is png, jpeg, gif or webp.", "images", "another"),
        ("At most 1 image(s) may be provided in one request.", "images", "another"),
        ("Unsupported MIME type: image/gif", "images", "another"),
        ("At most 0 image(s) may be provided in one request.", None, "reads images"),
        ("this model does not support image input", None, "reads images"),
        ("The response was filtered due to the prompt triggering Azure OpenAI's content management policy.", "prompt", "differently"),
        ("Item 'rs_1' of type 'reasoning' was provided without its required following item.", "reasoning", "compact"),
        ("Function tools with reasoning_effort are not supported for x in /v1/chat/completions. To use function tools, use /v1/responses", None, "model.api"),
        ("library/bare:latest does not support tools", None, "can call tools"),
        ('"smol" does not support thinking', None, "model.effort"),
        ("Unsupported value: 'reasoning.effort' does not support 'minimal' with this model.", None, "model.effort"),
    ],
)  # fmt: skip
def test_a_refusal_names_the_part_that_was_rejected_and_the_setting_that_helps(message, rejected, advice):
    error = classify(400, said(message))
    assert error.rejected == rejected and advice in error.problem.hint
