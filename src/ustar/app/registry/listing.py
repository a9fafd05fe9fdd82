"""Lists of policies, of one policy's versions, and of who changed what."""

from datetime import datetime
from typing import Literal

import sqlalchemy as sa
from fastapi import APIRouter
from pydantic import BaseModel, Field

from ustar.app.access.gate import ADMIN
from ustar.app.db.pages import Cursor, Limit, newest_first
from ustar.app.db.tables import aliases, history, policies, versions
from ustar.app.registry.refs import LISTED, resolve, split
from ustar.app.registry.routes import Name, VersionSummary
from ustar.app.services import Shared

router = APIRouter(tags=["policies"])

_SUMMARY = sa.select(*versions.c[tuple(VersionSummary.model_fields)])


class PolicySummary(BaseModel):
    name: str
    versions: list[VersionSummary] = Field(description=f"The newest {LISTED}, oldest first.")
    aliases: dict[str, int]


class PolicyPage(BaseModel):
    items: list[PolicySummary]
    next: str | None = Field(description="The cursor of the next page.")


class VersionPage(BaseModel):
    items: list[VersionSummary]
    next: str | None = Field(description="The cursor of the next page.")


class Change(BaseModel):
    at: datetime
    who: str = Field(description="A key's name, `local` on a server with no keys, or the job that made a champion.")
    action: Literal["promote", "delete alias", "delete version"]
    name: str
    alias: str | None
    version: int
    previous: int | None = Field(description="The version that a promotion moved the alias from.")


class ChangePage(BaseModel):
    items: list[Change]
    next: str | None = Field(description="The cursor of the next page.")


@router.get("/policies")
def list_policies(services: Shared, name: str | None = None, limit: Limit = 50, cursor: str = "") -> PolicyPage:
    """Policies by name, with their versions and aliases."""
    newest = versions.alias()
    # For each name, the version below the newest LISTED; it is null for most.
    below = sa.select(newest.c.version).where(newest.c.name == policies.c.name).order_by(newest.c.version.desc())
    query = sa.select(policies.c.name, below.offset(LISTED).limit(1).scalar_subquery().label("below"))
    query = query.where(policies.c.name > cursor, below.limit(1).scalar_subquery().is_not(None)).order_by(
        policies.c.name
    )
    with services.database.snapshot() as connection:
        found = connection.execute(
            (query.where(policies.c.name == split(name)[0]) if name else query).limit(limit + 1)
        ).all()
        page = {row.name: PolicySummary(name=row.name, versions=[], aliases={}) for row in found[:limit]}
        wanted = [versions.c.name.in_([row.name for row in found[:limit] if row.below is None])]
        wanted += [
            (versions.c.name == row.name) & (versions.c.version > row.below) for row in found[:limit] if row.below
        ]
        for which in wanted:
            for row in connection.execute(
                _SUMMARY.add_columns(versions.c.name).where(which).order_by(versions.c.version)
            ):
                page[row.name].versions.append(VersionSummary.model_validate(row._asdict()))
        for row in connection.execute(sa.select(aliases).where(aliases.c.name.in_(page))):
            page[row.name].aliases[row.alias] = row.version
    return PolicyPage(items=list(page.values()), next=found[limit - 1].name if found[limit:] else None)


@router.get("/policies/{name}/versions")
def list_versions(services: Shared, name: Name, limit: Limit = 50, cursor: Cursor = None) -> VersionPage:
    """Newest first."""
    with services.database.read() as connection:
        resolve(connection, f"{name}@latest")
        rows, after = newest_first(
            connection, _SUMMARY.where(versions.c.name == name), versions.c.version, limit, cursor
        )
    return VersionPage(items=[VersionSummary.model_validate(row._asdict()) for row in rows], next=after)


@router.get("/history", dependencies=[ADMIN])
def list_changes(services: Shared, name: str | None = None, limit: Limit = 50, cursor: Cursor = None) -> ChangePage:
    """Promotions and deletions, newest first."""
    query = sa.select(history).where(history.c.name == split(name)[0]) if name else sa.select(history)
    with services.database.read() as connection:
        rows, after = newest_first(connection, query, history.c.number, limit, cursor)
    return ChangePage(items=[Change.model_validate(row._asdict()) for row in rows], next=after)
