"""Problems, jobs, workers and the registry."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _required(**columns: type[sa.types.TypeEngine]) -> list[sa.Column[object]]:  # type: ignore[type-arg]
    return [sa.Column(name, kind, nullable=False) for name, kind in columns.items()]


def _optional(**columns: type[sa.types.TypeEngine]) -> list[sa.Column[object]]:  # type: ignore[type-arg]
    return [sa.Column(name, kind) for name, kind in columns.items()]


def upgrade() -> None:
    text, whole, time = sa.String, sa.Integer, sa.Double
    op.create_table(
        "problems",
        *_required(id=text, document=sa.JSON, created_at=time),
        sa.PrimaryKeyConstraint("id", name="pk_problems"),
    )
    op.create_table(
        "jobs",
        *_required(number=whole, id=text, kind=text, status=text, problem=text, solver=text, name=text),
        *_required(options=sa.JSON, progress=sa.JSON, attempt=whole, losses=whole, fingerprint=text),
        *_required(created_at=time),
        *_optional(reason=text, version=whole, verdict=sa.JSON, error=text, idempotency_key=text),
        *_optional(started_at=time, finished_at=time),
        sa.PrimaryKeyConstraint("number", name="pk_jobs"),
        sa.UniqueConstraint("id", name="uq_jobs_id"),
        sa.UniqueConstraint("idempotency_key", name="uq_jobs_idempotency_key"),
        sa.ForeignKeyConstraint(["problem"], ["problems.id"], name="fk_jobs_problems"),
    )
    op.create_index("ix_jobs_status", "jobs", ["status", "number"])
    op.create_table(
        "workers",
        *_required(id=text),
        *_optional(beats=sa.BigInteger),
        sa.PrimaryKeyConstraint("id", name="pk_workers"),
    )
    op.create_table(
        "policies",
        *_required(name=text, last_version=whole, had_champion=sa.Boolean),
        sa.PrimaryKeyConstraint("name", name="pk_policies"),
    )
    op.create_table(
        "versions",
        *_required(name=text, version=whole, problem=text, solver=text, layout=sa.JSON, manifest=sa.JSON),
        *_required(artifact=text, size=sa.BigInteger, created_at=time),
        *_optional(grade=text),
        sa.PrimaryKeyConstraint("name", "version", name="pk_versions"),
        sa.ForeignKeyConstraint(["name"], ["policies.name"], name="fk_versions_policies"),
        sa.ForeignKeyConstraint(["problem"], ["problems.id"], name="fk_versions_problems"),
    )
    op.create_table(
        "aliases",
        *_required(name=text, alias=text, version=whole),
        sa.PrimaryKeyConstraint("name", "alias", name="pk_aliases"),
        sa.ForeignKeyConstraint(["name", "version"], ["versions.name", "versions.version"], name="fk_aliases_versions"),
    )
    registry = op.create_table(
        "registry",
        sa.Column("id", whole, nullable=False, autoincrement=False),
        *_required(revision=sa.BigInteger),
        sa.PrimaryKeyConstraint("id", name="pk_registry"),
    )
    op.bulk_insert(registry, [{"id": 1, "revision": 0}])
