"""Names, schemas and results: the pure parts."""

import base64
import re

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perdure.protocol.session.tools import TOOLS
from perdure.protocol.settings import Server
from perdure.workers.vm.mcp.catalog import Catalog
from perdure.workers.vm.mcp.masking import Mask
from perdure.workers.vm.mcp.names import alias
from perdure.workers.vm.mcp.results import outcome_of
from perdure.workers.vm.mcp.schemas import Unusable, adapt

NO_MASK = Mask(Server())
TEXT, NUMBER = {"type": "string"}, {"type": "number"}
PNG = base64.b64encode(b"\x89PNG\r\n\x1a\nrest").decode()
WORDS = "type object array properties required items anyOf allOf $ref $defs # #/$defs/type text data resource \ud800"

words = st.sampled_from(WORDS.split())
anything = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.floats() | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=4),
    max_leaves=12,
)
names = st.text("ab_.1é ", max_size=4) | st.text("ab", min_size=60, max_size=70)


@settings(deadline=None)
@given(st.sets(st.tuples(names, names), max_size=20))
def test_aliases_are_distinct_and_valid_for_every_provider(pairs):
    aliases = {alias(server, tool) for server, tool in pairs}
    assert len(aliases) == len(pairs) and not aliases & TOOLS.keys()
    assert all(re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", each) for each in aliases)


def test_plain_names_are_kept_and_the_separator_cannot_be_forged():
    assert alias("my_files-2", "read__all") == "my_files-2__read__all"
    assert len({alias("a__b", "c"), alias("a", "b__c"), alias("a_", "c"), alias("a", "_c")}) == 4


def test_alternatives_and_references_at_the_top_become_one_object():
    by_id = {"properties": {"key": NUMBER, "kind": TEXT}, "required": ["key", "kind"]}
    by_name = {"properties": {"key": TEXT, "kind": TEXT}, "required": ["kind"]}
    assert adapt({"anyOf": [{"$ref": "#/$defs/id"}, by_name], "$defs": {"id": by_id}}) == {
        "type": "object",
        "properties": {"key": {"anyOf": [NUMBER, TEXT]}, "kind": TEXT},
        "required": ["kind"],
        "$defs": {"id": by_id},
    }


def test_old_drafts_and_loose_habits_are_mended():
    loose = {"all": {"type": "array", "required": True, "description": None}, "pair": {"items": [TEXT, NUMBER]}}
    same = {"type": {"pattern": r"\p{L}", "default": None}, "tree": {"$ref": "#"}}
    assert adapt({"properties": loose | same, "required": None})["properties"] == {
        "all": {"type": "array", "items": {}},
        "pair": {"prefixItems": [TEXT, NUMBER]},
        **same,
    }


@pytest.mark.parametrize(
    ("schema", "why"),
    [
        ({"type": "array"}, "does not describe an object"),
        ({"properties": {"a": {"type": "str"}}}, r"not valid at \$.properties.a.type"),
        ({"properties": {"a": {"$ref": "other.json"}}}, "refers to other.json"),
        ({"$ref": "#"}, "refers to itself"),
        ({"description": "x" * 70_000}, "longer"),
        (msgspec.json.decode('{"not":' * 200 + "{}" + "}" * 200), "nested"),
    ],
)
def test_a_schema_beyond_repair_is_refused_with_its_reason(schema, why):
    with pytest.raises(Unusable, match=why):
        adapt(schema)


@settings(deadline=None)
@given(anything, anything)
def test_whatever_a_server_sends_fits_a_frame(first, second):
    catalog = Catalog("server", NO_MASK, {})
    catalog.add([first, {"name": "t\ud800", "description": first, "inputSchema": second}])
    outcome = outcome_of({"content": first, "structuredContent": second}, NO_MASK)
    assert catalog.entries or catalog.notices
    assert msgspec.msgpack.encode([outcome, catalog.notices, [entry.tool for entry in catalog.entries.values()]])


def test_every_kind_of_content_is_shown_or_named():
    content = [
        {"type": "image", "mimeType": "image/jpeg", "data": PNG},
        {"type": "image", "mimeType": "image/svg+xml", "data": "PHN2Zy8+"},
        {"type": "image", "data": "é"},
        {"type": "audio", "mimeType": "audio/wav", "data": "AAAA"},
        {"type": "resource", "resource": {"uri": "a://text", "text": "words"}},
        {"type": "resource", "resource": {"uri": "a://picture", "blob": PNG}},
        {"type": "resource_link", "uri": "a://link", "name": "far"},
    ]
    outcome = outcome_of({"content": content, "structuredContent": {"n": 1}, "isError": True}, NO_MASK)
    assert outcome.status == "error" and [picture.mime for picture in outcome.pictures] == ["image/png"] * 2
    for part in ("image/svg+xml", "not valid base64", "3 bytes of audio/wav", "words", "a://link] far", '{"n": 1}'):
        assert part in outcome.text
    assert len(outcome_of({"content": content[:1] * 20}, NO_MASK).pictures) == 8


@pytest.mark.parametrize(
    ("text", "structured"), [('{"a":1}', {"a": 1}), ("hi", {"result": "hi"}), ("3", {"result": 3})]
)
def test_structured_content_is_not_said_twice(text, structured):
    result = {"content": [{"type": "text", "text": text}], "structuredContent": structured}
    assert outcome_of(result, NO_MASK).text == text


def test_secrets_in_addresses_are_masked_and_short_values_are_not():
    env = {"DATABASE": "postgres://me:long-password@db/x", "USE_AUTH": "true"}
    mask = Mask(Server(url="http://127.0.0.1/mcp?api_key=long-query-key", env=env))
    assert mask("long-password long-query-key true") == "[masked: password] [masked: api_key] true"
