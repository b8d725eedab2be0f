"""Prints the session API as TypeScript declarations, so that the console is checked against the server as it is."""

import json
from typing import Any, get_args

from msgspec import NODEFAULT, inspect

from perdure.protocol.messages.events import Meter
from perdure.protocol.session.records import AnyRecord
from perdure.workers.transport.http.api import ENDPOINTS
from perdure.workers.transport.http.api.display import Display
from perdure.workers.transport.http.api.endpoints import Endpoint
from perdure.workers.transport.http.api.sessions import Outcome

PLAIN: dict[type, str] = {
    inspect.AnyType: "unknown",
    inspect.NoneType: "null",
    inspect.BoolType: "boolean",
    inspect.IntType: "number",
    inspect.FloatType: "number",
    inspect.StrType: "string",
    inspect.DateType: "string",
    inspect.DateTimeType: "string",
}


class Declarations:
    def __init__(self) -> None:
        self.names: dict[type, str] = {}
        self.lines: list[str] = []

    def route(self, endpoint: Endpoint) -> str:
        parts = [part[1:-1] for part in endpoint.path.split("/") if part.startswith("{")]
        parameters = "{" + ", ".join(f"{part}: string | number" for part in parts) + "}"
        if query := endpoint.types.get("query"):
            parameters += f" & {self.fields(inspect.type_info(query), is_sent=True)}"
        takes = endpoint.types.get("body")
        body = self.fields(inspect.type_info(takes), is_sent=True) if takes else "{}"
        answer = "never" if endpoint.media else self.of(endpoint.types["return"])
        path = json.dumps(endpoint.path.removeprefix("/api"))
        return f"{path}: {{ parameters: {parameters}, body: {body}, answer: {answer} }}"

    def of(self, annotation: Any) -> str:
        return self.type(inspect.type_info(annotation))

    def type(self, kind: inspect.Type) -> str:
        match kind:
            case inspect.Metadata():
                return self.type(kind.type)
            case inspect.UnionType():
                return f"({' | '.join(map(self.type, kind.types))})"
            case inspect.LiteralType():
                return f"({' | '.join(map(json.dumps, kind.values))})"
            case inspect.ListType() | inspect.VarTupleType():
                return f"{self.type(kind.item_type)}[]"
            case inspect.TupleType():
                return f"[{', '.join(map(self.type, kind.item_types))}]"
            case inspect.DictType():
                return f"Record<string, {self.type(kind.value_type)}>"
            case inspect.StructType():
                return self.named(kind)
            case _:
                return PLAIN[type(kind)]

    def named(self, struct: inspect.StructType) -> str:
        if struct.cls not in self.names:
            name = struct.cls.__name__
            if name in self.names.values():
                name = struct.cls.__module__.rpartition(".")[2].title() + name
            self.names[struct.cls] = name
            self.lines.append(f"interface {name} {self.fields(struct, is_sent=False)}")
        return self.names[struct.cls]

    def fields(self, struct: Any, *, is_sent: bool) -> str:
        """One with a default may be missing from a request, and from an answer only if its Struct leaves those out."""
        may_omit = is_sent or struct.cls.__struct_config__.omit_defaults
        fields = [f"{struct.tag_field}: {json.dumps(struct.tag)}"] if struct.tag_field else []
        for field in struct.fields:
            has_default = (field.default, field.default_factory) != (NODEFAULT, NODEFAULT)
            is_always_set = struct.tag_field and field.name in ("seq", "time")
            mark = "?" if may_omit and has_default and not is_always_set else ""
            fields.append(f"{field.encode_name}{mark}: {self.type(field.type)}")
        return "{ " + "; ".join(fields) + " }"


def main() -> None:
    found = Declarations()
    for method in ("GET", "POST", "DELETE"):
        routes = [found.route(endpoint) for endpoint in ENDPOINTS if endpoint.method == method]
        found.lines.append(f"interface {method} {{ {'; '.join(routes)} }}")
    found.lines.append(f"type AnyRecord = {' | '.join(map(found.of, get_args(AnyRecord)))}")
    for in_events in (Display, Meter, Outcome):
        found.of(in_events)
    print("declare namespace api {", *found.lines, "}", sep="\n")


if __name__ == "__main__":
    main()
