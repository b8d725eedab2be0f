"""A turn's output: its answer as JSON, held to the JSON Schema that came with the prompt.

Both travel as text, since JSON has numbers that a frame cannot hold.
"""

import json
import re
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Any

from ..errors import PerdureError
from ..text import one_line, well_formed

if TYPE_CHECKING:
    from referencing import Resource
    from referencing._core import Resolver

MAX_SCHEMA_CHARACTERS = 64 * 1024

_BLOCK = re.compile(r"^ {0,3}```[^\n]*\n(.*?)^ {0,3}```", re.DOTALL | re.MULTILINE)
_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_EXAMPLE = 'A schema looks like {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}.'


def json_in(answer: str) -> str:
    """An answer's JSON on one line: the whole answer, or its only code block. Raises ValueError."""
    blocks = _BLOCK.findall(answer)
    try:
        return _compact(json.loads(blocks[0] if len(blocks) == 1 else answer))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def schema_text(schema: object) -> str:
    """A schema as a prompt carries it. One that no answer could be checked against raises PerdureError."""
    if not isinstance(schema, dict):
        raise _invalid("is not a JSON object")
    try:
        text = _compact(schema)
    except (TypeError, ValueError, RecursionError) as error:
        raise _invalid(f"cannot be written as JSON: {error}") from None
    check_schema(text)
    return text


def check_schema(text: str) -> None:
    if len(text) > MAX_SCHEMA_CHARACTERS:
        raise PerdureError("too_large", f"The schema is over {MAX_SCHEMA_CHARACTERS} characters.", "Ask for less.")
    try:
        _check(json.loads(text))
    except ValueError as error:
        raise _invalid(f"is not JSON: {error}") from None
    except RecursionError:
        raise _invalid("is nested too deeply") from None


def _check(schema: Any) -> None:
    from jsonschema import Draft202012Validator, SchemaError, validators
    from referencing import Registry, Resource
    from referencing.jsonschema import DRAFT202012

    if not isinstance(schema, dict) or not isinstance(schema.get("$schema", ""), str):
        raise _invalid("is not a JSON object, or its $schema is not text")
    dialect = validators.validator_for(schema, default=Draft202012Validator)
    try:
        dialect.check_schema(schema)
    except SchemaError as error:
        raise _invalid(f"is not valid at {error.json_path[:200]}: {error.message[:300]}") from None
    if schema and not schema.keys() & dialect.VALIDATORS.keys():  # an example of an answer, or a wrapper
        raise _invalid("has no keyword such as type or properties at its top, so it would allow anything")
    resource = Resource.from_contents(schema, default_specification=DRAFT202012)
    leads_to: dict[int, list[int]] = {}
    _follow(resource, Registry().resolver_with_root(resource), dialect, leads_to)
    try:
        TopologicalSorter(leads_to).prepare()
    except CycleError:
        raise _invalid("refers to itself without end") from None


def _follow(part: "Resource[Any]", resolver: "Resolver[Any]", dialect: Any, leads_to: dict[int, list[int]]) -> None:
    """Notes, by `id`, the schemas that each applies to the very same value. Nothing is fetched."""
    from jsonschema import SchemaError
    from referencing import Resource
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import specification_with

    schema = part.contents
    if not isinstance(schema, dict) or id(schema) in leads_to:
        return
    lists = (schema[key] if isinstance(schema[key], list) else [schema[key]] for key in _IN_PLACE if key in schema)
    leads_to[id(schema)] = [id(inner) for some in lists for inner in some]
    for inner in part.subresources():
        _follow(inner, resolver.in_subresource(inner), dialect, leads_to)
    for reference in filter(None, map(schema.get, ("$ref", "$dynamicRef"))):
        try:
            target = resolver.lookup(str(reference))
            if id(target.contents) not in leads_to:
                dialect.check_schema(target.contents)
        except (Unresolvable, SchemaError, TypeError, ValueError):
            raise _invalid(f"refers to {str(reference)[:200]}, which is not a part of it, or no schema") from None
        leads_to[id(schema)].append(id(target.contents))
        kind = specification_with(dialect.META_SCHEMA["$schema"])
        _follow(Resource.from_contents(target.contents, kind), target.resolver, dialect, leads_to)


def _compact(value: object) -> str:
    return well_formed(json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":")))


def _invalid(why: str) -> PerdureError:
    return PerdureError("invalid_schema", one_line(f"The schema {why}."), _EXAMPLE)
