"""The one owner of connections and transactions."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from ustar.app.settings import Settings


class Database:
    def __init__(self, settings: Settings) -> None:
        if not settings.database_url:
            settings.data_dir.mkdir(parents=True, exist_ok=True)
        local = sa.URL.create("sqlite", database=str(settings.data_dir.resolve() / "ustar.sqlite"))
        url = sa.make_url(settings.database_url or local)
        self.url = url.render_as_string(hide_password=False)
        self.engine = sa.create_engine(url, pool_pre_ping=True, max_overflow=50)
        self._is_sqlite = url.get_backend_name() == "sqlite"
        if self._is_sqlite:
            sa.event.listen(self.engine, "connect", _prepare_sqlite)

    def read(self) -> sa.Connection:
        return self.engine.connect()

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """Commits on leaving, so whatever follows may report success."""
        with self.engine.begin() as connection:
            if self._is_sqlite:
                # A transaction that only later asked for the write lock could not wait for it.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def migrate(self) -> None:
        config = Config()
        config.set_main_option("script_location", "ustar.app.db:migrations")
        with self.write() as connection:
            config.attributes["connection"] = connection
            command.upgrade(config, "head")


def _prepare_sqlite(connection: sqlite3.Connection, _: Any) -> None:
    connection.isolation_level = None
    for pragma in ("busy_timeout=30000", "journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")
