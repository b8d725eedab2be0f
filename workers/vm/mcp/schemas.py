"""A tool's input schema, in a form that providers accept. One that they refuse would fail every request."""

import json
from collections.abc import Container
from hashlib import sha256
from typing import Any
from urllib.parse import unquote

from jsonschema import Draft7Validator

from ....protocol.text import well_formed

MAX_DEPTH = 48
MAX_CHARACTERS = 64 * 1024
MAX_MERGES = 256

Schema = dict[str, Any]

# Not `check_schema`, which would take patterns for Python's; they are JavaScript's. Draft 7's is five times as fast to
# apply as the latest, and needs only to learn where that has more schemas.
_DRAFT_7 = Draft7Validator.META_SCHEMA
_NEWER = {"$defs": "definitions", "dependentSchemas": "definitions", "prefixItems": "allOf"}
_KEYWORDS = _DRAFT_7["properties"] | {new: _DRAFT_7["properties"][like] for new, like in _NEWER.items()}
_METASCHEMA = Draft7Validator(
    {"type": _DRAFT_7["type"], "definitions": _DRAFT_7["definitions"], "properties": _KEYWORDS}
)
_CHOICES = ("anyOf", "oneOf")
_NOT_AT_THE_TOP = {*_CHOICES, "allOf", "$ref", "$schema", "$id", "enum", "const", "not", "if", "then", "else"}
_HOLD_A_MAP = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_HOLD_A_LIST = (*_CHOICES, "allOf", "prefixItems")
_HOLD_ONE = ("items", "additionalProperties", "contains", "propertyNames", "not", "if", "then", "else")
_FLAGS_OF_OLD_DRAFTS = ("required", "exclusiveMinimum", "exclusiveMaximum")


class Unusable(Exception):
    """Says why, as the end of a sentence that begins "its schema"."""


def adapt(schema: Any) -> Schema:
    """The result may allow more than the original did: the server still checks its own arguments."""
    original = _storable({} if schema is None else schema)
    _modernise(original)
    if error := next(_METASCHEMA.iter_errors(original), None):
        raise Unusable(f"is not valid at {error.json_path}: {error.message[:200]}")
    adapted = _Flattener(original).flatten(original)
    if "object" not in adapted.get("type", "object"):
        raise Unusable("does not describe an object")
    adapted["type"] = "object"
    parts = {id(part): part for part in _parts(adapted)}
    for reference in dict.fromkeys(part["$ref"] for part in parts.values() if "$ref" in part):
        _resolve(adapted, parts, reference)
    return adapted


def digest(schema: Any) -> bytes:
    try:
        return sha256(json.dumps(schema).encode()).digest()
    except (ValueError, RecursionError):
        raise Unusable(f"is nested more than {MAX_DEPTH} deep") from None


def _storable(schema: Any) -> Any:
    """A copy that fits a frame. Numbers are clamped: the maximum of an unsigned integer is no reason to lose a tool."""
    level = [schema]
    for _ in range(MAX_DEPTH):
        holders = [each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list)]
        level = [item for holder in holders for item in holder]
    if level:
        raise Unusable(f"is nested more than {MAX_DEPTH} deep")
    text = well_formed(json.dumps(schema, ensure_ascii=False))
    if len(text) > MAX_CHARACTERS:
        raise Unusable(f"is longer than {MAX_CHARACTERS} characters")
    return json.loads(
        text, parse_int=lambda digits: max(-(2**63), min(int(digits), 2**63 - 1)), parse_constant=lambda _: None
    )


def _parts(schema: Any) -> list[Schema]:
    """The schema and every schema inside it."""
    if not isinstance(schema, dict):
        return []
    inner = [schema.get(key) for key in _HOLD_ONE]
    for key in (*_HOLD_A_MAP, *_HOLD_A_LIST, "items"):
        held = schema.get(key)
        if isinstance(held, dict) and key in _HOLD_A_MAP:
            inner += held.values()
        elif isinstance(held, list):
            inner += held
    return [schema, *(part for each in inner for part in _parts(each))]


def _modernise(schema: Any) -> None:
    for part in _parts(schema):
        for key, value in list(part.items()):
            if (value is None and key not in ("default", "const")) or (
                isinstance(value, bool) and key in _FLAGS_OF_OLD_DRAFTS
            ):
                del part[key]
        if isinstance(part.get("items"), list):
            part["prefixItems"] = part.pop("items")
        kind = part.get("type")
        if "array" in (kind if isinstance(kind, list) else [kind]):
            part.setdefault("items", {})  # OpenAI refuses an array without


def _resolve(root: Schema, parts: Container[int], reference: str) -> Any:
    """`parts` has the `id` of each schema in the root."""
    start, *steps = unquote(reference).split("/")
    target: Any = root if start == "#" else None
    for step in steps:
        children = {str(i): item for i, item in enumerate(target)} if isinstance(target, list) else target
        target = children.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(children, dict) else None
    if target is not True and id(target) not in parts:
        raise Unusable(f"refers to {reference[:200]}, which is not a part of it")
    return target


class _Flattener:
    """Providers want one plain object at the top, so references and alternatives there are merged into one."""

    def __init__(self, root: Schema) -> None:
        self._root = root
        self._parts = set(map(id, _parts(root)))
        self._merges = 0

    def flatten(self, schema: Any) -> Schema:
        self._merges += 1
        if self._merges > MAX_MERGES:
            raise Unusable("refers to itself, or has too many alternatives, at its top level")
        if not isinstance(schema, dict):
            return {"properties": {}}
        flat = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_TOP}
        flat["properties"] = dict(flat.get("properties", {}))
        target = [_resolve(self._root, self._parts, schema["$ref"])] if "$ref" in schema else []
        for part in [*target, *schema.get("allOf", [])]:
            _merge(flat, [self.flatten(part)])
        for key in _CHOICES:
            if key in schema:
                _merge(flat, [self.flatten(part) for part in schema[key]])
        return flat


def _merge(flat: Schema, alternatives: list[Schema]) -> None:
    """Offer what any alternative offers, and require what all of them require."""
    forms: dict[str, list[Any]] = {}
    for alternative in alternatives:
        for name, form in alternative["properties"].items():
            if form not in forms.setdefault(name, []):
                forms[name].append(form)
    for name, found in forms.items():
        flat["properties"].setdefault(name, found[0] if len(found) == 1 else {"anyOf": found})
    first, *others = [alternative.get("required", []) for alternative in alternatives]
    if common := [name for name in first if all(name in other for other in others)]:
        flat["required"] = list(dict.fromkeys([*flat.get("required", []), *common]))
