"""API keys in the database. Only their hashes are kept."""

import hashlib
import re
import secrets
import time
from typing import Literal, get_args

import sqlalchemy as sa

from ustar.app.db.database import Database, Row
from ustar.app.db.tables import keys
from ustar.app.registry.revisions import next_revision
from ustar.app.settings import SetupError
from ustar.models.errors import show, unknown

Scope = Literal["query", "train", "admin"]
SCOPES: tuple[Scope, ...] = get_args(Scope)  # each includes those before it
LOCAL, _BOOTSTRAP = "local", "bootstrap"
_VALID = keys.c.revoked_at.is_(None)


def digest_of(secret: bytes) -> str:
    return hashlib.sha256(secret).hexdigest()


def list_keys(database: Database) -> list[Row]:
    with database.read() as connection:
        return list(connection.execute(sa.select(keys).order_by(keys.c.created_at)))


def _add(connection: sa.Connection, secret: str, name: str, scope: str) -> None:
    row = {"digest": digest_of(secret.encode()), "name": name, "scope": scope, "created_at": time.time()}
    connection.execute(keys.insert().values(row))
    next_revision(connection)


def _revoke(connection: sa.Connection, name: str) -> bool:
    next_revision(connection)
    return bool(
        connection.execute(keys.update().where(keys.c.name == name, _VALID).values(revoked_at=time.time())).rowcount
    )


def create_key(database: Database, name: str, scope: Scope) -> str:
    """The key itself, which cannot be had again."""
    if not re.fullmatch(r"\w[\w.@-]{0,63}", name) or name in (LOCAL, _BOOTSTRAP):
        expected = f"up to 64 letters, digits, '_', '-', '.' or '@', other than {LOCAL} and {_BOOTSTRAP}"
        raise SetupError(f"found the name {show(name)}; expected {expected}")
    secret = f"ustar_{secrets.token_urlsafe(32)}"
    with database.write() as connection:
        if connection.scalar(sa.select(keys.c.name).where(keys.c.name == name, _VALID)):
            raise SetupError(f"a key is named {show(name)} already; revoke it, or choose another name")
        _add(connection, secret, name, scope)
    return secret


def revoke_key(database: Database, name: str) -> None:
    with database.write() as connection:
        if not _revoke(connection, name):
            raise SetupError(unknown("key", name, connection.scalars(sa.select(keys.c.name).where(_VALID))))


def bootstrap(database: Database, secret: str) -> None:
    """A new secret replaces the last. One that was revoked stays so."""
    if not re.fullmatch("[!-~]+", secret):
        raise SetupError("USTAR_BOOTSTRAP_KEY must be printable ASCII with no spaces, as a header carries it")
    with database.write() as connection:
        if not connection.scalar(sa.select(keys.c.name).where(keys.c.digest == digest_of(secret.encode()))):
            _revoke(connection, _BOOTSTRAP)
            _add(connection, secret, _BOOTSTRAP, "admin")
