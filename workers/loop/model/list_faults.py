"""A script for `answers.faults`: given a schema and a value, a line each, print the first faults as a JSON list."""

import json
import sys
from itertools import islice

from jsonschema import Draft202012Validator, validators
from jsonschema.exceptions import best_match
from referencing import Registry

MAX_FAULTS = 10
MAX_CHARACTERS = 300


def shorten(text: str) -> str:
    """A message begins with the value, which may be long, and ends with what is wrong with it."""
    return text if len(text) <= MAX_CHARACTERS else f"{text[: MAX_CHARACTERS // 3]}…{text[-2 * MAX_CHARACTERS // 3 :]}"


if __name__ == "__main__":
    schema, value = map(json.loads, sys.stdin.buffer)
    validator = validators.validator_for(schema, default=Draft202012Validator)(schema, registry=Registry())
    errors = (best_match([error]) for error in islice(validator.iter_errors(value), MAX_FAULTS))
    json.dump([shorten(f"{error.json_path}: {error.message}") for error in errors], sys.stdout)
