"""The site's authority, a session's repository, and what the agent keeps in its home folder."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("site", sa.Column("sealed_authority", sa.String(), nullable=True))
    for table, columns in (
        ("sessions", ("agent_home", "repository")),
        ("responses", ("agent_home", "workspace_before")),
    ):
        for column in columns:
            op.add_column(table, sa.Column(column, sa.JSON(none_as_null=True), nullable=True))
