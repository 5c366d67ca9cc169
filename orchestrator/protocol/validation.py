"""Pydantic's complaints, as the protocol's error with the field named."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, GetJsonSchemaHandler, TypeAdapter, ValidationError

from orchestrator.protocol.errors import UhpError
from orchestrator.settings.web import split_web_url

M = TypeVar("M", bound=BaseModel)
MAX_ECHO = 100
MAX_FAULTS = 10_000  # The first can be had only by listing all, in one call that holds up every other thread.


@dataclass(frozen=True)
class DescribedAs:
    """Marks a field that is read by hand, so that its errors can be plain, with its shape for the OpenAPI document."""

    shape: Any

    def __get_pydantic_json_schema__(self, _: object, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return handler(TypeAdapter(self.shape).core_schema)


def invalid(param: str | None, message: str, status: int = 400, code: str = "invalid_input") -> UhpError:
    return UhpError(code, message, param=param, status=status)


def web_url(url: str, if_it_has_credentials: str) -> str:
    """For a field's validator."""
    try:
        parts = split_web_url(url)
    except ValueError:
        raise ValueError("it should be an http or https URL") from None
    if "@" in parts.netloc:
        raise ValueError(if_it_has_credentials)
    return url


def parse(
    model: type[M],
    value: Any,
    at: str = "",
    *,
    status: int = 400,
    code: str = "invalid_input",
    known: Iterable[str] = (),
) -> M:
    """`known` are field names to suggest in place of an unknown one."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        if (count := error.error_count()) > MAX_FAULTS:
            raise invalid(
                at or None, f"{at or 'The body'} has {count} unknown or wrong fields.", status, code
            ) from None
        problem = error.errors(include_input=False)[0]
    param = ".".join(str(part)[:MAX_ECHO] for part in (at, *problem["loc"]) if part != "")
    if problem["type"] == "extra_forbidden":
        near = difflib.get_close_matches(str(problem["loc"][-1])[:MAX_ECHO], known, n=1)
        raise invalid(
            param, f"There is no field {param}" + (f"; did you mean {near[0]}?" if near else "."), status, code
        )
    reason = "it should be an object" if problem["type"] == "model_type" else problem["msg"]
    reason = reason.removeprefix("Value error, ")
    raise invalid(param or None, f"{param or 'The body'} is not valid: {reason[0].lower()}{reason[1:]}.", status, code)
