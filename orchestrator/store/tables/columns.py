"""Kinds of column that several tables have."""

from typing import Any

from sqlalchemy import JSON, BigInteger
from sqlmodel import Field

Json = dict[str, Any]


def json_column(**options: Any) -> Any:
    return Field(sa_type=JSON(none_as_null=True), **options)


def big(**options: Any) -> Any:
    return Field(sa_type=BigInteger, **options)
