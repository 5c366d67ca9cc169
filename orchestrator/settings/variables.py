"""Which `FUMEHOOD_` variables are settings. Any other may be a misspelt one, such as the choice of gVisor."""

import difflib
import re
from collections.abc import Iterator, Mapping
from typing import get_args, get_origin

from pydantic import BaseModel

PREFIX = "FUMEHOOD_"
# Read by the command, by compose.yaml and by `doctor`, or set in a sandbox.
_NOT_SETTINGS = [
    "CONFIG",
    "SECRETS_DIR",
    "URL",
    "KEY",
    "ALLOW_HTTP",
    "IMAGES",
    "SERVE_FLAGS",
    "DOCTOR_CANARY",
    "GUARDED",
    "SHELL_FILE",
]
# Kubernetes sets these in every pod of a namespace, for a Service named fumehood or fumehood-SOMETHING.
_OF_A_SERVICE = re.compile(
    r"(?:.+_)?(?:SERVICE_(?:HOST|PORT(?:_.+)?)|PORT_\d+_(?:TCP|UDP|SCTP)(?:_PROTO|_PORT|_ADDR)?)"
)
_SERVICE_ADDRESS = re.compile(r"(?:tcp|udp|sctp)://")


def is_of_a_service(variable: str, value: str) -> bool:
    name = variable.upper().removeprefix(PREFIX)
    return bool(_OF_A_SERVICE.fullmatch(name) or (name.endswith("PORT") and _SERVICE_ADDRESS.match(value)))


def unknown(settings: type[BaseModel], environment: Mapping[str, str]) -> Iterator[str]:
    """A complaint about each. Within a table that exists, its own model finds the unknown keys."""
    known = [*_names(settings), *_NOT_SETTINGS]
    tables = tuple(name.partition("__")[0] + "__" for name in known if "__" in name)
    for variable, value in sorted(environment.items()):
        name = variable.upper().removeprefix(PREFIX)
        if not (variable.upper().startswith(PREFIX) and value) or is_of_a_service(variable, value):
            continue
        if name not in known and not name.startswith(tables):
            near = difflib.get_close_matches(name, known, n=1)
            yield f"{variable}: there is no such setting" + (f"; did you mean {PREFIX}{near[0]}?" if near else "")


def _names(model: type[BaseModel]) -> Iterator[str]:
    for name, field in model.model_fields.items():
        yield name.upper()
        between = "__NAME__" if get_origin(field.annotation) is dict else "__"
        if get_origin(field.annotation) is not tuple:
            for kind in (field.annotation, *get_args(field.annotation)):
                if isinstance(kind, type) and issubclass(kind, BaseModel):
                    yield from (f"{name.upper()}{between}{inner}" for inner in _names(kind))
