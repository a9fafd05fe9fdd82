"""References, such as name@3, and the versions that they stand for."""

import re
import unicodedata

import sqlalchemy as sa

from ustar.app.db.database import Row
from ustar.app.db.tables import aliases, versions
from ustar.app.errors import ApiError
from ustar.models.errors import show

CHAMPION, LATEST = "champion", "latest"
LISTED = 100  # a policy's newest versions, wherever they are not paged


def split(ref: str) -> tuple[str, str]:
    """A reference's name, and its version or alias."""
    name, at, which = unicodedata.normalize("NFC", ref).partition("@")
    return name, which if at else CHAMPION


def is_number(which: str) -> bool:
    return bool(re.fullmatch("[0-9]{1,9}", which))


def is_alias(ref: str) -> bool:
    which = split(ref)[1]
    return which != LATEST and not which.isdigit()


def resolve(connection: sa.Connection, ref: str) -> Row:
    name, which = split(ref)
    query = sa.select(versions).where(versions.c.name == name).order_by(versions.c.version.desc())
    if is_number(which):
        query = query.where(versions.c.version == int(which))
    elif which != LATEST:
        pointed = sa.select(aliases.c.version).where(aliases.c.name == name, aliases.c.alias == which)
        query = query.where(versions.c.version == pointed.scalar_subquery())
    if row := connection.execute(query.limit(1)).first():
        return row
    known = sa.select(versions.c.version, versions.c.grade).where(versions.c.name == name)
    listed = [row._asdict() for row in connection.execute(known.order_by(versions.c.version.desc()).limit(LISTED))][
        ::-1
    ]
    if not listed:
        raise ApiError(404, f"no policy is named {show(name)}")
    if which == CHAMPION:
        detail = f"{name} has no champion; ask for a version, such as {name}@{listed[-1]['version']}, or promote one"
        raise ApiError(409, detail, versions=listed)
    raise ApiError(404, f"{name} has no version or alias {show(which)}", versions=listed)


def aliases_of(connection: sa.Connection, version: Row) -> list[str]:
    query = sa.select(aliases.c.alias).where(aliases.c.name == version.name, aliases.c.version == version.version)
    return list(connection.scalars(query.order_by(aliases.c.alias)))
