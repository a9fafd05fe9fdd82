"""Problems, stored under a hash of their content."""

import time
from typing import Any

import sqlalchemy as sa

from ustar.app.db.tables import problems
from ustar.models.problem import Problem


def find_document(connection: sa.Connection, problem_id: str) -> dict[str, Any] | None:
    document: dict[str, Any] | None = connection.scalar(
        sa.select(problems.c.document).where(problems.c.id == problem_id)
    )
    return document


def store_problem(connection: sa.Connection, problem: Problem) -> bool:
    """Whether it was new."""
    if connection.scalar(sa.select(problems.c.id).where(problems.c.id == problem.id)):
        return False
    connection.execute(problems.insert().values(id=problem.id, document=problem.document, created_at=time.time()))
    return True
