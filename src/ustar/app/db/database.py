"""The one owner of connections and transactions."""

import fcntl
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from ustar.app.settings import Settings, SetupError

Row = sa.Row[*tuple[Any, ...]]
UNAVAILABLE = sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.InternalError, sa.exc.TimeoutError
NOW = sa.cast(sa.extract("epoch", sa.func.now()), sa.Double)  # by the database's clock, on which all machines agree

_TURNS = 0x7573746172  # PostgreSQL's advisory lock
# So that a server that has vanished is noticed in seconds.
_PATIENCE = {"connect_timeout": "3", "tcp_user_timeout": "8000", "keepalives_idle": "3", "keepalives_interval": "2"}


def _url(settings: Settings) -> sa.URL:
    if not settings.database_url:
        settings.data_dir.mkdir(parents=True, exist_ok=True)
        return sa.URL.create("sqlite", database=str(settings.data_dir.resolve() / "ustar.sqlite"))
    try:
        url = sa.make_url(settings.database_url)
    except (sa.exc.ArgumentError, ValueError):
        url = sa.URL.create("")
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg", query=_PATIENCE | dict(url.query))
    if url.get_backend_name() == "sqlite" and url.database:
        return url
    raise SetupError("USTAR_DATABASE_URL must be postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE")


def cause_of(error: Exception) -> str:
    return " ".join(str(getattr(error, "orig", error)).split())


class Database:
    def __init__(self, settings: Settings) -> None:
        url = _url(settings)
        self.url = url.render_as_string(hide_password=False)
        self.engine = sa.create_engine(url, pool_pre_ping=True, max_overflow=15, hide_parameters=True)
        self.is_sqlite = url.get_backend_name() == "sqlite"
        if self.is_sqlite:
            sa.event.listen(self.engine, "connect", _prepare_sqlite)

    def read(self) -> sa.Connection:
        return self.engine.connect()

    @contextmanager
    def snapshot(self) -> Iterator[sa.Connection]:
        """All that is read in it belongs to one moment."""
        with self.read() as connection:
            connection.exec_driver_sql("BEGIN" if self.is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            yield connection

    @contextmanager
    def write(self, alone: bool = True) -> Iterator[sa.Connection]:
        """Commits on leaving, so whatever follows may report success.

        Writers that are `alone` take turns, so what one has read stays true. On SQLite all do.
        """
        with self.engine.begin() as connection:
            if self.is_sqlite:
                # A transaction that only later asked for the write lock could not wait for it.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                # A frozen process loses its locks.
                limit = sa.func.set_config("idle_in_transaction_session_timeout", "10s", True)
                connection.execute(sa.select(limit, *[sa.func.pg_advisory_xact_lock(_TURNS)] * alone))
            yield connection

    @contextmanager
    def setting_up(self) -> Iterator[None]:
        """One process at a time, since SQLite cannot wait for a lock while it changes its journal."""
        if not self.is_sqlite:
            yield
            return
        with open(f"{self.engine.url.database}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def migrate(self, may_change: bool = True) -> None:
        config = Config()
        config.set_main_option("script_location", "ustar.app.db:migrations")
        known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
        try:
            with self.setting_up(), self.write() as connection:
                if (found := MigrationContext.configure(connection).get_current_revision()) not in {None, *known}:
                    raise SetupError(
                        f"the database has revision {found}, from a newer ustar; this one knows up to {max(known)}"
                    )
                if not may_change and found != max(known):
                    raise SetupError(f"the database has revision {found}; use the release that it belongs to")
                config.attributes["connection"] = connection
                command.upgrade(config, "head")
        except sa.exc.DBAPIError as error:
            raise SetupError(f"cannot use the database: {cause_of(error)}") from None


def _prepare_sqlite(connection: sqlite3.Connection, _: Any) -> None:
    connection.isolation_level = None
    for pragma in ("busy_timeout=30000", "journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")
