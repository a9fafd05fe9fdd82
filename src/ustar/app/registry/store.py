"""Publish, resolve and delete versions, and move aliases."""

import re
import time
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from ustar.app.db.database import Database
from ustar.app.db.tables import aliases, policies, registry, versions
from ustar.app.errors import ApiError
from ustar.app.problems.store import store_problem
from ustar.app.registry.artifacts import Artifacts
from ustar.models.errors import show
from ustar.models.policy.artifact import Manifest
from ustar.models.problem import Problem

CHAMPION = "champion"
Row = sa.Row[*tuple[Any, ...]]


def split(ref: str) -> tuple[str, str]:
    """A reference's name, and its version or alias."""
    name, at, which = unicodedata.normalize("NFC", ref).partition("@")
    return name, which if at else CHAMPION


def is_number(which: str) -> bool:
    return bool(re.fullmatch("[0-9]{1,9}", which))


def resolve(connection: sa.Connection, ref: str) -> Row:
    name, which = split(ref)
    query = sa.select(versions).where(versions.c.name == name)
    if is_number(which):
        query = query.where(versions.c.version == int(which))
    elif which == "latest":
        query = query.order_by(versions.c.version.desc()).limit(1)
    else:
        query = query.join(aliases).where(aliases.c.alias == which)
    if row := connection.execute(query).first():
        return row
    known = sa.select(versions.c.version, versions.c.grade).where(versions.c.name == name)
    listed = [row._asdict() for row in connection.execute(known.order_by(versions.c.version))]
    if not listed:
        raise ApiError(404, f"no policy is named {show(name)}")
    if which == CHAMPION:
        detail = f"{name} has no champion; ask for a version, such as {name}@{listed[-1]['version']}, or promote one"
        raise ApiError(409, detail, versions=listed)
    raise ApiError(404, f"{name} has no version or alias {show(which)}", versions=listed)


def aliases_of(connection: sa.Connection, version: Row) -> list[str]:
    query = sa.select(aliases.c.alias).where(aliases.c.name == version.name, aliases.c.version == version.version)
    return list(connection.scalars(query.order_by(aliases.c.alias)))


class Registry:
    def __init__(self, database: Database, artifacts: Artifacts) -> None:
        self.database, self.artifacts = database, artifacts

    def revision(self) -> int:
        with self.database.read() as connection:
            return int(connection.execute(sa.select(registry.c.revision)).scalar_one())

    def find(self, ref: str) -> Row:
        with self.database.read() as connection:
            return resolve(connection, ref)

    @contextmanager
    def _change(self) -> Iterator[sa.Connection]:
        with self.database.write() as connection:
            connection.execute(registry.update().values(revision=registry.c.revision + 1))
            yield connection

    def publish(
        self,
        name: str,
        artifact: bytes,
        manifest: Manifest,
        problem: Problem,
        also: Callable[[sa.Connection, int], None] = lambda connection, version: None,
    ) -> int:
        """Store the next version of `name`. `also` joins the transaction, and may raise to call it off."""
        grade = manifest.verdict["grade"] if manifest.verdict else None
        key = self.artifacts.put(artifact)
        with self._change() as connection:
            try:
                store_problem(connection, problem)
                named = policies.c.name == name
                if not connection.scalar(sa.select(policies.c.name).where(named)):
                    connection.execute(policies.insert().values(name=name, last_version=0, had_champion=False))
                counted = policies.update().where(named).values(last_version=policies.c.last_version + 1)
                policy = connection.execute(counted.returning(policies)).one()
                connection.execute(
                    versions.insert().values(
                        name=name,
                        version=policy.last_version,
                        problem=problem.id,
                        solver=manifest.solver,
                        grade=grade,
                        layout=problem.names,
                        manifest=manifest.model_dump(exclude={"problem"}),
                        artifact=key,
                        size=len(artifact),
                        created_at=time.time(),
                    )
                )
                if grade == "good" and not policy.had_champion:
                    _point(connection, name, CHAMPION, policy.last_version)
                also(connection, policy.last_version)
            except Exception:
                # Only here is it certain that nothing was committed.
                self.artifacts.delete(key)
                raise
        return int(policy.last_version)

    def set_alias(self, name: str, alias: str, version: int, force: bool) -> None:
        with self._change() as connection:
            target = resolve(connection, f"{name}@{version}")
            query = sa.select(versions).join(aliases).where(aliases.c.name == target.name, aliases.c.alias == alias)
            current = connection.execute(query).first()
            if current and current.layout != target.layout and not force:
                differing = " and ".join(key for key in target.layout if target.layout[key] != current.layout[key])
                raise ApiError(
                    409,
                    f"version {version} lays out {differing} differently from version {current.version}, "
                    'which callers use now; send "force": true to move the alias anyway',
                )
            _point(connection, target.name, alias, version)

    def delete_alias(self, name: str, alias: str) -> None:
        with self._change() as connection:
            if not connection.execute(
                aliases.delete().where(aliases.c.name == name, aliases.c.alias == alias)
            ).rowcount:
                raise ApiError(404, f"{show(name)} has no alias {show(alias)}")

    def delete(self, ref: str) -> None:
        with self._change() as connection:
            row = resolve(connection, ref)
            if held := aliases_of(connection, row):
                detail = f"{row.name}@{row.version} has the alias {', '.join(held)}; move or delete that first"
                raise ApiError(409, detail, aliases=held)
            connection.execute(versions.delete().where(versions.c.name == row.name, versions.c.version == row.version))
        self.artifacts.delete(row.artifact)


def _point(connection: sa.Connection, name: str, alias: str, version: int) -> None:
    connection.execute(aliases.delete().where(aliases.c.name == name, aliases.c.alias == alias))
    connection.execute(aliases.insert().values(name=name, alias=alias, version=version))
    if alias == CHAMPION:
        connection.execute(policies.update().where(policies.c.name == name).values(had_champion=True))
