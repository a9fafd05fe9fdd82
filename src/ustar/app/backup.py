"""A backup is a data folder. Making one and restoring one are the same copy, between any databases and storages."""

import shutil
import tempfile
from pathlib import Path

import sqlalchemy as sa

from ustar.app.db import tables
from ustar.app.db.database import Database
from ustar.app.jobs.queue import JobQueue
from ustar.app.jobs.store import OPEN, progress
from ustar.app.registry.artifacts import Artifacts
from ustar.app.registry.revisions import next_revision
from ustar.app.settings import Settings, SetupError
from ustar.models.errors import InputError
from ustar.models.policy.artifact import read_manifest

_DATABASE = "ustar.sqlite"
_COPIED = [table for table in tables.metadata.sorted_tables if table.name not in ("workers", "loose_files", "registry")]
_NUMBERED = tables.jobs, tables.history


def back_up(settings: Settings, folder: Path) -> int:
    """Of one moment, also while the service runs. Returns the count of versions."""
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise SetupError(f"{folder} is not empty; choose a new folder for the backup")
    if not settings.database_url and not (settings.data_dir / _DATABASE).exists():
        raise SetupError(f"{settings.data_dir} holds no database; give --data-dir or USTAR_DATABASE_URL")
    Database(settings).migrate(may_change=False)  # an earlier release may still be running on it
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # The database goes in last, so a backup that was cut short cannot be taken for a whole one.
    draft = folder / "unfinished.sqlite"
    count = _copy(settings, settings.on_folder(folder).model_copy(update={"database_url": f"sqlite:///{draft}"}))
    draft.replace(folder / _DATABASE)
    Path(f"{draft}.lock").unlink()
    return count


def restore(settings: Settings, folder: Path) -> int:
    """Into a service that holds nothing yet. The backup, which may be of an earlier release, is only read."""
    if not (folder / _DATABASE).is_file():
        raise SetupError(f"{folder} is not a whole backup: it has no {_DATABASE}")
    with tempfile.TemporaryDirectory() as scratch:
        for path in folder.glob(f"{_DATABASE}*"):
            shutil.copyfile(path, Path(scratch, path.name))
        source = settings.on_folder(folder).model_copy(update={"database_url": f"sqlite:///{scratch}/{_DATABASE}"})
        return _copy(source, settings)


def _copy(source: Settings, target: Settings) -> int:
    theirs, ours = Database(source), Database(target)
    for database in (theirs, ours):
        database.migrate()
    queue = JobQueue(ours)
    try:
        with theirs.snapshot() as reading:
            with ours.read() as connection:
                _check_empty(connection)
            count = _copy_files(reading, Artifacts(source), Artifacts(target))
            with ours.write() as writing:
                _check_empty(writing)
                _copy_rows(reading, writing, queue)
    finally:
        queue.close()
        ours.engine.dispose()
        theirs.engine.dispose()
    return count


def _check_empty(connection: sa.Connection) -> None:
    for table in (tables.policies, tables.jobs):
        if connection.execute(sa.select(table).limit(1)).first():
            raise SetupError(f"this service already has {table.name}; restore into an empty database")


def _copy_files(reading: sa.Connection, source: Artifacts, target: Artifacts) -> int:
    rows = reading.execute(sa.select(*tables.versions.c["name", "version", "artifact"])).all()
    for name, version, key in rows:
        try:
            read_manifest(content := source.get(key))
        except (FileNotFoundError, InputError):
            raise SetupError(
                f"the file of {name}@{version} is damaged, missing or just deleted; the copy is off"
            ) from None
        target.put(key, content)
    return len(rows)


def _copy_rows(reading: sa.Connection, writing: sa.Connection, queue: JobQueue) -> None:
    jobs, keys = tables.jobs, tables.keys
    writing.execute(tables.problems.delete())
    # Keys that the service has already, such as its bootstrap key, stay as they are.
    digests = writing.scalars(sa.select(keys.c.digest)).all()
    names = writing.scalars(sa.select(keys.c.name).where(keys.c.revoked_at.is_(None))).all()
    kept = keys.c.digest.not_in(digests) & (keys.c.name.not_in(names) | keys.c.revoked_at.is_not(None))
    for table in _COPIED:
        # The target numbers these rows itself, in their order, so that its counters go on from them.
        columns = [column for column in table.c if not (table in _NUMBERED and column.name == "number")]
        query = sa.select(*columns).where(kept if table is keys else sa.true()).order_by(*table.primary_key)
        for batch in reading.execute(query.execution_options(yield_per=200)).partitions():
            writing.execute(table.insert(), [row._asdict() for row in batch])
    writing.execute(tables.policies.update().values(revision=next_revision(writing)))
    waiting = (
        jobs.update().where(jobs.c.status.in_(OPEN)).values(status="queued", worker=None, progress=progress("queued"))
    )
    for job in sorted(writing.execute(waiting.returning(jobs)).all(), key=lambda row: row.number):
        queue.enqueue(writing, job)
