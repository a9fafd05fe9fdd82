"""The tables as they are today. A change here needs a migration; a test compares the two."""

import sqlalchemy as sa

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
        "fk": "fk_%(table_name)s_%(referred_table_name)s",
        "ix": "ix_%(table_name)s_%(column_0_name)s",
    }
)

# Times are seconds since the epoch.
problems = sa.Table(
    "problems",
    metadata,
    sa.Column("id", sa.String, primary_key=True),
    sa.Column("document", sa.JSON, nullable=False),
    sa.Column("created_at", sa.Double, nullable=False),
)

jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("id", sa.String, nullable=False, unique=True),
    sa.Column("kind", sa.String, nullable=False),
    sa.Column("status", sa.String, nullable=False),
    sa.Column("problem", sa.String, sa.ForeignKey("problems.id"), nullable=False),
    sa.Column("solver", sa.String, nullable=False),
    sa.Column("reason", sa.String),
    sa.Column("options", sa.JSON, nullable=False),
    sa.Column("name", sa.String, nullable=False),
    sa.Column("version", sa.Integer),
    sa.Column("verdict", sa.JSON),
    sa.Column("progress", sa.JSON, nullable=False),
    sa.Column("error", sa.String),
    sa.Column("attempt", sa.Integer, nullable=False),  # only the latest may write
    sa.Column("losses", sa.Integer, nullable=False),  # attempts that crashed, or whose worker died
    sa.Column("device", sa.String, nullable=False, server_default="auto"),  # as asked for
    sa.Column("queue", sa.String, nullable=False, server_default="cpu"),
    sa.Column("priority", sa.Integer, nullable=False, server_default="0"),
    sa.Column("worker", sa.String),
    sa.Column("idempotency_key", sa.String, unique=True),
    sa.Column("fingerprint", sa.String, nullable=False),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("started_at", sa.Double),
    sa.Column("finished_at", sa.Double, index=True),
    sa.Index(None, "status", "number"),
)

workers = sa.Table(
    "workers",
    metadata,
    sa.Column("id", sa.String, primary_key=True),
    sa.Column("beats", sa.BigInteger),  # null once it has left
    sa.Column("seen_at", sa.Double, nullable=False, server_default="0"),  # by the database's clock
    sa.Column("host", sa.String, nullable=False, server_default=""),
    sa.Column("device", sa.String, nullable=False, server_default="cpu"),
    sa.Column("gpu_id", sa.String),
    sa.Column("gpu_name", sa.String),
)

policies = sa.Table(
    "policies",
    metadata,
    sa.Column("name", sa.String, primary_key=True),
    sa.Column("last_version", sa.Integer, nullable=False),  # a deleted version's number is never used again
    sa.Column("had_champion", sa.Boolean, nullable=False),
    sa.Column("revision", sa.BigInteger, nullable=False, server_default="0", index=True),  # of its last change
)

versions = sa.Table(
    "versions",
    metadata,
    sa.Column("name", sa.String, sa.ForeignKey("policies.name"), primary_key=True),
    sa.Column("version", sa.Integer, primary_key=True),
    sa.Column("problem", sa.String, sa.ForeignKey("problems.id"), nullable=False),
    sa.Column("solver", sa.String, nullable=False),
    sa.Column("grade", sa.String),
    sa.Column("layout", sa.JSON, nullable=False),
    sa.Column("manifest", sa.JSON, nullable=False),  # less the problem
    sa.Column("artifact", sa.String, nullable=False),
    sa.Column("size", sa.BigInteger, nullable=False),
    sa.Column("created_at", sa.Double, nullable=False),
)

aliases = sa.Table(
    "aliases",
    metadata,
    sa.Column("name", sa.String, primary_key=True),
    sa.Column("alias", sa.String, primary_key=True),
    sa.Column("version", sa.Integer, nullable=False),
    sa.ForeignKeyConstraint(["name", "version"], ["versions.name", "versions.version"]),
)

history = sa.Table(
    "history",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("who", sa.String, nullable=False),
    sa.Column("action", sa.String, nullable=False),
    sa.Column("name", sa.String, nullable=False),
    sa.Column("alias", sa.String),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("previous", sa.Integer),
    sa.Index(None, "name", "number"),
)

# Files in the storage that no version owns, yet or any more.
loose_files = sa.Table(
    "loose_files",
    metadata,
    sa.Column("artifact", sa.String, primary_key=True),
    sa.Column("since", sa.Double, nullable=False),
)

keys = sa.Table(
    "keys",
    metadata,
    sa.Column("digest", sa.String, primary_key=True),
    sa.Column("name", sa.String, nullable=False),
    sa.Column("scope", sa.String, nullable=False),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("revoked_at", sa.Double),
)

# One row, which counts the changes of policies and keys. Servers watch it.
registry = sa.Table(
    "registry",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("revision", sa.BigInteger, nullable=False),
)
