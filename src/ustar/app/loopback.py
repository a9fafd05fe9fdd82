"""Keeps web pages away from a server on loopback, which their visitor's browser could otherwise reach."""

import re

from starlette.types import ASGIApp, Receive, Scope, Send

from ustar.app.errors import details

_LOCAL = re.compile(rb"(https?://)?(localhost|127(\.[0-9]+){3}|\[::1\])(:[0-9]+)?", re.IGNORECASE)


class LoopbackOnly:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        for name, value in scope.get("headers", ()):
            if name in (b"host", b"origin") and not _LOCAL.fullmatch(value):
                app = details(
                    403, f"this server is on loopback, and the {name.decode().title()} header names another host"
                )
        await app(scope, receive, send)
