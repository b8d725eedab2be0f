"""An endpoint is a typed function. Its route, its checks and its OpenAPI description all come from that signature."""

import inspect
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from typing import Any, TypeVar, get_type_hints

import msgspec
from aiohttp import web

from ..bodies import json_response, read_body, read_query

F = TypeVar("F", bound=Callable[..., Awaitable[Any]])

_REFERENCE = "#/components/schemas/{name}"
_TEXT = {"type": "string"}
_PROBLEM = {"type": "object", "properties": {"type": _TEXT, "message": _TEXT, "hint": _TEXT}}
_ERROR = {
    "description": "`type` is for programs; `message` says what happened and what to do.",
    "content": {"application/json": {"schema": {"type": "object", "properties": {"error": _PROBLEM}}}},
}


@dataclass
class Endpoint:
    """`function` takes the request and, by name, the parts of the path and its `query` or `body`."""

    method: str
    path: str
    function: Callable[..., Awaitable[Any]]
    status: int
    media: str  # set where the function makes its own response
    header: str  # one that it reads

    @cached_property
    def types(self) -> dict[str, Any]:
        return get_type_hints(self.function)

    def route(self) -> web.RouteDef:
        return web.route(self.method, self.path, self._handle)

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        arguments: dict[str, Any] = dict(request.match_info)
        if "query" in self.types:
            arguments["query"] = read_query(request, self.types["query"])
        if "body" in self.types:
            arguments["body"] = await read_body(request, self.types["body"])
        result = await self.function(request, **arguments)
        return result if isinstance(result, web.StreamResponse) else json_response(result, self.status)


class Endpoints(list[Endpoint]):
    def on(self, method: str, path: str, *, status: int = 200, media: str = "", header: str = "") -> Callable[[F], F]:
        def add(function: F) -> F:
            self.append(Endpoint(method, f"/api{path}", function, status, media, header))
            return function

        return add


def describe(endpoints: list[Endpoint]) -> dict[str, Any]:
    kinds = [
        kind
        for endpoint in endpoints
        for name, kind in endpoint.types.items()
        if name in ("query", "body") or (name == "return" and not endpoint.media)
    ]
    references, schemas = msgspec.json.schema_components(kinds, ref_template=_REFERENCE)
    known = dict(zip(kinds, references, strict=True))
    paths: dict[str, dict[str, Any]] = {}
    for endpoint in endpoints:
        paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = _operation(endpoint, known, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Perdure session API", "version": version("perdure")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _operation(endpoint: Endpoint, known: dict[Any, Any], schemas: dict[str, Any]) -> dict[str, Any]:
    summary, _, description = (inspect.getdoc(endpoint.function) or "").partition("\n\n")
    named = re.findall(r"{(\w+)}", endpoint.path)
    parameters = [{"name": name, "in": "path", "required": True, "schema": _TEXT} for name in named]
    if query := endpoint.types.get("query"):
        fields = schemas[query.__name__]["properties"]
        parameters += [{"name": name, "in": "query", "schema": schema} for name, schema in fields.items()]
    if endpoint.header:
        parameters.append({"name": endpoint.header, "in": "header", "schema": _TEXT})
    content = {endpoint.media: {}} if endpoint.media else _json(known[endpoint.types["return"]])
    operation = {
        "operationId": endpoint.function.__name__,
        "summary": summary,
        "description": description,
        "parameters": parameters,
        "responses": {str(endpoint.status): {"description": "Success.", "content": content}, "default": _ERROR},
    }
    if body := endpoint.types.get("body"):
        operation["requestBody"] = {"content": _json(known[body])}
    return operation


def _json(schema: Any) -> dict[str, Any]:
    return {"application/json": {"schema": schema}}
