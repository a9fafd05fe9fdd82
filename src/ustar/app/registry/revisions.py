"""The one counter that servers watch. Every change of a policy or a key raises it."""

import sqlalchemy as sa

from ustar.app.db.tables import registry


def next_revision(connection: sa.Connection) -> int:
    raised = registry.update().values(revision=registry.c.revision + 1).returning(registry.c.revision)
    return int(connection.execute(raised).scalar_one())
