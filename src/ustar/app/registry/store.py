"""Publish and delete versions, and move aliases."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import sqlalchemy as sa

from ustar.app.db.database import UNAVAILABLE, Database, Row
from ustar.app.db.tables import aliases, history, loose_files, policies, registry, versions
from ustar.app.errors import ApiError
from ustar.app.problems.store import store_problem
from ustar.app.registry.artifacts import Artifacts, StorageError, new_key
from ustar.app.registry.refs import CHAMPION, aliases_of, resolve, split
from ustar.app.registry.revisions import next_revision
from ustar.models.errors import show
from ustar.models.policy.artifact import Manifest
from ustar.models.problem import Problem


class Registry:
    """A file is listed as loose before it is written and from when its version is deleted, so none is ever lost
    track of, and none is removed merely because this database does not know it."""

    def __init__(self, database: Database, artifacts: Artifacts) -> None:
        self.database, self.artifacts = database, artifacts

    def revision(self) -> int:
        with self.database.read() as connection:
            return int(connection.execute(sa.select(registry.c.revision)).scalar_one())

    def find(self, ref: str) -> Row:
        with self.database.read() as connection:
            return resolve(connection, ref)

    def changed_since(self, revision: int) -> set[str]:
        with self.database.read() as connection:
            return set(connection.scalars(sa.select(policies.c.name).where(policies.c.revision > revision)))

    def aliased(self, since: int, most: int) -> dict[str, Row]:
        """The aliased versions of the policies changed last, by reference."""
        query = sa.select(aliases.c.alias, *versions.c["name", "version", "artifact", "size"])
        query = query.select_from(policies.join(aliases, aliases.c.name == policies.c.name).join(versions, _POINTED))
        with self.database.read() as connection:
            rows = connection.execute(
                query.where(policies.c.revision > since).order_by(policies.c.revision.desc()).limit(most)
            ).all()
        return {f"{row.name}@{row.alias}": row for row in rows} | {
            row.name: row for row in rows if row.alias == CHAMPION
        }

    @contextmanager
    def _change(self, name: str) -> Iterator[sa.Connection]:
        with self.database.write() as connection:
            yield connection
            connection.execute(
                policies.update().where(policies.c.name == name).values(revision=next_revision(connection))
            )

    def publish(
        self,
        name: str,
        artifact: bytes,
        manifest: Manifest,
        problem: Problem,
        who: str,
        also: Callable[[sa.Connection, int], None] = lambda connection, version: None,
    ) -> int:
        """Store the next version of `name`. `also` joins the transaction, and may raise to call it off."""
        grade, key = manifest.verdict["grade"] if manifest.verdict else None, new_key()
        with self.database.write() as connection:
            _loosen(connection, key)
        try:
            self.artifacts.put(key, artifact)
            with self._change(name) as connection:
                claimed = loose_files.delete().where(loose_files.c.artifact == key, loose_files.c.since > 0)
                if not connection.execute(claimed).rowcount:
                    raise StorageError("publishing took so long that its file was cleaned up")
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
                    _point(connection, name, CHAMPION, policy.last_version, who)
                also(connection, policy.last_version)
        except Exception:
            self._try_to_remove(key)
            raise
        return int(policy.last_version)

    def set_alias(self, name: str, alias: str, version: int, force: bool, who: str) -> None:
        with self._change(name) as connection:
            target = resolve(connection, f"{name}@{version}")
            query = sa.select(versions).join(aliases).where(aliases.c.name == name, aliases.c.alias == alias)
            current = connection.execute(query).first()
            if current and current.layout != target.layout and not force:
                differing = " and ".join(key for key in target.layout if target.layout[key] != current.layout[key])
                raise ApiError(
                    409,
                    f"version {version} lays out {differing} differently from version {current.version}, "
                    'which callers use now; send "force": true to move the alias anyway',
                )
            _point(connection, name, alias, version, who)

    def delete_alias(self, name: str, alias: str, who: str) -> None:
        with self._change(name) as connection:
            if (version := _unpoint(connection, name, alias)) is None:
                raise ApiError(404, f"{show(name)} has no alias {show(alias)}")
            _record(connection, who, "delete alias", name=name, alias=alias, version=version)

    def delete(self, ref: str, who: str) -> None:
        with self._change(split(ref)[0]) as connection:
            row = resolve(connection, ref)
            if held := aliases_of(connection, row):
                detail = f"{row.name}@{row.version} has the alias {', '.join(held)}; move or delete that first"
                raise ApiError(409, detail, aliases=held)
            connection.execute(versions.delete().where(versions.c.name == row.name, versions.c.version == row.version))
            _loosen(connection, row.artifact)
            _record(connection, who, "delete version", name=row.name, version=row.version)
        self._try_to_remove(row.artifact)

    def remove_loose(self, which: sa.ColumnElement[bool]) -> None:
        """Each is first marked, by a time of 0, so that no version can come to own it meanwhile."""
        with self.database.write() as connection:
            keys = connection.scalars(
                loose_files.update().where(which).values(since=0).returning(loose_files.c.artifact)
            ).all()
        for key in keys:
            self.artifacts.delete(key)
            with self.database.write() as connection:
                connection.execute(loose_files.delete().where(loose_files.c.artifact == key))

    def _try_to_remove(self, key: str) -> None:
        with suppress(StorageError, *UNAVAILABLE):  # a worker's clean-up tries again
            self.remove_loose(loose_files.c.artifact == key)


_POINTED = (versions.c.name == aliases.c.name) & (versions.c.version == aliases.c.version)


def _loosen(connection: sa.Connection, key: str) -> None:
    connection.execute(loose_files.insert().values(artifact=key, since=time.time()))


def _record(connection: sa.Connection, who: str, action: str, **fields: object) -> None:
    connection.execute(history.insert().values(at=time.time(), who=who, action=action, **fields))


def _unpoint(connection: sa.Connection, name: str, alias: str) -> int | None:
    removed = aliases.delete().where(aliases.c.name == name, aliases.c.alias == alias)
    version: int | None = connection.scalar(removed.returning(aliases.c.version))
    return version


def _point(connection: sa.Connection, name: str, alias: str, version: int, who: str) -> None:
    previous = _unpoint(connection, name, alias)
    connection.execute(aliases.insert().values(name=name, alias=alias, version=version))
    _record(connection, who, "promote", name=name, alias=alias, version=version, previous=previous)
    if alias == CHAMPION:
        connection.execute(policies.update().where(policies.c.name == name).values(had_champion=True))
