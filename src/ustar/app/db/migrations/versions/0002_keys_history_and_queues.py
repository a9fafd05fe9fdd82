"""API keys, the registry's history, loose files, and the queues and devices of jobs and workers."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("device", sa.String, nullable=False, server_default="auto"))
    op.add_column("jobs", sa.Column("queue", sa.String, nullable=False, server_default="cpu"))
    op.add_column("jobs", sa.Column("priority", sa.Integer, nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("worker", sa.String))
    op.create_index("ix_jobs_finished_at", "jobs", ["finished_at"])
    op.execute("UPDATE jobs SET status = 'queued' WHERE status = 'running'")

    op.add_column("workers", sa.Column("host", sa.String, nullable=False, server_default=""))
    op.add_column("workers", sa.Column("device", sa.String, nullable=False, server_default="cpu"))
    op.add_column("workers", sa.Column("seen_at", sa.Double, nullable=False, server_default="0"))
    op.add_column("workers", sa.Column("gpu_id", sa.String))
    op.add_column("workers", sa.Column("gpu_name", sa.String))

    op.add_column("policies", sa.Column("revision", sa.BigInteger, nullable=False, server_default="0"))
    op.create_index("ix_policies_revision", "policies", ["revision"])

    op.create_table(
        "keys",
        sa.Column("digest", sa.String, nullable=False),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("scope", sa.String, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("revoked_at", sa.Double),
        sa.PrimaryKeyConstraint("digest", name="pk_keys"),
    )
    op.create_table(
        "history",
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        *(sa.Column(name, sa.String, nullable=False) for name in ("who", "action", "name")),
        sa.Column("alias", sa.String),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("previous", sa.Integer),
        sa.PrimaryKeyConstraint("number", name="pk_history"),
    )
    op.create_index("ix_history_name", "history", ["name", "number"])
    op.create_table(
        "loose_files",
        sa.Column("artifact", sa.String, nullable=False),
        sa.Column("since", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("artifact", name="pk_loose_files"),
    )
