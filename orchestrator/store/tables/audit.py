"""The audit record."""

from sqlmodel import Field, SQLModel


class AuditRow(SQLModel, table=True):
    __tablename__ = "audit"

    chain: str = Field(primary_key=True)
    number: int = Field(primary_key=True)
    tenant: str
    entry: str
    mac: str
