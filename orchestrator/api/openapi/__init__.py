"""The OpenAPI document. Paths and parameters come from the routes; bodies come from the YAML files beside this one.

Routes read and write their bodies themselves, for speed and for the protocol's errors, so FastAPI cannot see those.
"""

from collections.abc import Iterable
from importlib.resources import files
from typing import Any

import yaml
from fastapi import APIRouter, FastAPI

from orchestrator.api.discovery import SOFTWARE_VERSION
from orchestrator.api.envelope import VERSIONS

Json = dict[str, Any]

_VERSION = {"name": "UHP-Version", "in": "header", "schema": {"enum": list(VERSIONS), "default": VERSIONS[0]}}
_ID = {"type": "string", "minLength": 1}
_HEADERS = {
    "UHP-Version": {"required": True, "description": "The version that was served.", "schema": {"type": "string"}},
    "X-Request-Id": {"required": True, "description": "The log's `correlation_id`.", "schema": {"type": "string"}},
}


def load(name: str) -> Json:
    return dict(yaml.safe_load((files(__name__) / f"{name}.yaml").read_text("utf-8")))


def document(routers: Iterable[APIRouter], base_path: str) -> Json:
    app = FastAPI(
        title="Fumehood",
        version=SOFTWARE_VERSION,
        description="A Unified Harness Protocol server. Names that start with `fumehood_` are its own additions.",
        servers=[{"url": base_path or "/"}],
        generate_unique_id_function=lambda route: route.name,
    )
    for router in routers:
        app.include_router(router)
    described, bodies = app.openapi(), load("operations")
    for path in described["paths"].values():
        for operation in path.values():
            _complete(operation, bodies.get(operation["operationId"], {}))
    described["components"]["schemas"] = _with_references(load("schemas"))
    described["components"]["responses"] = {"Error": _answer("A refusal or a failure.", "Error")}
    return described


def _complete(operation: Json, bodies: Json) -> None:
    for parameter in operation.get("parameters", ()):
        schema = parameter["schema"]
        parameter["schema"] = schema["anyOf"][0] if {"type": "null"} in schema.get("anyOf", ()) else schema
        parameter["schema"] |= _ID if parameter["schema"].get("type") == "string" and parameter["in"] == "path" else {}
    operation["parameters"] = [*operation.get("parameters", ()), _VERSION]
    if "takes" in bodies:
        operation["requestBody"] = {"required": not bodies.get("optional"), "content": _content(bodies["takes"])}
    operation["responses"] = {"200": _answer("Success.", bodies["gives"])} if bodies.get("gives") else {}
    for status, (description, body) in bodies.get("also", {}).items():
        operation["responses"][str(status)] = _answer(description, body)
    operation["responses"] |= {status: {"$ref": "#/components/responses/Error"} for status in ("4XX", "5XX")}


def _answer(description: str, body: str | Json) -> Json:
    return {"description": description, "headers": _HEADERS, "content": _content(body)}


def _content(body: str | Json) -> Json:
    by_type = {"application/json": body} if isinstance(body, str) else body
    return {kind: {"schema": _with_references(f"@{name}")} if name else {} for kind, name in by_type.items()}


def _with_references(value: Any) -> Any:
    match value:
        case str() if value.startswith("@"):
            return {"$ref": f"#/components/schemas/{value[1:]}"}
        case dict():
            return {key: _with_references(each) for key, each in value.items()}
        case list():
            return [_with_references(each) for each in value]
    return value
