"""Takes a query for a warm policy past the router, which costs several times what the policy does."""

import re

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from ustar.app import errors
from ustar.app.bodies import QUERY_BYTES, json_response, read_body
from ustar.app.control.query import answer_query
from ustar.app.control.warm import WarmPolicies
from ustar.models.errors import InputError

_PATH = re.compile("/v1/policies/([^/]+)/control")


class ControlShortcut:
    def __init__(self, app: ASGIApp, policies: WarmPolicies) -> None:
        self._app, self._policies = app, policies

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        match = _PATH.fullmatch(scope["path"]) if scope.get("method") == "POST" else None
        if match and (warm := self._policies.by_ref.get(match[1])):
            request = Request(scope, receive)
            try:
                app = json_response(await answer_query(warm, await read_body(request, QUERY_BYTES)))
            except (InputError, errors.ApiError) as error:
                app = await errors.handle(request, error)
        await app(scope, receive, send)
