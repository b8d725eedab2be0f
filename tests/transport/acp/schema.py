"""Checks a frame against ACP's published schema: by its method's type, since the root accepts nearly anything."""

import json
from functools import cache

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from .npm import installed

SDK, SDK_VERSION = "@agentclientprotocol/sdk", "2.12.1"


@cache
def _types(version):
    path = installed(f"{SDK}@{SDK_VERSION}") / SDK / "schema" / f"v{version}" / "schema.json"
    return json.loads(path.read_bytes())["$defs"]


@cache
def _validator(version, method, is_result):
    types = _types(version)
    named = [name for name, type in types.items() if type.get("x-method") == method]
    (name,) = [name for name in named if name.endswith("Response") == is_result] if method else ["Error"]
    return Draft202012Validator({"$ref": f"#/$defs/{name}", "$defs": types})


def checker(version):
    """For `Client(check=...)`. Extensions, whose names start with `_`, have no schema."""
    _types(version)

    def check(frame, method):
        (body,) = {"params", "result", "error"} & set(frame)
        assert frame["jsonrpc"] == "2.0" and set(frame) <= {"jsonrpc", "id", "method", body}
        if (method, body) == ("session/cancel", "result"):  # the schema knows it only as a notification
            assert frame[body] == {}
        elif body == "error" or not method.startswith("_"):
            validator = _validator(version, None if body == "error" else method, body == "result")
            fault = best_match(validator.iter_errors(frame[body]))
            assert fault is None, f"{fault.message} in {frame}"

    return check
