"""What has been spent."""

from sqlmodel import Field, SQLModel

from orchestrator.store.tables.columns import big


class TokensRow(SQLModel, table=True):
    __tablename__ = "tokens"

    tenant: str = Field(primary_key=True)
    day: int = Field(primary_key=True)  # Since 1970, in UTC.
    tokens: int = big()
