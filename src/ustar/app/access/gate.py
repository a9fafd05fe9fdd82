"""Every route needs a key unless it is listed here. One that needs more than the scope `query` says so."""

from typing import Annotated, Any

from fastapi import Depends, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from ustar.app import errors, logs
from ustar.app.access import keys
from ustar.app.access.keyring import Caller, Keyring

# These show nothing of anyone's data.
PUBLIC = frozenset({"/", "/healthz", "/readyz", "/v2/health/live", "/v2/health/ready", "/docs", "/openapi.json"})
DOCS_ASSETS, CONSOLE_ASSETS = "/static-offline-docs", "/console"


class Gate:
    def __init__(self, app: ASGIApp, keyring: Keyring) -> None:
        self._app, self._keyring = app, keyring

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "")
        is_public = path in PUBLIC or path.startswith((f"{DOCS_ASSETS}/", f"{CONSOLE_ASSETS}/"))
        if scope["type"] == "lifespan" or (is_public and not self._keyring.is_open):
            return await self._app(scope, receive, send)
        try:
            scope["user"] = self._keyring.identify(scope["headers"])
        except errors.ApiError as error:
            return await errors.response(path, error)(scope, receive, send)
        with logs.about(key=scope["user"].name):
            return await self._app(scope, receive, send)


def _needs(scope: keys.Scope) -> Any:
    async def caller(request: Request) -> Caller:
        found: Caller = request.user
        if keys.SCOPES.index(found.scope) < keys.SCOPES.index(scope):
            raise errors.ApiError(403, f"this needs a key with the scope {scope}; {found.name} has {found.scope}")
        return found

    return Depends(caller)


TRAIN, ADMIN = _needs("train"), _needs("admin")
Trainer = Annotated[Caller, TRAIN]
Admin = Annotated[Caller, ADMIN]
