"""The keys in memory, so that checking one touches no database."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from ustar.app.access.keys import LOCAL, Scope, digest_of, list_keys
from ustar.app.db.database import Database
from ustar.app.errors import ApiError

_LOOPBACK = re.compile(rb"(https?://)?(localhost|127(\.[0-9]+){3}|\[::1\])(:[0-9]+)?", re.IGNORECASE)
_LONGEST = 2048  # of the header, past any key
_CHALLENGE = {"WWW-Authenticate": "Bearer"}


class Caller(NamedTuple):
    name: str
    scope: Scope


_ANYONE = Caller(LOCAL, "admin")


class Keyring:
    """A server on loopback is open until the first key is made. Revoking the last does not open it again."""

    def __init__(self, database: Database, is_loopback: bool) -> None:
        self._database, self.is_open = database, is_loopback
        self.reload()

    def reload(self) -> None:
        rows = list_keys(self._database)
        callers = {row.digest: Caller(row.name, row.scope) for row in rows if row.revoked_at is None}
        self._find = lru_cache(1024)(lambda secret: callers.get(digest_of(secret)))
        self.is_open, self.has_keys = self.is_open and not rows, bool(callers)

    def identify(self, headers: Iterable[tuple[bytes, bytes]]) -> Caller:
        if self.is_open:
            # A web page could otherwise reach the server through its visitor's browser.
            for name, value in headers:
                if name in (b"host", b"origin") and not _LOOPBACK.fullmatch(value):
                    raise ApiError(
                        403, f"this server has no keys, and the {name.decode().title()} header names another host"
                    )
            return _ANYONE
        for name, value in headers:
            if name == b"authorization" and value[:7].lower() == b"bearer ":
                if caller := self._find(value[7:_LONGEST].strip()):
                    return caller
                raise ApiError(401, "the API key is unknown or revoked", headers=_CHALLENGE)
        raise ApiError(
            401, "send an API key as 'Authorization: Bearer KEY'; `ustar keys` makes one", headers=_CHALLENGE
        )
