"""What a confused client might write."""

import json

from hypothesis import strategies as st

# Without `command` and `url`: no made-up MCP server may be started or called.
FIELDS = """sessionId cwd mcpServers prompt type text data mimeType uri resource blob name args env value
    systemPrompt mode content _meta append configId modeId expectedRunId cursor replayFrom idempotencyKey
    protocolVersion info speaker goose customNotifications session notices"""
WORDS = "text image resource resource_link http stdio start append override approval model ask image/png / ../x"

_TEXT = st.text(st.characters(exclude_categories=()), max_size=12) | st.sampled_from(WORDS.split())
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | _TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(FIELDS.split()), inner, max_size=4),
    max_leaves=10,
)
CHANGES = st.dictionaries(st.sampled_from(FIELDS.split()), JSON, max_size=2)

_MESSAGES = st.fixed_dictionaries(
    {}, optional={"jsonrpc": st.just("2.0") | JSON, "id": JSON, "method": JSON, "params": JSON, "result": JSON}
).map(lambda message: json.dumps(message).encode())
_DAMAGED = st.builds(
    lambda line, at, junk: line[:at] + junk + line[at + 1 :], _MESSAGES, st.integers(0, 80), st.binary(max_size=2)
)
LINES = (st.binary() | _MESSAGES | _DAMAGED).map(lambda line: line.replace(b"\n", b" "))
