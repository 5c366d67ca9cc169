"""What clients and agents send to a memory. An unknown field is refused, and one that the server stamps is ignored."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    PlainValidator,
    StringConstraints,
    model_validator,
)

from orchestrator.protocol.answers.common import Json
from orchestrator.protocol.answers.memories import Privilege, Speaker
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.validation import DescribedAs, invalid, parse
from orchestrator.protocol.written import Written

M = TypeVar("M", bound=BaseModel)
Include = Literal["active", "all"]
PRIVILEGES: tuple[Privilege, ...] = get_args(Privilege)
MAX_ITEMS = 100  # Of episodes, references, ids, types or values in one request.
MAX_PARTS = 1000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def refused(param: str | None, message: str) -> UhpError:
    return invalid(param, message, 422, "memory_invalid")


def past_limit(message: str, setting: str) -> UhpError:
    return UhpError("memory_invalid", f"{message} (limits.{setting}).", detail={"limit": f"limits.{setting}"})


def read(model: type[M], value: Any) -> M:
    return parse(model, value, status=422, code="memory_invalid", known=model.model_fields)


def instant(text: object) -> int:
    """In Unix microseconds. A date stands for its start, and a time with no zone is in UTC."""
    if isinstance(text, str) and re.fullmatch(
        r"[0-9]{4}-[0-9]{2}-[0-9]{2}([T ].{1,40})?", text := text.strip().upper()
    ):
        with suppress(ValueError, OverflowError):
            # In a query string, a plus that was not escaped arrives as a space.
            at = datetime.fromisoformat(re.sub(r"(:[0-9.]+) (?=[0-9])", r"\1+", text))
            return (at.replace(tzinfo=at.tzinfo or UTC).astimezone(UTC) - _EPOCH) // timedelta(microseconds=1)
    raise ValueError("expected a time such as 2027-01-31 or 2027-01-31T09:30:00Z")


def iso(microseconds: int) -> str:
    return (_EPOCH + timedelta(microseconds=microseconds)).isoformat().replace("+00:00", "Z")


def _parts(content: Any) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    if not isinstance(content, list) or len(content) > MAX_PARTS:
        raise ValueError(f"it should be a string, or a list of at most {MAX_PARTS} parts")
    for index, part in enumerate(content):
        if fault := _fault_of(part):
            raise ValueError(f"part {index} {fault}")
    return content


def _fault_of(part: Any) -> str | None:
    match part:
        case {"role": role} if role not in get_args(Speaker):
            return f"should have one of the roles {', '.join(get_args(Speaker))}"
        case dict() if not all(isinstance(part.get(key, ""), str) for key in ("text", "name")):
            return "should have strings as its text and name"
        case {"text_source": source} if source not in ("stated", "derived"):
            return "should have the text_source stated or derived"
        case {"type": "text"}:
            return None if "text" in part else "has no text"
        case {"type": "file", "file": {"id": str()}}:
            return None
        case {"type": "file"}:
            return "should name an upload in file.id"
        case {"type": str(kind)} if kind.startswith("x."):
            return None
    return "should be an object whose type is text or file, or starts with x."


def _attributes(attributes: Json) -> Json:
    """A misspelling of these would go unnoticed, and leave a rule unread or an old fact open."""
    if attributes.get("standing") is not None and not isinstance(attributes["standing"], bool):
        raise ValueError("standing should be true or false")
    if attributes.get("holds") not in (None, "one", "many"):
        raise ValueError("holds should be one or many")
    if attributes.get("stated_at") is not None:
        try:
            instant(attributes["stated_at"])
        except ValueError as error:
            raise ValueError(f"for stated_at, {error}") from None
    return attributes


def _text(least: int, most: int) -> StringConstraints:
    return StringConstraints(strip_whitespace=True, min_length=least, max_length=most)


Id = Annotated[str, _text(1, 200)]
Instant = Annotated[int, BeforeValidator(instant), DescribedAs(str)]
_Name = Annotated[str, _text(1, 200)]
_Type = Annotated[str, _text(1, 100)]
_Description = Annotated[str, _text(0, 2000)]
_Words = Annotated[str, _text(0, 2000)]
_Content = Annotated[list[Json], PlainValidator(_parts), DescribedAs(str | list[Json])]
_Attributes = Annotated[Json, Field(max_length=1000), AfterValidator(_attributes)]
_Types = Annotated[list[_Type], Field(max_length=MAX_ITEMS)]


class MemoryChange(Written):
    read_only = ("id", "object", "ancestors", "privileges", "records", "children", "createdAt", "updatedAt")
    nullable = ("parent_id",)

    name: _Name | None = None
    description: _Description = ""
    parent_id: Id | None = None
    restricted: bool = False
    provider: Id | None = None


class MemoryWrite(MemoryChange):
    name: _Name


class GrantWrite(Written):
    read_only = ("id", "object", "memory_id", "inherited")

    principal: Annotated[str, _text(1, 300)]
    privileges: list[Privilege] = Field(min_length=1, max_length=MAX_ITEMS)


class ReferenceWrite(Written):
    record_id: Id
    rel: _Type | None = None
    memory_id: Id | None = Field(default=None, description="Not needed: a record is found by its id.")
    available: bool = Field(default=True, description="As read. A reference that was unavailable is kept as it was.")

    @model_validator(mode="after")
    def _means_something(self) -> "ReferenceWrite":
        if self.available and not self.rel:
            raise ValueError("it needs a rel")
        return self


class TimeWrite(Written):
    read_only = ("written_at", "invalidated_at")
    nullable = ("valid_from", "valid_to")

    valid_from: Instant | None = None
    valid_to: Instant | None = None


class Episode(Written):
    content: _Content
    attributes: _Attributes = Field(default={})
    time: TimeWrite = TimeWrite()


class RecordWrite(Episode):
    read_only = (
        "id",
        "object",
        "memory_id",
        "version",
        "supersedes",
        "status",
        "written_by",
        "trust",
        "closed",
        "conflicts",
    )

    type: _Type = "fact"
    title: Annotated[str, _text(0, 300)] | None = None
    content: _Content = Field(default=[])
    references: list[ReferenceWrite] = Field(default=[], max_length=MAX_ITEMS)


class RecordChange(RecordWrite):
    """Each field that is given replaces the record's, and so does each of the two in `time`."""

    nullable = ("title",)


class Observation(Written):
    episodes: list[Episode] = Field(min_length=1, max_length=MAX_ITEMS)


class Erasure(Written):
    record_ids: list[Id] = Field(min_length=1, max_length=MAX_ITEMS)


class RecallRequest(Written):
    query: _Words = Field(default="", description="Searched as words, and reported in `degraded`.")
    text: _Words = ""
    filters: Json | None = Field(default=None, description="`{field, op, value}`, `{and: [...]}` or `{or: [...]}`.")
    types: _Types = Field(default=[])
    as_of: Instant | None = None
    include: Include = "active"
    depth: int | None = Field(default=None, ge=0)
    limit: int = Field(default=10, ge=1, le=100)

    @model_validator(mode="after")
    def _asks_something(self) -> "RecallRequest":
        if not (self.query or self.text or self.filters):
            raise ValueError("it needs text, filters or a query")
        return self


class GraphRequest(Written):
    around: Id | None = None
    hops: int = Field(default=1, ge=0, le=3)
    types: _Types = Field(default=[])
    limit: int = Field(default=200, ge=1)


class HarnessMemoriesChange(Written):
    read_only = ("object", "principal", "data")
    nullable = ("default_memory_id",)

    default_memory_id: Id | None = None
    observe: bool = True
