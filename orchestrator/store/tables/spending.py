"""What has been spent. It names no session, so deleting one changes nothing here."""

from sqlmodel import Field, SQLModel

from orchestrator.store.tables.columns import big


class TokensRow(SQLModel, table=True):
    """A tenant's day in one row, for its budgets."""

    __tablename__ = "tokens"

    tenant: str = Field(primary_key=True)
    day: int = Field(primary_key=True)  # Since 1970, in UTC.
    tokens: int = big()
    cost: int = big(default=0, sa_column_kwargs={"server_default": "0"})  # In billionths of a dollar.


class UsageRow(SQLModel, table=True):
    __tablename__ = "usage"
    __table_args__ = ({"sqlite_with_rowid": False},)

    tenant: str = Field(primary_key=True)
    day: int = Field(primary_key=True)
    user: str = Field(primary_key=True)  # Empty for a key with no user.
    harness: str = Field(primary_key=True)
    model: str = Field(primary_key=True)
    calls: int = big()
    input_tokens: int = big()
    output_tokens: int = big()
    cache_read_tokens: int = big()
    cache_write_tokens: int = big()
    reasoning_tokens: int = big()
    cost: int = big()
    unpriced_calls: int = big()
    estimated_calls: int = big()
