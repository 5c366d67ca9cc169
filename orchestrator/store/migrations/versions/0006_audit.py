"""An index of the audit record."""

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    pass
