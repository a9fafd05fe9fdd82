"""Lists that are read a page at a time."""

from typing import Annotated, Any

import sqlalchemy as sa
from fastapi import Query

from ustar.app.db.database import Row

Limit = Annotated[int, Query(ge=1, le=500)]
Cursor = Annotated[str | None, Query(pattern="^[0-9]{1,9}$", description="The `next` of the page before.")]


def newest_first(
    connection: sa.Connection,
    query: sa.Select[*tuple[Any, ...]],
    number: sa.Column[int],
    limit: int,
    cursor: str | None,
) -> tuple[list[Row], str | None]:
    """A page in falling order of `number`, and the cursor of the next."""
    query = query.where(number < int(cursor)) if cursor else query
    rows = list(connection.execute(query.order_by(number.desc()).limit(limit + 1)))
    return rows[:limit], str(rows[limit - 1]._mapping[number]) if rows[limit:] else None
