"""Sign-ins through an identity provider."""

from sqlmodel import Field, SQLModel

from orchestrator.store.tables.columns import Json, big, json_column


class IdentityRow(SQLModel, table=True):
    """Marks a key as that of someone whom a provider vouches for. Nobody has its secret."""

    __tablename__ = "identities"

    key_id: str = Field(primary_key=True)
    tenant: str
    issuer: str
    subject: str


class SignInRow(SQLModel, table=True):
    """Lets its holder act as an identity's key for some hours."""

    __tablename__ = "sign_ins"

    digest: str = Field(primary_key=True)
    tenant: str
    key_id: str = Field(index=True)
    provider: str
    claims: Json = json_column(nullable=False)  # So that a change of the rules holds for it too.
    expires_at: int = big(index=True)
